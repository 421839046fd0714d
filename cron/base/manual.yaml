# Never scheduled. ../start-job makes a Job from it, with the arguments of a backfill or of any other command.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: bucket-reconciler-manual
spec:
  suspend: true
  schedule: "@yearly"
  successfulJobsHistoryLimit: 10
  failedJobsHistoryLimit: 10
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 86400
      template:
        metadata:
          labels: { app.kubernetes.io/component: manual }
        spec:
          serviceAccountName: bucket-reconciler
          restartPolicy: Never
          containers:
            - name: main
              args: [--help]
              env:
                - { name: RECONCILER_MIGRATE, value: "false" }
                - name: DATABASE_URL
                  valueFrom: { secretKeyRef: { name: bucket-reconciler-database, key: writer } }
              envFrom:
                - secretRef: { name: bucket-reconciler-store }
                - secretRef: { name: bucket-reconciler-sink }
              resources:
                requests: { cpu: 500m, memory: 256Mi }
                limits: { memory: 512Mi }
