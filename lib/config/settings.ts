import type { z } from 'zod';
import {
  brokerUrl,
  choice,
  duration,
  flag,
  httpUrl,
  integer,
  keyPrefix,
  keyPrefixes,
  keySuffixes,
  listOf,
  matching,
  positiveDuration,
  postgresUrl,
  rate,
  text,
  timeZone,
} from './values.js';

export interface Setting {
  value: z.ZodType;
  about: string;
  /** As a user would write it. */
  default?: string;
  /** A conventional variable, read beside RECONCILER_<SETTING>. */
  alias?: string;
  /** Never printed, and can also come from `<setting>File`. */
  secret?: true;
}

type Table = Record<string, Setting>;

export type ValuesOf<T extends Table> = {
  [K in keyof T as T[K] extends { default: string } ? K : never]: z.output<T[K]['value']>;
} & {
  [K in keyof T as T[K] extends { default: string } ? never : K]?: z.output<T[K]['value']>;
};

/** Settings of the whole process. */
export const PROCESS_SETTINGS = {
  databaseUrl: { value: postgresUrl, alias: 'DATABASE_URL', secret: true, about: 'Postgres' },
  databaseCaFile: { value: text, about: 'PEM file of a private CA for Postgres; turns on verified TLS' },
  migrate: { value: flag, default: 'false', about: 'whether commands that write migrate the schema on start' },
  timeLimit: {
    value: positiveDuration,
    about: 'how long a turn of `reconcile` may take; at the limit it saves its progress and ends',
  },
  keepLedger: { value: duration, default: '30d', about: 'how long `prune` keeps ledger rows that no run needs' },
  keepEvidence: {
    value: duration,
    default: '400d',
    about: 'how long `prune` keeps closed gaps, runs, check results and actions',
  },
  relayToken: {
    value: listOf(text),
    alias: 'RELAY_TOKEN',
    secret: true,
    about:
      'the token that the relay demands, as a bearer token or a password; several, comma-separated, during a rotation',
  },
  relayCertFile: { value: text, about: 'PEM certificate; with `relayKeyFile`, the relay serves HTTPS' },
  relayKeyFile: { value: text, about: 'PEM private key of that certificate' },
  monitorToken: {
    value: listOf(text),
    secret: true,
    about: 'the token that the monitor demands, required beyond loopback; several during a rotation',
  },
} as const satisfies Table;

const BUCKET = matching(/^[A-Za-z0-9*][\w.:*-]{0,254}$/, 'a bucket name alone, without s3:// or a path');

const SCOPE = {
  name: {
    value: matching(
      /^([A-Za-z0-9]|\{bucket\})([\w.-]|\{bucket\}){0,99}$/,
      'up to 100 letters, digits, dots, dashes and underscores',
    ),
    about: "the pipeline's name; by default the bucket's",
  },
  bucket: {
    value: BUCKET,
    alias: 'S3_BUCKET',
    about: 'the bucket, or a pattern such as `tenant-*`',
  },
  excludeBuckets: {
    value: listOf(BUCKET),
    about: 'buckets that the pattern leaves out; each may hold `*`',
  },
  prefix: {
    value: keyPrefix,
    default: '',
    about: 'only keys that start with this; may hold `*`, and [the time of a key](performance.md#layouts)',
  },
  suffix: { value: keySuffixes, default: '', about: 'only keys that end with one of these; each may hold `*`' },
  excludePrefixes: { value: keyPrefixes, about: 'no keys that start with one of these; each may hold `*`' },
  timeZone: { value: timeZone, default: 'UTC', about: 'the zone of the dates in `prefix`' },
  events: {
    value: listOf(choice('created', 'removed')),
    about: "`created`, `removed` or both; by default as the bucket's rule says, but no inferred removal is sent",
  },
  replicas: {
    value: choice('dismiss', 'emit'),
    about: 'whether to `dismiss` or `emit` the gap of an object that MinIO marks as a replica; by default it waits',
  },
} as const satisfies Table;

