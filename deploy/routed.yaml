# A Service whose traffic goes to the leader alone.
apiVersion: v1
kind: ServiceAccount
metadata: { name: web }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: web }
rules:
  - { apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [web], verbs: [get, update, watch] }
  # RBAC cannot limit `create` to a name.
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create] }
  - { apiGroups: [""], resources: [services], resourceNames: [web], verbs: [get] }
  # Some clusters ask for `delete` from whoever changes an object's owner.
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [web-leader], verbs: [get, update, watch, delete] }
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [create, list] }
  # OpenShift allows a Pod's address in a slice only with this.
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices/restricted], verbs: [create] }
  - { apiGroups: [""], resources: [events], verbs: [create, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: web }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: web }
subjects: [{ kind: ServiceAccount, name: web }]
---
apiVersion: v1
kind: Service
metadata: { name: web }
spec:
  # No selector: the leader keeps the endpoints.
  ports: [{ port: 80, targetPort: 8080 }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: web }
spec:
  replicas: 2
  selector: { matchLabels: { app: web } }
  template:
    metadata: { labels: { app: web } }
    spec:
      serviceAccountName: web
      securityContext: { runAsNonRoot: true, runAsUser: 65532, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: web
          image: your-app:1 # With `COPY --from=kube-elect:0.2 /kube-elect /`.
          command: [/kube-elect, run, --name, web, --events, --service, web, --, /app, web]
          env:
            - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
            - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
          securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
