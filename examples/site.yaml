# What the example `site` needs. Bind the Role and the ClusterRole to its service account.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: sites.example.com }
spec:
  group: example.com
  names: { kind: Site, plural: sites, singular: site }
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: { status: {} }
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [page, secret]
              properties:
                page: { type: string }
                replicas: { type: integer, format: int32, minimum: 0, maximum: 1000, default: 1 }
                secret: { type: string }
            status:
              type: object
              properties:
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: { type: string }
                      status: { type: string, enum: ["True", "False", Unknown] }
                      reason: { type: string }
                      message: { type: string, maxLength: 32768 }
                      lastTransitionTime: { type: string, format: date-time }
                      observedGeneration: { type: integer, format: int64 }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: site }
rules:
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, watch, create, update] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: site }
rules:
  - { apiGroups: [example.com], resources: [sites], verbs: [get, list, watch, patch] }
  - { apiGroups: [example.com], resources: [sites/status], verbs: [patch] }
  # Some clusters, such as OpenShift, ask for this and for delete on the children from one who sets an owner.
  - { apiGroups: [example.com], resources: [sites/finalizers], verbs: [update] }
  - { apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, patch, delete] }
  - { apiGroups: [apps], resources: [deployments], verbs: [list, watch, create, patch, delete] }
  - { apiGroups: [""], resources: [secrets], verbs: [list, watch] }
  - { apiGroups: [""], resources: [events], verbs: [create, patch] }
