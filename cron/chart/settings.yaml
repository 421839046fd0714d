# Generated from lib/config/settings.ts by "npm run manifests". Do not edit it.
databaseUrl: { process: true, url: true, variable: DATABASE_URL }
databaseUrlFile: { process: true }
databaseCaFile: { process: true }
migrate: { process: true }
timeLimit: { process: true }
keepLedger: { process: true }
keepEvidence: { process: true }
relayToken: { process: true, secret: true, variable: RELAY_TOKEN }
relayTokenFile: { process: true }
relayCertFile: { process: true }
relayKeyFile: { process: true }
monitorToken: { process: true, secret: true, variable: RECONCILER_MONITOR_TOKEN }
monitorTokenFile: { process: true }
name: { process: false }
bucket: { process: false }
excludeBuckets: { process: false }
prefix: { process: false }
suffix: { process: false }
excludePrefixes: { process: false }
timeZone: { process: false }
events: { process: false }
replicas: { process: false }
endpoint: { process: false }
region: { process: false }
accessKey: { process: false, secret: true, variable: S3_ACCESS_KEY }
accessKeyFile: { process: false }
secretKey: { process: false, secret: true, variable: S3_SECRET_KEY }
secretKeyFile: { process: false }
sessionToken: { process: false, secret: true, variable: S3_SESSION_TOKEN }
sessionTokenFile: { process: false }
addressing: { process: false }
requesterPays: { process: false }
storeCaFile: { process: false }
storeType: { process: false }
eventKeys: { process: false }
storeTimeout: { process: false }
listConcurrency: { process: false }
listRate: { process: false }
streamEndpoint: { process: false }
profile: { process: false }
sinkRegion: { process: false }
sinkAccessKey: { process: false, secret: true, variable: RECONCILER_SINK_ACCESS_KEY }
sinkAccessKeyFile: { process: false }
sinkSecretKey: { process: false, secret: true, variable: RECONCILER_SINK_SECRET_KEY }
sinkSecretKeyFile: { process: false }
sinkCaFile: { process: false }
sinkCertFile: { process: false }
sinkKeyFile: { process: false }
sinkTimeout: { process: false }
sinkRetries: { process: false }
maxRequestBytes: { process: false }
dialect: { process: false }
envelope: { process: false }
grace: { process: false }
overlap: { process: false }
maxInterval: { process: false }
fullEvery: { process: false }
lease: { process: false }
feed: { process: false }
confirm: { process: false }
confirmTimeout: { process: false }
maxAttempts: { process: false }
maxUnconfirmed: { process: false }
mode: { process: false }
emitRate: { process: false }
holdAbove: { process: false }
maxRemovals: { process: false }
minioInstance: { process: false }
minioTarget: { process: false }
maxDeliveryAge: { process: false }
queueUrl: { process: false }
streamName: { process: false }
webhookUrl: { process: false, url: true, variable: RECONCILER_WEBHOOK_URL }
webhookUrlFile: { process: false }
webhookToken: { process: false, secret: true, variable: RECONCILER_WEBHOOK_TOKEN }
webhookTokenFile: { process: false }
natsUrl: { process: false, url: true, variable: RECONCILER_NATS_URL }
natsUrlFile: { process: false }
natsSubject: { process: false }
natsJetstream: { process: false }
natsApiPrefix: { process: false }
natsCredentials: { process: false, secret: true, variable: RECONCILER_NATS_CREDENTIALS }
natsCredentialsFile: { process: false }
natsTlsFirst: { process: false }
amqpUrl: { process: false, url: true, variable: RECONCILER_AMQP_URL }
amqpUrlFile: { process: false }
amqpExchange: { process: false }
amqpRoutingKey: { process: false }
amqpManagementUrl: { process: false, url: true, variable: RECONCILER_AMQP_MANAGEMENT_URL }
amqpManagementUrlFile: { process: false }
kafkaBrokers: { process: false }
kafkaTopic: { process: false }
kafkaTls: { process: false }
kafkaUsername: { process: false }
kafkaPassword: { process: false, secret: true, variable: RECONCILER_KAFKA_PASSWORD }
kafkaPasswordFile: { process: false }
kafkaMechanism: { process: false }
feedQueueUrl: { process: false }
feedQuery: { process: false }
feedDatabaseUrl: { process: false, url: true, variable: RECONCILER_FEED_DATABASE_URL }
feedDatabaseUrlFile: { process: false }
feedTimeout: { process: false }
