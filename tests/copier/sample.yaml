apiVersion: v1
kind: ConfigMap
metadata:
  name: theme
data:
  colour: green
---
apiVersion: example.com/v1
kind: App
metadata:
  name: shop
spec:
  config: theme
  children: 3
---
apiVersion: example.com/v1
kind: Backup
metadata:
  name: theme-at-launch
spec:
  config: theme
