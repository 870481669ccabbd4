apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: apps.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: App, plural: apps}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Config, type: string, jsonPath: .spec.config}
        - {name: Found, type: boolean, jsonPath: .status.configFound}
        - {name: Children, type: integer, jsonPath: .spec.children}
        - {name: Ready, type: integer, jsonPath: .status.ready}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [config, children]
              properties:
                config: {type: string, minLength: 1}
                children: {type: integer, minimum: 0, maximum: 100}
            status:
              type: object
              properties:
                observedGeneration: {type: integer}
                configFound: {type: boolean}
                ready: {type: integer, minimum: 0}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: backups.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Backup, plural: backups}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [config]
              properties:
                config: {type: string, minLength: 1}
