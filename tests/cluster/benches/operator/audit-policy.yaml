# One line for each answer to the operator, which runs as the guest.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: Metadata, users: [guest]}
  - {level: None}
