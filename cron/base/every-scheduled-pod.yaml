apiVersion: batch/v1
kind: CronJob
metadata:
  name: any
spec:
  jobTemplate:
    spec:
      template:
        spec:
          automountServiceAccountToken: false
          enableServiceLinks: false
          terminationGracePeriodSeconds: 60
          securityContext:
            runAsNonRoot: true
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: main
              image: bucket-reconciler
              env:
                - { name: RECONCILER_CONFIG, value: /etc/bucket-reconciler/config.yaml }
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: { drop: [ALL] }
              terminationMessagePolicy: FallbackToLogsOnError
              volumeMounts:
                - { name: config, mountPath: /etc/bucket-reconciler, readOnly: true }
          volumes:
            - name: config
              configMap: { name: bucket-reconciler }
