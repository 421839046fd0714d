# Generated from cron/chart by "npm run manifests". Do not edit it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - accounts.yaml
  - drill.yaml
  - manual.yaml
  - migrate.yaml
  - monitor.yaml
  - network-policy.yaml
  - prune.yaml
  - reconcile.yaml
  - record.yaml
  - relay.yaml
  - watch.yaml
