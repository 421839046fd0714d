# Generated from cron/chart by "npm run manifests". Do not edit it.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: bucket-reconciler-manual
  labels: { app.kubernetes.io/name: bucket-reconciler }
spec:
  schedule: "@yearly"
  suspend: true
  successfulJobsHistoryLimit: 10
  failedJobsHistoryLimit: 10
  jobTemplate:
    metadata:
      labels: { app.kubernetes.io/name: bucket-reconciler }
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 86400
      template:
        metadata:
          labels: { app.kubernetes.io/component: manual, app.kubernetes.io/name: bucket-reconciler }
        spec:
          serviceAccountName: bucket-reconciler
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          terminationGracePeriodSeconds: 60
          securityContext:
            runAsNonRoot: true
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: main
              image: bucket-reconciler
              args: [ --help ]
              env:
                - { name: RECONCILER_CONFIG, value: /etc/bucket-reconciler/config.yaml }
                - { name: RECONCILER_MIGRATE, value: "false" }
                - name: DATABASE_URL
                  valueFrom:
                    secretKeyRef: { name: bucket-reconciler-database, key: writer }
              envFrom:
                - secretRef: { name: bucket-reconciler-store }
                - secretRef: { name: bucket-reconciler-sink }
              resources:
                limits: { memory: 512Mi }
                requests: { cpu: 500m, memory: 256Mi }
              securityContext:
                allowPrivilegeEscalation: false
                capabilities:
                  drop: [ ALL ]
                readOnlyRootFilesystem: true
              terminationMessagePolicy: FallbackToLogsOnError
              volumeMounts:
                - { name: config, mountPath: /etc/bucket-reconciler, readOnly: true }
          volumes:
            - name: config
              configMap: { name: bucket-reconciler }
