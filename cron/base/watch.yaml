# Generated from cron/chart by "npm run manifests". Do not edit it.
apiVersion: v1
kind: Service
metadata:
  name: bucket-reconciler-watch
  labels: { app.kubernetes.io/component: watch, app.kubernetes.io/name: bucket-reconciler }
spec:
  selector: { app.kubernetes.io/component: watch, app.kubernetes.io/name: bucket-reconciler }
  ports:
    - { name: http, port: 9465, targetPort: http }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bucket-reconciler-watch
  labels: { app.kubernetes.io/component: watch, app.kubernetes.io/name: bucket-reconciler }
spec:
  replicas: 0
  selector:
    matchLabels: { app.kubernetes.io/component: watch, app.kubernetes.io/name: bucket-reconciler }
  template:
    metadata:
      labels: { app.kubernetes.io/component: watch, app.kubernetes.io/name: bucket-reconciler }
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
          args: [ watch, --listen, "0.0.0.0:9465" ]
          env:
            - { name: RECONCILER_CONFIG, value: /etc/bucket-reconciler/config.yaml }
            - { name: RECONCILER_MIGRATE, value: "false" }
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: { name: bucket-reconciler-database, key: writer }
          envFrom:
            - secretRef: { name: bucket-reconciler-store }
            - secretRef: { name: bucket-reconciler-sink }
          ports:
            - { name: http, containerPort: 9465 }
          readinessProbe:
            httpGet: { path: /healthz, port: http, scheme: HTTP }
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: http, scheme: HTTP }
            initialDelaySeconds: 30
            timeoutSeconds: 5
          resources:
            limits: { memory: 512Mi }
            requests: { cpu: 100m, memory: 256Mi }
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
