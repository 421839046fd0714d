# It reads Postgres and nothing else, so it has no key of the store or the sink.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bucket-reconciler-monitor
spec:
  replicas: 1
  selector:
    matchLabels: { app.kubernetes.io/name: bucket-reconciler, app.kubernetes.io/component: monitor }
  template:
    metadata:
      labels: { app.kubernetes.io/component: monitor }
    spec:
      containers:
        - name: main
          args: [monitor, --listen, "0.0.0.0:9464"]
          env:
            - { name: RECONCILER_MIGRATE, value: "false" }
            - name: DATABASE_URL
              valueFrom: { secretKeyRef: { name: bucket-reconciler-database, key: monitor } }
            - name: RECONCILER_MONITOR_TOKEN
              valueFrom: { secretKeyRef: { name: bucket-reconciler-tokens, key: monitor } }
          ports:
            - { name: http, containerPort: 9464 }
          readinessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            initialDelaySeconds: 30
            timeoutSeconds: 5
          resources:
            requests: { cpu: 50m, memory: 128Mi }
            limits: { memory: 384Mi }
---
apiVersion: v1
kind: Service
metadata:
  name: bucket-reconciler-monitor
  labels: { app.kubernetes.io/component: monitor }
spec:
  selector: { app.kubernetes.io/name: bucket-reconciler, app.kubernetes.io/component: monitor }
  ports:
    - { name: http, port: 9464, targetPort: http }
