image:
  # Where you pushed it. No image is published.
  repository: bucket-reconciler
  # By default the chart's version.
  tag: ""
  # Such as sha256:…. It takes the place of the tag.
  digest: ""
  pullPolicy: ""
  pullSecrets: []

# The settings of docs/reference/configuration.md. They go into a ConfigMap, so a secret among them is refused.
config: {}
#  endpoint: http://minio.minio.svc:9000
#  pipelines:
#    - { bucket: uploads, webhookUrl: "http://uploads.apps.svc/s3-events" }

# More files for /etc/bucket-reconciler, such as a private CA's certificate. A private key is refused.
files: {}

# The chart makes no Secret. docs/operations/deployment.md has their keys.
secrets:
  database: bucket-reconciler-database
  store: bucket-reconciler-store
  sink: bucket-reconciler-sink
  drill: bucket-reconciler-drill
  tokens: bucket-reconciler-tokens
  # Its keys appear as files in /etc/sink, in the pods that use the sink. This is the place for a client's key.
  sinkFiles: ""

# On AWS, bind each to its own IAM role.
serviceAccountAnnotations: { main: {}, relay: {}, drill: {} }

# For every pod.
pod:
  labels: {}
  annotations: {}
  env: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  # These two are laid over defaults that meet the level "restricted".
  securityContext: {}
  containerSecurityContext: {}
  volumes: []
  volumeMounts: []

migrate:
  activeDeadlineSeconds: 1800
  resources: { requests: { cpu: 50m, memory: 128Mi }, limits: { memory: 256Mi } }

reconcile:
  schedule: "*/5 * * * *"
  suspend: false
  timeLimit: 5m
  # A minute or more above timeLimit. The schedule, grace and this must fit in maxInterval.
  activeDeadlineSeconds: 420
  # More than one pod needs Kubernetes 1.29.
  parallelism: 1
  resources: { requests: { cpu: 500m, memory: 256Mi }, limits: { memory: 512Mi } }

relay:
  # "auto" is 2 if a pipeline in config has the feed "push", which is the default, and otherwise 0.
  replicas: auto
  # A TLS Secret, to serve HTTPS.
  tlsSecret: ""
  resources: { requests: { cpu: 100m, memory: 128Mi }, limits: { memory: 512Mi } }

# A standing reader.
record:
  # "auto" is 1 if a pipeline in config has the feed "sink" and an amqpExchange, and otherwise 0.
  replicas: auto
  # Or [--queue, URL], or [--stream, NAME].
  args: [--broker]
  resources: { requests: { cpu: 100m, memory: 128Mi }, limits: { memory: 512Mi } }

watch:
  replicas: 0
  resources: { requests: { cpu: 100m, memory: 256Mi }, limits: { memory: 512Mi } }

# The status page, and the metrics of the scheduled job.
monitor:
  replicas: 1
  # With a host, an Ingress leads to the page. The page demands the monitor's token.
  ingress: { host: "", className: "", tlsSecret: "", annotations: {} }
  resources: { requests: { cpu: 50m, memory: 128Mi }, limits: { memory: 384Mi } }

prune:
  schedule: "17 3 * * *"
  suspend: false
  activeDeadlineSeconds: 14400
  resources: { requests: { cpu: 100m, memory: 256Mi }, limits: { memory: 512Mi } }

drill:
  schedule: "32 9 * * *"
  # Consumers get an event for its canary. Set this to false once they skip it: see docs/operations/monitoring.md.
  suspend: true
  # Longer than maxInterval.
  activeDeadlineSeconds: 3600
  resources: { requests: { cpu: 10m, memory: 128Mi }, limits: { memory: 256Mi } }

# The template of cron/start-job.
manual:
  activeDeadlineSeconds: 86400
  resources: { requests: { cpu: 500m, memory: 256Mi }, limits: { memory: 512Mi } }

networkPolicy:
  enabled: true
  # The peers that may reach the relay, the status page and metrics. With none, any may.
  from: []

# ServiceMonitors and the alert rules, for the Prometheus Operator.
prometheus:
  enabled: false
  # What its selectors want.
  labels: {}
  # MinIO's queue_limit, which it does not export.
  minioQueueLimit: 100000
  # What docs/runbooks/NAME.md is appended to.
  runbookUrl: ""
  # How to verify a relay that serves HTTPS.
  relayTlsConfig: {}
