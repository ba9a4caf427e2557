# What the example `operator` needs. Bind the Role to its service account.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: widgets.example.com }
spec:
  group: example.com
  names: { kind: Widget, plural: widgets, singular: widget }
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: { status: {} }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                data: { type: object, additionalProperties: { type: string } }
            status:
              type: object
              properties:
                observedGeneration: { type: integer, format: int64 }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: operator }
rules:
  # Only --shards needs list and delete.
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete] }
  - { apiGroups: [example.com], resources: [widgets], verbs: [get, list, watch, patch] }
  - { apiGroups: [example.com], resources: [widgets/status], verbs: [patch] }
  # Some clusters, such as OpenShift, ask for this and for delete on the child from one who sets an owner.
  - { apiGroups: [example.com], resources: [widgets/finalizers], verbs: [update] }
  - { apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, patch, delete] }
