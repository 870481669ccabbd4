# Three replicas of the operator, and all that they are allowed to do. Apply crd.yaml first.
# Change the ClusterRoleBinding's namespace if they do not run in `default`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: shop-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shop-operator
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shop-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shop-operator}
subjects:
  - {kind: ServiceAccount, name: shop-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: shop-operator
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [example.com], resources: [shops], verbs: [list, watch, patch]}
  - {apiGroups: [example.com], resources: [shops/status], verbs: [patch]}
  - {apiGroups: [example.com], resources: [vouchers], verbs: [list, watch]}
  - {apiGroups: [example.com], resources: [vouchers/status], verbs: [patch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list, watch, create, patch]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch, create, patch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  # Only the admission plugin OwnerReferencesPermissionEnforcement asks for these. The first allows an
  # owner reference with blockOwnerDeletion, and the second the adoption of an object that exists.
  - {apiGroups: [example.com], resources: [shops/finalizers], verbs: [update]}
  - {apiGroups: ["", apps], resources: [services, deployments], verbs: [delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: shop-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: shop-operator}
subjects:
  - {kind: ServiceAccount, name: shop-operator, namespace: default}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop-operator
spec:
  replicas: 3
  selector:
    matchLabels: {app: shop-operator}
  template:
    metadata:
      labels: {app: shop-operator}
    spec:
      serviceAccountName: shop-operator
      containers:
        - name: operator
          # Replace this with an image whose entry point is the operator.
          image: shop-operator:latest
          args: ["0.0.0.0:8081"]
          ports:
            - {name: probes, containerPort: 8081}
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
          resources:
            requests: {cpu: 50m, memory: 32Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
