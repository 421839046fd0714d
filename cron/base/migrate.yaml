# The only pod that may change the schema. A Job cannot be edited, so it is deleted before each apply.
apiVersion: batch/v1
kind: Job
metadata:
  name: bucket-reconciler-migrate
  annotations:
    argocd.argoproj.io/hook: Sync
    argocd.argoproj.io/hook-delete-policy: BeforeHookCreation
    kustomize.toolkit.fluxcd.io/force: enabled
spec:
  # A migration is all or nothing, and no schedule would start it again.
  backoffLimit: 3
  activeDeadlineSeconds: 1800
  template:
    metadata:
      labels: { app.kubernetes.io/component: migrate }
    spec:
      restartPolicy: Never
      containers:
        - name: main
          args: [migrate]
          env:
            - name: DATABASE_URL
              valueFrom: { secretKeyRef: { name: bucket-reconciler-database, key: migrator } }
          resources:
            requests: { cpu: 50m, memory: 128Mi }
            limits: { memory: 256Mi }
