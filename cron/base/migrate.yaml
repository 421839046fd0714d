# Generated from cron/chart by "npm run manifests". Do not edit it.
apiVersion: batch/v1
kind: Job
metadata:
  name: bucket-reconciler-migrate
  labels: { app.kubernetes.io/name: bucket-reconciler }
  annotations:
    argocd.argoproj.io/hook: Sync
    argocd.argoproj.io/hook-delete-policy: BeforeHookCreation
    kustomize.toolkit.fluxcd.io/force: enabled
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 1800
  template:
    metadata:
      labels: { app.kubernetes.io/component: migrate, app.kubernetes.io/name: bucket-reconciler }
    spec:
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
          args: [ migrate ]
          env:
            - { name: RECONCILER_CONFIG, value: /etc/bucket-reconciler/config.yaml }
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: { name: bucket-reconciler-database, key: migrator }
          resources:
            limits: { memory: 256Mi }
            requests: { cpu: 50m, memory: 128Mi }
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