const STORE = {
  endpoint: { value: httpUrl, alias: 'S3_ENDPOINT', about: 'the store; for AWS, `https://s3.<region>.amazonaws.com`' },
  region: {
    value: matching(/^[\w-]+$/, 'a region such as us-east-1'),
    alias: 'S3_REGION',
    about: "the store's region; by default the one that it names",
  },
  accessKey: {
    value: text,
    alias: 'S3_ACCESS_KEY',
    secret: true,
    about: 'without keys, the AWS credential chain is used',
  },
  secretKey: { value: text, alias: 'S3_SECRET_KEY', secret: true, about: 'the secret of `accessKey`' },
  sessionToken: { value: text, alias: 'S3_SESSION_TOKEN', secret: true, about: 'the token of a temporary `accessKey`' },
  addressing: {
    value: choice('path', 'virtual'),
    about: '`virtual` puts the bucket in the host name; by default `path`, unless the store asks for the other',
  },
  requesterPays: { value: flag, default: 'false', about: 'accepts the charges of a requester-pays bucket' },
  storeCaFile: { value: text, about: 'PEM file of a private CA for the store' },
  storeType: {
    value: choice('minio', 'aws', 'ceph', 'garage', 'seaweedfs', 'rustfs', 'other'),
    about:
      '`minio`, `aws`, `ceph`, `garage`, `seaweedfs`, `rustfs` or `other`; by default told from its replies, or else as it was before',
  },
  eventKeys: {
    value: choice('encoded', 'raw'),
    about:
      "whether the keys in the store's events are `encoded` or `raw`; by default [told from the events](stores.md#other-stores)",
  },
  storeTimeout: { value: positiveDuration, default: '60s', about: 'the limit for one request to the store' },
  listConcurrency: { value: integer(1, 256), default: '8', about: 'key ranges that one process lists at a time' },
  listRate: { value: rate, about: 'the most LIST requests a second from one process' },
} as const satisfies Table;

/** How any sink, or a feed's queue or stream, is reached. */
const ACCESS = {
  streamEndpoint: { value: httpUrl, about: "the stream's endpoint; by default AWS's for the region" },
  profile: {
    value: choice('aws', 'shared-sqs', 'yandex'),
    default: 'aws',
    about: "the service's limits: `aws`, `shared-sqs` or `yandex`",
  },
  sinkRegion: { value: text, about: "the queue's or stream's region; by default the AWS SDK's" },
  sinkAccessKey: { value: text, secret: true, about: "without keys, the AWS SDK's usual credentials are used" },
  sinkSecretKey: { value: text, secret: true, about: 'the secret of `sinkAccessKey`' },
  sinkCaFile: { value: text, about: 'PEM file of a private CA for the sink' },
  sinkCertFile: { value: text, about: 'PEM client certificate for a broker' },
  sinkKeyFile: { value: text, about: 'PEM private key of that certificate' },
  sinkTimeout: { value: positiveDuration, about: "the limit for one request to the sink; by default the profile's" },
  sinkRetries: { value: integer(0, 20), about: "transport retries of one send; by default the profile's" },
  maxRequestBytes: {
    value: integer(200),
    about: "a cap on the whole HTTP body of a request to the queue; by default the profile's",
  },
} as const satisfies Table;

const FORM = {
  dialect: {
    value: choice('minio', 'aws', 'ceph', 'rustfs'),
    about: "the form of messages: `minio`, `aws`, `ceph` or `rustfs`; by default the store's own",
  },
  envelope: {
    value: choice('none', 'sns', 'eventbridge'),
    default: 'none',
    about: 'wraps each message as `sns` or `eventbridge` would; `dialect` is then `aws` by default',
  },
} as const satisfies Table;

const NATS_SUBJECT = matching(/^[^\s.*>]+(\.[^\s.*>]+)*$/, 'a subject without spaces or wildcards');

/** Where the sink is, and a feed's queue or table. */
export const PLACE_SETTINGS = {
  queueUrl: { value: httpUrl, alias: 'QUEUE_URL', about: 'an SQS queue; its origin is the endpoint' },
  streamName: { value: text, about: 'a Kinesis or Yandex Data Streams stream, verbatim' },
  webhookUrl: { value: httpUrl, secret: true, about: 'an HTTP consumer' },
  webhookToken: { value: text, secret: true, about: "sent to the webhook as MinIO's `auth_token` would be" },
  natsUrl: {
    value: brokerUrl('nats', 'tls'),
    secret: true,
    about: 'a NATS server: `nats://` or `tls://`, with any `user:password@` or `token@`',
  },
  natsSubject: {
    value: NATS_SUBJECT,
    about: 'the subject that MinIO publishes to',
  },
  natsJetstream: { value: flag, default: 'true', about: '`false` is core NATS, which keeps nothing' },
  natsApiPrefix: {
    value: NATS_SUBJECT,
    default: '$JS.API',
    about: "where JetStream's API is: `$JS.<domain>.API` for a domain, or the prefix that an account imports it under",
  },
  natsCredentials: { value: text, secret: true, about: 'the content of a `.creds` file, or an NKey seed' },
  natsTlsFirst: { value: flag, default: 'false', about: "as MinIO's `tls_handshake_first`" },
  amqpUrl: { value: brokerUrl('amqp', 'amqps'), secret: true, about: "an AMQP 0-9-1 broker, as MinIO's `url`" },
  amqpExchange: {
    value: matching(/^.{1,255}$/, 'the name of an exchange'),
    about: 'the exchange that MinIO publishes to',
  },
  amqpRoutingKey: { value: text, default: '', about: "MinIO's `routing_key`" },
  amqpManagementUrl: {
    value: httpUrl,
    secret: true,
    about: "RabbitMQ's management API, which a feed needs; the login is by default that of `amqpUrl`",
  },
  kafkaBrokers: {
    value: listOf(matching(/^[\w.-]+:\d{1,5}$/, 'host:port, or several with commas between')),
    about: 'Kafka brokers, each as `host:port`',
  },
  kafkaTopic: {
    value: matching(/^[\w.{}-]{1,249}$/, 'the name of a topic'),
    about: 'the topic that MinIO publishes to',
  },
  kafkaTls: { value: flag, default: 'false', about: 'whether Kafka is reached over TLS' },
  kafkaUsername: { value: text, about: 'turns on SASL' },
  kafkaPassword: { value: text, secret: true, about: 'the password of `kafkaUsername`' },
  kafkaMechanism: {
    value: choice('plain', 'sha256', 'sha512'),
    default: 'plain',
    about: 'SASL `plain`, or SCRAM with `sha256` or `sha512`',
  },
  feedQueueUrl: { value: httpUrl, about: 'an SQS queue with a dedicated copy of the events; it implies `feed: queue`' },
  feedQuery: {
    value: text,
    about: 'SQL that gives a row for each upload that the application has processed; it implies `feed: table`',
  },
  feedDatabaseUrl: { value: postgresUrl, secret: true, about: 'the Postgres that runs it; by default `databaseUrl`' },
  feedTimeout: { value: positiveDuration, default: '60s', about: 'the limit for one run of that query' },
} as const satisfies Table;

