# Generated from cron/chart by "npm run manifests". Do not edit it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: bucket-reconciler-drill
  labels: { app.kubernetes.io/name: bucket-reconciler }
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: bucket-reconciler
  labels: { app.kubernetes.io/name: bucket-reconciler }
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: bucket-reconciler-relay
  labels: { app.kubernetes.io/name: bucket-reconciler }
