# The operator works without this CRD, and notices when it is installed or removed.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: vouchers.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Voucher, plural: vouchers}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Text, type: string, jsonPath: .status.text}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [percent]
              properties:
                percent: {type: integer, minimum: 1, maximum: 100}
            status:
              type: object
              properties:
                text: {type: string}
