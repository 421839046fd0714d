# Copy this folder beside itself, and edit the copy. docs/operations/deployment.md lists the Secrets that it needs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: bucket-reconciler

resources:
  - namespace.yaml
  - ../base

components:
  # - ../components/relay-tls
  # - ../components/parallel
  # - ../components/prometheus
  # - ../components/drill

replicas:
  # - { name: bucket-reconciler-watch, count: 1 }
  # - { name: bucket-reconciler-record, count: 1 }

images:
  - name: bucket-reconciler
    # Where you pushed the image.
    newName: bucket-reconciler
    newTag: 0.3.0

configMapGenerator:
  # Its files appear in /etc/bucket-reconciler. List a private CA's certificate here too.
  - name: bucket-reconciler
    files:
      - config.yaml
