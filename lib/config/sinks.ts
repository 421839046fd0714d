import { publicUrl, UsageError } from '../support/errors.js';
import { sha256 } from '../support/text.js';
import type { PlaceValues, SinkAccess } from './settings.js';

// Each kind of sink has a type of its own, made from the flat settings that users write.

export interface SqsSettings extends SinkAccess {
  kind: 'sqs';
  url: string;
}

export interface KinesisSettings extends SinkAccess {
  kind: 'kinesis';
  streamName: string;
}

export interface WebhookSettings extends SinkAccess {
  kind: 'webhook';
  url: string;
  token: string | undefined;
}

export interface NatsSettings extends SinkAccess {
  kind: 'nats';
  url: string;
  subject: string;
  jetstream: boolean;
  apiPrefix: string;
  credentials: string | undefined;
  tlsFirst: boolean;
}

export interface AmqpSettings extends SinkAccess {
  kind: 'amqp';
  url: string;
  exchange: string;
  routingKey: string;
  managementUrl: string | undefined;
}

export interface KafkaSettings extends SinkAccess {
  kind: 'kafka';
  brokers: string[];
  topic: string;
  tls: boolean;
  login: { mechanism: PlaceValues['kafkaMechanism']; username: string; password: string } | undefined;
}

export type SinkSettings =
  SqsSettings | KinesisSettings | WebhookSettings | NatsSettings | AmqpSettings | KafkaSettings;

/** What a feed can be read from. */
export type Source = Exclude<SinkSettings, WebhookSettings>;

/** The sink that the settings name, if any. For a command that uses it, validation has ensured that there is at most one. */
export function sinkOf(place: PlaceValues, access: SinkAccess): SinkSettings | undefined {
  const { queueUrl, streamName, webhookUrl, natsUrl, natsSubject, amqpUrl, amqpExchange, kafkaBrokers, kafkaTopic } =
    place;
  if (queueUrl) return { ...access, kind: 'sqs', url: queueUrl };
  if (streamName) return { ...access, kind: 'kinesis', streamName };
  if (webhookUrl) return { ...access, kind: 'webhook', url: webhookUrl, token: place.webhookToken };
  if (natsUrl && natsSubject) {
    const {
      natsJetstream: jetstream,
      natsApiPrefix: apiPrefix,
      natsCredentials: credentials,
      natsTlsFirst: tlsFirst,
    } = place;
    return { ...access, kind: 'nats', url: natsUrl, subject: natsSubject, jetstream, apiPrefix, credentials, tlsFirst };
  }
  if (amqpUrl && amqpExchange) {
    const { amqpRoutingKey: routingKey, amqpManagementUrl: managementUrl } = place;
    return { ...access, kind: 'amqp', url: amqpUrl, exchange: amqpExchange, routingKey, managementUrl };
  }
  if (kafkaBrokers && kafkaTopic) {
    const { kafkaMechanism: mechanism, kafkaUsername: username, kafkaPassword: password } = place;
    const login = username && password ? { mechanism, username, password } : undefined;
    return { ...access, kind: 'kafka', brokers: kafkaBrokers, topic: kafkaTopic, tls: place.kafkaTls, login };
  }
  return undefined;
}

export function requireSink(name: string, sink: SinkSettings | undefined): SinkSettings {
  if (sink) return sink;
  throw new UsageError(
    `pipeline ${name} has no sink: set QUEUE_URL, RECONCILER_STREAM_NAME, RECONCILER_WEBHOOK_URL, RECONCILER_NATS_URL, RECONCILER_AMQP_URL or RECONCILER_KAFKA_BROKERS, or the same in the --config file`,
  );
}

export const isBroker = (sink: SinkSettings | undefined): sink is NatsSettings | AmqpSettings | KafkaSettings =>
  sink?.kind === 'nats' || sink?.kind === 'amqp' || sink?.kind === 'kafka';

/** A queue is identified by its name alone, since one queue can have several URLs. */
export const queueName = (url: string) => new URL(url).pathname.split('/').findLast(Boolean) ?? '';

/** The sink's kind and name, which every pod agrees on. Empty for none. */
export function sinkName(sink: SinkSettings | undefined): string {
  switch (sink?.kind) {
    case undefined:
      return '';
    case 'sqs':
      return `queue ${queueName(sink.url)}`;
    case 'kinesis':
      return `stream ${sink.streamName}`;
    case 'webhook':
      // The path of a webhook is often its secret.
      return `webhook with path hash ${sha256(new URL(sink.url).pathname).slice(0, 6)}`;
    case 'nats':
      return `NATS subject ${sink.subject}`;
    case 'amqp':
      return `AMQP exchange ${sink.exchange}${sink.routingKey && ` with key ${sink.routingKey}`}`;
    case 'kafka':
      return `Kafka topic ${sink.topic}`;
  }
}

/** The flag of `record` that reads a source of this name. */
export const readerFlagOf = (name: string) => `--${/^(queue|stream) /.exec(name)?.[1] ?? 'broker'}`;

/** RabbitMQ shows only its present state, so events that were published while no reader was running cannot be counted. */
export const needsStandingReader = ({ kind }: Source) => kind === 'amqp';

/** Distinguishes sinks of the same name on different servers or accounts. The result may hold secrets. */
export function sinkIdentity(sink: SinkSettings): string {
  switch (sink.kind) {
    case 'sqs':
    case 'webhook':
      return sink.url;
    case 'kinesis':
      return JSON.stringify([sink.streamName, sink.streamEndpoint, sink.sinkRegion, sink.sinkAccessKey]);
    case 'nats':
      return JSON.stringify([sink.subject, sink.url, sink.credentials, sink.sinkCertFile, sink.apiPrefix]);
    case 'amqp':
      return JSON.stringify([sink.exchange, sink.routingKey, publicUrl(sink.url)]);
    case 'kafka':
      return JSON.stringify([sink.topic, sink.brokers.toSorted()]);
  }
}
