# A standing reader, which RabbitMQ needs. To turn it on, raise its replicas in your overlay; for a queue or a stream, patch its args.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bucket-reconciler-record
spec:
  replicas: 0
  selector:
    matchLabels: { app.kubernetes.io/name: bucket-reconciler, app.kubernetes.io/component: record }
  template:
    metadata:
      labels: { app.kubernetes.io/component: record }
    spec:
      serviceAccountName: bucket-reconciler
      containers:
        - name: main
          args: [record, --broker]
          env:
            - { name: RECONCILER_MIGRATE, value: "false" }
            - name: DATABASE_URL
              valueFrom: { secretKeyRef: { name: bucket-reconciler-database, key: writer } }
          # It lists the buckets of a pattern.
          envFrom:
            - secretRef: { name: bucket-reconciler-store }
            - secretRef: { name: bucket-reconciler-sink }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
