# Generated from cron/chart by "npm run manifests". Do not edit it.
apiVersion: v1
kind: Service
metadata:
  name: bucket-reconciler-monitor
  labels: { app.kubernetes.io/component: monitor, app.kubernetes.io/name: bucket-reconciler }
spec:
  selector: { app.kubernetes.io/component: monitor, app.kubernetes.io/name: bucket-reconciler }
  ports:
    - { name: http, port: 9464, targetPort: http }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bucket-reconciler-monitor
  labels: { app.kubernetes.io/component: monitor, app.kubernetes.io/name: bucket-reconciler }
spec:
  replicas: 1
  selector:
    matchLabels: { app.kubernetes.io/component: monitor, app.kubernetes.io/name: bucket-reconciler }
  template:
    metadata:
      labels: { app.kubernetes.io/component: monitor, app.kubernetes.io/name: bucket-reconciler }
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
          args: [ monitor, --listen, "0.0.0.0:9464" ]
          env:
            - { name: RECONCILER_CONFIG, value: /etc/bucket-reconciler/config.yaml }
            - { name: RECONCILER_MIGRATE, value: "false" }
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: { name: bucket-reconciler-database, key: monitor }
            - name: RECONCILER_MONITOR_TOKEN
              valueFrom:
                secretKeyRef: { name: bucket-reconciler-tokens, key: monitor }
          ports:
            - { name: http, containerPort: 9464 }
          readinessProbe:
            httpGet: { path: /healthz, port: http, scheme: HTTP }
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: http, scheme: HTTP }
            initialDelaySeconds: 30
            timeoutSeconds: 5
          resources:
            limits: { memory: 384Mi }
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
