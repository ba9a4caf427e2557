# A program that asks http://localhost:4040/ whether it leads.
apiVersion: v1
kind: ServiceAccount
metadata: { name: reports }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: reports }
rules:
  - { apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [reports], verbs: [get, update, watch] }
  # RBAC cannot limit `create` to a name.
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create] }
  - { apiGroups: [""], resources: [events], verbs: [create, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: reports }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: reports }
subjects: [{ kind: ServiceAccount, name: reports }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: reports }
spec:
  replicas: 2
  selector: { matchLabels: { app: reports } }
  template:
    metadata: { labels: { app: reports } }
    spec:
      serviceAccountName: reports
      securityContext: { runAsNonRoot: true, runAsUser: 65532, seccompProfile: { type: RuntimeDefault } }
      initContainers:
        - name: elector
          image: kube-elect:0.2
          # On every address only so that the kubelet can reach the probe.
          # The sidecar starts before the app and outlives its crashes, so it leads only while the app answers.
          args: [serve, --name, reports, --events, --http, "0.0.0.0:4040", --check, "http://127.0.0.1:8080/healthz"]
          restartPolicy: Always # A native sidecar, from Kubernetes 1.29.
          livenessProbe: { httpGet: { path: /healthz, port: 4040 }, timeoutSeconds: 5 }
          securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
      containers:
        - name: reports
          image: your-app:1
          command: [/app, reports] # It answers /healthz on port 8080, whether or not it leads.
          securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
