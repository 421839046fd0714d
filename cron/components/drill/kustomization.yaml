# Drills every day. Consumers then get an event for each canary: see docs/operations/monitoring.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: batch/v1
      kind: CronJob
      metadata:
        name: bucket-reconciler-drill
      spec:
        suspend: false
