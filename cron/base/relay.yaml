# Generated from cron/chart by "npm run manifests". Do not edit it.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bucket-reconciler-relay
  labels: { app.kubernetes.io/component: relay, app.kubernetes.io/name: bucket-reconciler }
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/component: relay, app.kubernetes.io/name: bucket-reconciler }
---
apiVersion: v1
kind: Service
metadata:
  name: bucket-reconciler-relay
  labels: { app.kubernetes.io/component: relay, app.kubernetes.io/name: bucket-reconciler }
spec:
  selector: { app.kubernetes.io/component: relay, app.kubernetes.io/name: bucket-reconciler }
  ports:
    - { name: http, port: 8080, targetPort: http }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bucket-reconciler-relay
  labels: { app.kubernetes.io/component: relay, app.kubernetes.io/name: bucket-reconciler }
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/component: relay, app.kubernetes.io/name: bucket-reconciler }
  template:
    metadata:
      labels: { app.kubernetes.io/component: relay, app.kubernetes.io/name: bucket-reconciler }
    spec:
      serviceAccountName: bucket-reconciler-relay
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/component: relay, app.kubernetes.io/name: bucket-reconciler }
      containers:
        - name: main
          image: bucket-reconciler
          args: [ relay, --listen, "0.0.0.0:8080" ]
          env:
            - { name: RECONCILER_CONFIG, value: /etc/bucket-reconciler/config.yaml }
            - { name: RECONCILER_MIGRATE, value: "false" }
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: { name: bucket-reconciler-database, key: writer }
            - name: RELAY_TOKEN
              valueFrom:
                secretKeyRef: { name: bucket-reconciler-tokens, key: relay }
          envFrom:
            - secretRef: { name: bucket-reconciler-sink }
          ports:
            - { name: http, containerPort: 8080 }
          startupProbe:
            httpGet: { path: /healthz, port: http, scheme: HTTP }
            periodSeconds: 2
            failureThreshold: 30
          readinessProbe:
            httpGet: { path: /healthz, port: http, scheme: HTTP }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: http, scheme: HTTP }
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec:
                command: [ sleep, "5" ]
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
