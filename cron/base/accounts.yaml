# They have no right in the cluster. On AWS, bind each to its own IAM role.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: bucket-reconciler
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: bucket-reconciler-relay
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: bucket-reconciler-drill
