# A program that asks http://localhost:4040/shards which shards are its own.
apiVersion: v1
kind: ServiceAccount
metadata: { name: tenants }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: tenants }
rules:
  # Each member has a Lease with a random name, so the rule cannot be limited to names.
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete] }
  - { apiGroups: [""], resources: [events], verbs: [create, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: tenants }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenants }
subjects: [{ kind: ServiceAccount, name: tenants }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: tenants }
spec:
  replicas: 2
  selector: { matchLabels: { app: tenants } }
  template:
    metadata: { labels: { app: tenants } }
    spec:
      serviceAccountName: tenants
      securityContext: { runAsNonRoot: true, runAsUser: 65532, seccompProfile: { type: RuntimeDefault } }
      initContainers:
        - name: elector
          image: kube-elect:0.2
          # On every address only so that the kubelet can reach the probe.
          # The sidecar starts before the app and outlives its crashes, so it owns shards only while the app answers.
          # An ordinary rolling update can change the count.
          args: [serve, --name, tenants, --events, --shards, "16", --http, "0.0.0.0:4040", --check, "http://127.0.0.1:8080/healthz"]
          restartPolicy: Always # A native sidecar, from Kubernetes 1.29.
          livenessProbe: { httpGet: { path: /healthz, port: 4040 }, timeoutSeconds: 5 }
          securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
      containers:
        - name: tenants
          image: your-app:1
          command: [/app, tenants] # It answers /healthz on port 8080, whether or not it owns a shard.
          securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
