import type { ConsumerInfo, JsMsg, StreamConfig, StreamInfo } from '@nats-io/jetstream';
import type { NatsSettings } from '../../config/sinks.js';
import { type Reader, type Reading, refusal } from '../reader.js';
import {
  CONSUMER_NOT_FOUND,
  findKeepingStream,
  type KeepingStream,
  type Nats,
  natsLink,
  unlessCode,
} from './client.js';

/** As many as a consumer may have unacknowledged by default. */
const BATCH = 1000;
/** Messages that a killed reader had taken are redelivered after this. A slower commit only causes repeated reads. */
const ACK_WAIT_NS = 3e9;
/** The shortest wait that the client allows. A pull asks for what is known to be there, so it seldom waits. */
const PULL_MS = 1000;
/** The watermark is on the database's clock, and a message's time on the server's. */
const SKEW_MS = 300_000;

function refuseUnfit({ config: { name, retention, max_consumers, subject_transform } }: StreamInfo): void {
  if (retention === 'workqueue')
    throw refusal(`stream ${name} is a work queue, so a second reader would take the application's messages`);
  if (max_consumers === 1) throw refusal(`stream ${name} allows one consumer, which must be the application's`);
  if (subject_transform)
    throw refusal(`stream ${name} renames its subjects, so a reader cannot tell which are MinIO's`);
}

async function pull({ js }: Nats, consumer: ConsumerInfo): Promise<JsMsg[]> {
  const { max_batch, max_ack_pending } = consumer.config;
  // The server's own limits come with the consumer. Zero or less is none.
  const limits = [max_batch ?? 0, max_ack_pending ?? 0].filter((limit) => limit > 0);
  const max_messages = Math.min(BATCH, ...limits, consumer.num_pending + consumer.num_ack_pending || 1);
  const messages = [];
  for await (const message of await js.consumers
    .getConsumerFromInfo(consumer)
    .fetch({ max_messages, expires: PULL_MS }))
    messages.push(message);
  return messages;
}

/** The server handles acknowledgements in order, so its reply to the last one confirms them all. */
async function acknowledge(messages: JsMsg[]): Promise<void> {
  for (const message of messages.slice(0, -1)) message.ack();
  await messages.at(-1)?.ackAck();
}

/** A durable pull consumer of the subject. */
export async function natsReader(
  settings: NatsSettings,
  { name, signal, abandonedAfterMs = 0 }: Reading,
): Promise<Reader> {
  if (!settings.jetstream) throw refusal('core NATS keeps nothing for a reader, and natsJetstream is false');
  const { subject } = settings;
  const link = await natsLink(settings);
  const ask = <T>(work: (nats: Nats) => Promise<T>) => link.ask(work, signal);

  /** Asked each time, since the subject may have moved to another stream, and the application may have gone. */
  async function findStream(): Promise<KeepingStream> {
    const stream = await ask((nats) => findKeepingStream(nats, subject));
    refuseUnfit(stream);
    return stream;
  }

  /** Recreates a consumer that the server deleted as inactive. It starts near the watermark, not at the stream's start. */
  async function findConsumer(
    { manager }: Nats,
    stream: StreamConfig,
    watermark: number | null,
  ): Promise<ConsumerInfo> {
    const known = await manager.consumers.info(stream.name, name).catch(unlessCode(CONSUMER_NOT_FOUND));
    if (known) return known;
    const start =
      watermark === null
        ? ({ deliver_policy: 'all' } as const)
        : ({ deliver_policy: 'by_start_time', opt_start_time: new Date(watermark - SKEW_MS).toISOString() } as const);
    const delivery = { ack_policy: 'explicit', ack_wait: ACK_WAIT_NS } as const;
    // A stream with interest retention keeps every message for an abandoned consumer, until the stream is full.
    const expiry = stream.retention === 'interest' && {
      inactive_threshold: Math.min(abandonedAfterMs * 1e6, stream.consumer_limits?.inactive_threshold || Infinity),
    };
    const config = { durable_name: name, filter_subject: subject, ...start, ...delivery, ...expiry };
    return manager.consumers.add(stream.name, config);
  }

  return {
    async catchUp(take, { watermark }) {
      const { config, state } = await findStream();
      for (let hasPulled = false; ; hasPulled = true) {
        const consumer = await ask((nats) => findConsumer(nats, config, watermark));
        const { num_pending, num_ack_pending } = consumer;
        const hasRead = num_ack_pending === 0 && (num_pending === 0 || consumer.delivered.stream_seq >= state.last_seq);
        // Only a pull counts as activity.
        if (hasRead && (hasPulled || !consumer.config.inactive_threshold)) return;
        const messages = await ask((nats) => pull(nats, consumer));
        if (messages.length === 0) continue;
        // A message kept only for our consumer never reached the application, so it is left for a run to find.
        const since = config.retention === 'interest' ? (await findStream()).keepsSince : undefined;
        const delivered = since ? messages.filter(({ time }) => time.getTime() > since) : messages;
        await take(delivered.map(({ data }) => data));
        await ask(() => acknowledge(messages));
      }
    },
    inspect: findStream,
    close: () => link.close(),
  };
}