const TIMING = {
  grace: { value: duration, default: '2m', about: 'how long a notification may take before it counts as lost' },
  overlap: { value: duration, default: '1h', about: 'how far before the watermark a window starts' },
  maxInterval: { value: positiveDuration, default: '15m', about: 'the promised limit on detection latency' },
  fullEvery: {
    value: positiveDuration,
    default: '24h',
    about: 'how often a run lists every key, where `prefix` has a time',
  },
  lease: {
    value: positiveDuration,
    default: '60s',
    about: "how long a dead process's work waits before another takes it over",
  },
} as const satisfies Table;

const REPAIR = {
  feed: {
    value: choice('push', 'sink', 'queue', 'table', 'none'),
    about:
      'how the ledger learns what arrived: `push` (the default), `sink`, `queue`, `table`, or `none` for a store without events',
  },
  confirm: {
    value: choice('sink', 'consumer'),
    default: 'sink',
    about: 'delivered means accepted by the `sink`, or recorded by the `consumer`',
  },
  confirmTimeout: {
    value: positiveDuration,
    default: '10m',
    about: 'the wait before an unconfirmed re-emit is sent again; it doubles each time',
  },
  maxAttempts: { value: integer(1, 100), default: '5', about: 'attempts before a gap is `exhausted`' },
  maxUnconfirmed: { value: integer(1), default: '10000', about: 'the most re-emits that may wait for the consumer' },
  mode: {
    value: choice('repair', 'observe'),
    default: 'repair',
    about:
      '`observe` finds and records gaps, and sends nothing. Where it is unset, `backfill` and `watch` follow the scheduled job',
  },
  emitRate: { value: rate, about: 'the most re-emits a second' },
  holdAbove: {
    value: integer(0),
    default: '100000',
    about: 'more new gaps than this in one scheduled run hold the pipeline',
  },
  maxRemovals: {
    value: integer(0),
    default: '1000',
    about: 'more inferred removals than this in one run hold all inferred removals',
  },
} as const satisfies Table;

const SIGNALS = {
  minioInstance: { value: text, about: "the `minio_instance` label of metrics; by default the endpoint's host" },
  minioTarget: {
    value: text,
    default: '',
    about: "the id of MinIO's target for this pipeline, as in `notify_webhook:<id>`; its rules apply",
  },
  maxDeliveryAge: {
    value: positiveDuration,
    default: '5m',
    about: 'the longest acceptable time from a write to its forwarding; alerts compare with it',
  },
} as const satisfies Table;

export const COMMON_SETTINGS = { ...SCOPE, ...STORE, ...ACCESS, ...FORM, ...TIMING, ...REPAIR, ...SIGNALS };

/** Settings of one pipeline. */
export const PIPELINE_SETTINGS = { ...COMMON_SETTINGS, ...PLACE_SETTINGS };

export type SinkAccess = ValuesOf<typeof ACCESS>;
export type PlaceValues = ValuesOf<typeof PLACE_SETTINGS>;

export function accessOf(settings: SinkAccess): SinkAccess {
  return Object.fromEntries(Object.entries(settings).filter(([name]) => name in ACCESS)) as SinkAccess;
}
