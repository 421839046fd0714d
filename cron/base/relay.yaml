apiVersion: apps/v1
kind: Deployment
metadata:
  name: bucket-reconciler-relay
spec:
  replicas: 2
  strategy:
    # The old pods serve until new ones are ready, which after an upgrade is when the migration has run.
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: bucket-reconciler, app.kubernetes.io/component: relay }
  template:
    metadata:
      labels: { app.kubernetes.io/component: relay }
    spec:
      serviceAccountName: bucket-reconciler-relay
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: bucket-reconciler, app.kubernetes.io/component: relay }
      containers:
        - name: main
          args: [relay, --listen, "0.0.0.0:8080"]
          env:
            - { name: RECONCILER_MIGRATE, value: "false" }
            - name: DATABASE_URL
              valueFrom: { secretKeyRef: { name: bucket-reconciler-database, key: writer } }
            - name: RELAY_TOKEN
              valueFrom: { secretKeyRef: { name: bucket-reconciler-tokens, key: relay } }
          envFrom:
            - secretRef: { name: bucket-reconciler-sink }
          ports:
            - { name: http, containerPort: 8080 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 30
          readinessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          lifecycle:
            # The Service needs a moment to stop sending here. Then SIGTERM lets the requests in flight finish.
            preStop: { exec: { command: [sleep, "5"] } }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
---
apiVersion: v1
kind: Service
metadata:
  name: bucket-reconciler-relay
  labels: { app.kubernetes.io/component: relay }
spec:
  selector: { app.kubernetes.io/name: bucket-reconciler, app.kubernetes.io/component: relay }
  ports:
    - { name: http, port: 8080, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bucket-reconciler-relay
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: bucket-reconciler, app.kubernetes.io/component: relay }
