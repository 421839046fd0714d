# Generated from cron/chart by "npm run manifests". Do not edit it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bucket-reconciler-record
  labels: { app.kubernetes.io/component: record, app.kubernetes.io/name: bucket-reconciler }
spec:
  replicas: 0
  selector:
    matchLabels: { app.kubernetes.io/component: record, app.kubernetes.io/name: bucket-reconciler }
  template:
    metadata:
      labels: { app.kubernetes.io/component: record, app.kubernetes.io/name: bucket-reconciler }
    spec:
      serviceAccountName: bucket-reconciler
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: main
          image: bucket-reconciler
          args: [ record, --broker ]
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
            requests: { cpu: 100m, memory: 128Mi }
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
