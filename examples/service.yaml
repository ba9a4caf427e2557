# Deploys examples/service.rs: kubectl apply -n NAMESPACE -f service.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: service
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: service
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [service]
    verbs: [get, update, watch]
  # RBAC cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: service
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: service
subjects:
  - kind: ServiceAccount
    name: service
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: service
spec:
  replicas: 2
  selector:
    matchLabels:
      app: service
  template:
    metadata:
      labels:
        app: service
    spec:
      serviceAccountName: service
      # Longer than the 20 s that the work has to stop, and the release after it.
      terminationGracePeriodSeconds: 30
      containers:
        - name: service
          image: kube-elect-service:1 # Your build of the example.
          args: [--name, service, --listen, "0.0.0.0:8080"]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          ports:
            - name: http
              containerPort: 8080
          livenessProbe:
            httpGet: { path: /healthz, port: http }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 65532
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
