apiVersion: batch/v1
kind: CronJob
metadata:
  name: bucket-reconciler-prune
spec:
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 14400
      template:
        metadata:
          labels: { app.kubernetes.io/component: prune }
        spec:
          serviceAccountName: bucket-reconciler
          restartPolicy: Never
          containers:
            - name: main
              args: [prune]
              env:
                - { name: RECONCILER_MIGRATE, value: "false" }
                - name: DATABASE_URL
                  valueFrom: { secretKeyRef: { name: bucket-reconciler-database, key: writer } }
              # It lists the bucket, to keep the rows that cover a live object.
              envFrom:
                - secretRef: { name: bucket-reconciler-store }
              resources:
                requests: { cpu: 100m, memory: 256Mi }
                limits: { memory: 512Mi }
