# The only pod that may write to the bucket. It sends nothing: it waits for the scheduled job to repair its loss.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: bucket-reconciler-drill
spec:
  # Consumers get an event for its canary, so it runs only with ../components/drill.
  suspend: true
  schedule: "32 9 * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      backoffLimit: 0
      # Longer than maxInterval, after which the drill fails by itself and says why.
      activeDeadlineSeconds: 3600
      template:
        metadata:
          labels: { app.kubernetes.io/component: drill }
        spec:
          serviceAccountName: bucket-reconciler-drill
          restartPolicy: Never
          containers:
            - name: main
              args: [drill]
              env:
                - { name: RECONCILER_MIGRATE, value: "false" }
                - name: DATABASE_URL
                  valueFrom: { secretKeyRef: { name: bucket-reconciler-database, key: writer } }
              envFrom:
                - secretRef: { name: bucket-reconciler-drill }
              resources:
                requests: { cpu: 10m, memory: 128Mi }
                limits: { memory: 256Mi }
