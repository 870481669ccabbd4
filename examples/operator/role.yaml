# All that the operator needs, in the namespace where it works.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: app-operator
rules:
  - {apiGroups: [example.com], resources: [apps], verbs: [list, watch, patch]}
  - {apiGroups: [example.com], resources: [apps/status], verbs: [patch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, patch]}
