apiVersion: example.com/v1
kind: Shop
metadata:
  name: books
spec:
  greeting: Welcome
  replicas: 2
