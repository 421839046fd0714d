import { placesOf } from '../config/patterns.js';
import type { Configured, Pipeline } from '../config/pipeline.js';
import { isBroker, queueName, requireSink, type SinkSettings, type Source } from '../config/sinks.js';
import type { TargetHints } from '../model/rules.js';
import { Dispatcher } from './dispatcher.js';
import { limitsOf } from './network.js';
import type { Reader, Reading } from './reader.js';
import type { Sink, Transport } from './sink.js';

async function transportOf(sink: SinkSettings): Promise<Transport<unknown>> {
  switch (sink.kind) {
    case 'sqs':
      return (await import('./sqs/sink.js')).queueTransport(sink);
    case 'kinesis':
      return (await import('./kinesis/sink.js')).streamTransport(sink);
    case 'webhook':
      return (await import('./webhook/sink.js')).webhookTransport(sink);
    case 'nats':
      return (await import('./nats/sink.js')).natsTransport(sink);
    case 'amqp':
      return (await import('./amqp/sink.js')).amqpTransport(sink);
    case 'kafka':
      return (await import('./kafka/sink.js')).kafkaTransport(sink);
  }
}

/** The pipeline's sink. It makes no request, and loads only the SDK that this destination needs. */
export async function openSink({ name, sink, envelope }: Pipeline): Promise<Sink> {
  const settings = requireSink(name, sink);
  return new Dispatcher(await transportOf(settings), limitsOf(settings), envelope);
}

/** Refuses wrong settings now, and loads the sink's code, so that the first send need not. */
export async function trySink(entry: Configured): Promise<void> {
  if (entry.mode === 'repair' || entry.feed === 'sink')
    (await transportOf(requireSink(entry.name, placesOf(entry).sink))).close();
}

const isMinioTarget = (type: string) => (target: string) =>
  target.startsWith('arn:minio:') && target.endsWith(`:${type}`);

/** Which of a bucket's notification targets may lead to the pipeline's sink. */
export function targetHints({ minioTarget, sink, envelope }: Pipeline): TargetHints {
  const bySink = [
    isBroker(sink) && isMinioTarget(sink.kind),
    envelope === 'sns' && ((target: string) => /^arn:[^:]+:sns:/.test(target)),
    envelope === 'eventbridge' && ((target: string) => target === 'EventBridge'),
    sink?.kind === 'sqs' &&
      ((target: string) => /^arn:aws[^:]*:sqs:/.test(target) && target.endsWith(`:${queueName(sink.url)}`)),
    // The relay leads to every kind of sink.
    isMinioTarget('webhook'),
  ];
  return { minioTarget, bySink: bySink.filter((test) => typeof test === 'function') };
}

/** It makes no request, and loads only this source's client. */
export async function openReader(source: Source, reading: Reading): Promise<Reader> {
  switch (source.kind) {
    case 'sqs':
      return (await import('./sqs/reader.js')).queueReader(source, reading);
    case 'kinesis':
      return (await import('./kinesis/reader.js')).streamReader(source, reading);
    case 'nats':
      return (await import('./nats/reader.js')).natsReader(source, reading);
    case 'amqp':
      return (await import('./amqp/reader.js')).amqpReader(source, reading);
    case 'kafka':
      return (await import('./kafka/reader.js')).kafkaReader(source, reading);
  }
}
