# Generated from cron/chart by "npm run manifests". Do not edit it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bucket-reconciler
  labels: { app.kubernetes.io/name: bucket-reconciler }
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: bucket-reconciler }
  policyTypes: [ Ingress ]
  ingress:
    - ports:
        - { port: http, protocol: TCP }
