# A program that runs only while leading, with a guard that replaces it at once if it crashes.
apiVersion: v1
kind: ServiceAccount
metadata: { name: billing }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: billing }
rules:
  - { apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [billing], verbs: [get, update, watch] }
  # RBAC cannot limit `create` to a name.
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create] }
  - { apiGroups: [""], resources: [events], verbs: [create, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: billing }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: billing }
subjects: [{ kind: ServiceAccount, name: billing }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: billing }
spec:
  replicas: 2
  selector: { matchLabels: { app: billing } }
  template:
    metadata: { labels: { app: billing } }
    spec:
      serviceAccountName: billing
      securityContext: { runAsNonRoot: true, runAsUser: 65532, seccompProfile: { type: RuntimeDefault } }
      volumes: [{ name: lifeline, emptyDir: {} }]
      initContainers:
        - name: guard
          image: kube-elect:0.2
          args: [guard, --lifeline, /lifeline]
          restartPolicy: Always # A native sidecar, from Kubernetes 1.29.
          volumeMounts: [{ name: lifeline, mountPath: /lifeline }]
          securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
      containers:
        - name: billing
          image: your-app:1 # With `COPY --from=kube-elect:0.2 /kube-elect /`.
          # No program relies on the HTTP answers here, so a handover does not have to wait until they expire.
          command: [/kube-elect, run, --name, billing, --events, --lifeline, /lifeline, --http, "0.0.0.0:4040", --valid-for, 1ms, --, /app, billing]
          volumeMounts: [{ name: lifeline, mountPath: /lifeline }]
          livenessProbe: { httpGet: { path: /healthz, port: 4040 }, timeoutSeconds: 5 }
          resources: { limits: { memory: 128Mi } }
          securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
