# A program whose leader outlasts an outage of the API server, and is replaced in seconds if its node is lost.
apiVersion: v1
kind: ServiceAccount
metadata: { name: ledger }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: ledger }
rules:
  - { apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [ledger], verbs: [get, update, watch] }
  # RBAC cannot limit `create` to a name.
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create] }
  - { apiGroups: [""], resources: [events], verbs: [create, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: ledger }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: ledger }
subjects: [{ kind: ServiceAccount, name: ledger }]
---
# This lets the replicas reach each other's port, and Prometheus the metrics. It also closes all their other ports, so add
# those that your program serves. If another policy limits what the Pods send, allow the same port there.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: ledger-deputies }
spec:
  podSelector: { matchLabels: { app: ledger } }
  ingress:
    - from: [{ podSelector: { matchLabels: { app: ledger } } }]
      ports: [{ protocol: UDP, port: 4041 }]
    - ports: [{ protocol: TCP, port: 4040 }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: ledger }
spec:
  replicas: 3
  selector: { matchLabels: { app: ledger } }
  template:
    metadata: { labels: { app: ledger } }
    spec:
      serviceAccountName: ledger
      securityContext: { runAsNonRoot: true, runAsUser: 65532, seccompProfile: { type: RuntimeDefault } }
      # A replica on the leader's own node is never its deputy.
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: { matchLabels: { app: ledger } }
      containers:
        - name: ledger
          image: your-app:1 # With `COPY --from=kube-elect:0.2 /kube-elect /`.
          # No program relies on the HTTP answers here, so a handover does not have to wait until they expire.
          command: [/kube-elect, run, --name, ledger, --deputies, ":4041", --events, --http, "0.0.0.0:4040", --valid-for, 1ms, --, /app, ledger]
          livenessProbe: { httpGet: { path: /healthz, port: 4040 }, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { path: /readyz, port: 4040 }, timeoutSeconds: 5 }
          env:
            - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
            - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
          ports: [{ name: deputies, containerPort: 4041, protocol: UDP }, { name: metrics, containerPort: 4040 }]
          # There is no CPU limit, since a leader that is throttled for 2 s loses its term.
          resources: { requests: { cpu: 50m }, limits: { memory: 128Mi } }
          securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
