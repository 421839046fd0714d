import type { Pipeline } from '../config/settings.js';
import type { TargetHints } from '../model/rules.js';
import { UsageError } from '../support/errors.js';
import { sha256 } from '../support/text.js';
import { Dispatcher } from './dispatcher.js';
import { limitsOf } from './network.js';
import type { Sink, Transport } from './sink.js';

/** The pipeline's sink. It makes no request, and loads only the SDK that this destination needs. */
export async function openSink(pipeline: Pipeline): Promise<Sink> {
  return new Dispatcher(await transportOf(pipeline), limitsOf(pipeline), pipeline.envelope);
}

/** Refuses wrong settings now, and loads the sink's code, so that the first send need not. */
export async function trySink(pipeline: Pipeline): Promise<void> {
  if (pipeline.mode === 'repair') await (await openSink(pipeline)).close();
}

/** Tells one broker's subject, exchange or topic from another's. It may hold a secret. Undefined for other sinks. */
export function brokerOf(pipeline: Pipeline): string | undefined {
  const address = pipeline.natsUrl ?? pipeline.amqpUrl ?? pipeline.kafkaBrokers?.join();
  return address && `${sinkName(pipeline)} at ${address}`;
}

export const destinationOf = (pipeline: Pipeline) =>
  pipeline.queueUrl ?? pipeline.streamName ?? pipeline.webhookUrl ?? brokerOf(pipeline);

export const hasSink = (pipeline: Pipeline) => destinationOf(pipeline) !== undefined;

/** By its name alone, since one queue can have several addresses. */
export const queueName = (url: string) => new URL(url).pathname.split('/').findLast(Boolean);

/** The sink's kind and name, which every pod agrees on. Empty for none. The path of a webhook is often its secret. */
export function sinkName(pipeline: Pipeline): string {
  const { queueUrl, streamName, webhookUrl, natsUrl, amqpUrl, amqpRoutingKey, kafkaBrokers } = pipeline;
  if (natsUrl) return `NATS subject ${pipeline.natsSubject}`;
  if (amqpUrl) return `AMQP exchange ${pipeline.amqpExchange}${amqpRoutingKey && ` with key ${amqpRoutingKey}`}`;
  if (kafkaBrokers) return `Kafka topic ${pipeline.kafkaTopic}`;
  if (queueUrl) return `queue ${queueName(queueUrl)}`;
  if (streamName) return `stream ${streamName}`;
  return webhookUrl ? `webhook with path hash ${sha256(new URL(webhookUrl).pathname).slice(0, 6)}` : '';
}

const isMinioTarget = (type: string) => (target: string) =>
  target.startsWith('arn:minio:') && target.endsWith(`:${type}`);

/** Which of a bucket's notification targets may lead to the pipeline's sink. */
export function targetHints({
  minioTarget,
  queueUrl,
  natsUrl,
  amqpUrl,
  kafkaBrokers,
  envelope,
}: Pipeline): TargetHints {
  const broker = natsUrl ? 'nats' : amqpUrl ? 'amqp' : kafkaBrokers && 'kafka';
  const bySink = [
    broker && isMinioTarget(broker),
    envelope === 'sns' && ((target: string) => /^arn:[^:]+:sns:/.test(target)),
    envelope === 'eventbridge' && ((target: string) => target === 'EventBridge'),
    queueUrl && ((target: string) => /^arn:aws[^:]*:sqs:/.test(target) && target.endsWith(`:${queueName(queueUrl)}`)),
    // The relay leads to every kind of sink.
    isMinioTarget('webhook'),
  ];
  return { minioTarget, bySink: bySink.filter((test) => typeof test === 'function') };
}

/** Refuses a pipeline that has nowhere to send, without loading anything. */
export function requireSink(pipeline: Pipeline): string {
  const destination = destinationOf(pipeline);
  if (destination) return destination;
  throw new UsageError(
    `pipeline ${pipeline.name} has no sink: set QUEUE_URL, RECONCILER_STREAM_NAME, RECONCILER_WEBHOOK_URL, RECONCILER_NATS_URL, RECONCILER_AMQP_URL or RECONCILER_KAFKA_BROKERS, or the same in the --config file`,
  );
}

async function transportOf(pipeline: Pipeline): Promise<Transport<unknown>> {
  const destination = requireSink(pipeline);
  if (pipeline.natsUrl) return (await import('./brokers/nats-sink.js')).natsTransport(pipeline, pipeline.natsUrl);
  if (pipeline.amqpUrl) return (await import('./brokers/amqp-sink.js')).amqpTransport(pipeline, pipeline.amqpUrl);
  if (pipeline.kafkaBrokers) return (await import('./brokers/kafka-sink.js')).kafkaTransport(pipeline);
  if (pipeline.queueUrl) return (await import('./queue/queue-sink.js')).queueTransport(pipeline, destination);
  if (pipeline.streamName) return (await import('./stream/stream-sink.js')).streamTransport(pipeline, destination);
  return (await import('./webhook.js')).webhookTransport(pipeline, destination);
}
