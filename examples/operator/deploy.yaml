# Three replicas of the operator, and all that they are allowed to do. Apply crd.yaml first.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: app-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: app-operator
rules:
  - {apiGroups: [example.com], resources: [apps], verbs: [list, watch, patch]}
  - {apiGroups: [example.com], resources: [apps/status], verbs: [patch]}
  - {apiGroups: [example.com], resources: [backups], verbs: [list, watch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: app-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: app-operator}
subjects:
  - {kind: ServiceAccount, name: app-operator}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app-operator
spec:
  replicas: 3
  selector:
    matchLabels: {app: app-operator}
  template:
    metadata:
      labels: {app: app-operator}
    spec:
      serviceAccountName: app-operator
      containers:
        - name: operator
          # Replace this with an image whose entry point is the operator.
          image: app-operator:latest
          args: ["0.0.0.0:8081"]
          ports:
            - {name: probes, containerPort: 8081}
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            # The operator checks its permissions for up to 30 s before it listens.
            initialDelaySeconds: 30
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
