# Gives the election seats of its own in the API server, so that the operator keeps its Leases while its other
# requests queue. The built-in FlowSchemas for elections match neither this account nor a PATCH.
# Change both namespaces if the operator does not run in `default`.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: shop-operator-election
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: shop-operator, namespace: default}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [list, watch, create, patch]
          namespaces: [default]
