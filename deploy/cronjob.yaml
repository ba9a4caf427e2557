# A job of which one runs at a time, whoever starts it.
apiVersion: v1
kind: ServiceAccount
metadata: { name: backup }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: backup }
rules:
  - { apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [backup], verbs: [get, update, watch] }
  # RBAC cannot limit `create` to a name.
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: backup }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: backup }
subjects: [{ kind: ServiceAccount, name: backup }]
---
apiVersion: batch/v1
kind: CronJob
metadata: { name: backup }
spec:
  schedule: "0 3 * * *"
  jobTemplate:
    spec:
      # 75 means that another run is at it, so there is nothing to retry.
      podFailurePolicy:
        rules: [{ action: FailJob, onExitCodes: { operator: In, values: [75] } }]
      template:
        spec:
          serviceAccountName: backup
          restartPolicy: Never
          securityContext: { runAsNonRoot: true, runAsUser: 65532, seccompProfile: { type: RuntimeDefault } }
          containers:
            - name: backup
              image: your-app:1 # With `COPY --from=kube-elect:0.2 /kube-elect /`.
              command: [/kube-elect, run, --name, backup, --no-wait, --, /app, backup]
              securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
