import { setImmediate as nextTurn } from 'node:timers/promises';
import type { StreamInfo } from '@nats-io/jetstream';
import type { NatsConnection } from '@nats-io/transport-node';
import type { NatsSettings } from '../../config/sinks.js';
import { connectionCut } from '../link.js';
import { Rejection, type SinkFinding, type Transport } from '../sink.js';
import { Forbidden, findKeepingStream, NoResponders, natsLink, noStream } from './client.js';

/** How long a look at the stream's settings is trusted. */
const LOOK_EVERY_MS = 1000;

/** Messages have no headers, as MinIO's have none. With a `Nats-Msg-Id`, JetStream could drop a resend. */
export async function natsTransport(settings: NatsSettings): Promise<Transport<string>> {
  const { subject } = settings;
  const link = await natsLink(settings);
  const destination = `NATS subject ${subject} at ${new URL(settings.url).host}`;
  let look: { until: number; verdict: Promise<unknown> } | undefined;

  /** An acknowledgement alone does not show that the stream keeps the message. A user may lack the right to look. */
  function requireStream(signal: AbortSignal): Promise<unknown> {
    if (look && performance.now() < look.until) return look.verdict;
    const verdict = link.use(signal, (nats) => findKeepingStream(nats, subject));
    const own = {
      until: performance.now() + LOOK_EVERY_MS,
      verdict: verdict.catch((error) => {
        // The server logs every denied request, so after a denial wait a minute before checking again.
        own.until = error instanceof Forbidden ? own.until + 60_000 : 0;
        if (!(error instanceof Forbidden)) throw error;
      }),
    };
    look = own;
    return own.verdict;
  }

  async function publishToStream(body: string, signal: AbortSignal): Promise<void> {
    await requireStream(signal);
    const { seq } = await link.use(signal, ({ js }) =>
      js.publish(subject, body).catch((error) => (error instanceof SyntaxError ? { seq: 0 } : Promise.reject(error))),
    );
    if (!seq) throw new Rejection('transient', `its reply was not that of a stream; check who answers on ${subject}`);
  }

  const nameNoStream = (error: unknown) => Promise.reject(error instanceof NoResponders ? noStream(subject) : error);

  return {
    destination,
    concurrency: 64,
    maxBatchEntries: 1,
    maxBatchBytes: 0,
    encode: ({ body }) => ({ entry: body, bytes: 0 }),

    async deliver([body = ''], signal) {
      if (settings.jetstream) await publishToStream(body, signal).catch(nameNoStream);
      else await link.use(signal, ({ connection }) => publishCore(connection, subject, body));
      return ['accepted'];
    },

    inspect: () =>
      link.inspect(destination, async (nats) => {
        await nats.connection.flush();
        const { info } = nats.connection;
        const reached = { name: 'broker', result: 'pass', detail: `${destination}, version ${info?.version}` } as const;
        const kept = (result: SinkFinding['result'], detail: string) => ({ name: 'retention', result, detail });
        if (!settings.jetstream)
          return [
            reached,
            kept('warn', 'core NATS keeps nothing, and cannot tell whether anyone listens: use JetStream'),
          ];
        const verdict = await link
          .ask(() => findKeepingStream(nats, subject))
          .then(
            (stream) => kept(...judge(stream)),
            (error) => kept(error instanceof Forbidden ? 'unverified' : 'fail', error.message),
          );
        return [reached, verdict];
      }),
    close: () => link.close(),
  };
}

/** Each connection's callbacks for a server error or a disconnect. They are needed as a plain publish has no reply. */
const failures = new WeakMap<NatsConnection, Set<(error: unknown) => void>>();

async function reportFailures(connection: NatsConnection, listeners: Set<(error: unknown) => void>): Promise<void> {
  for await (const status of connection.status())
    if (status.type === 'error') for (const fail of listeners) fail(status.error);
  for (const fail of listeners) fail(connectionCut('natsUrl'));
}

/** The server answers a ping after all that came before it, so by then it has taken the message or refused it. */
function publishCore(connection: NatsConnection, subject: string, body: string): Promise<void> {
  const listeners = failures.get(connection) ?? new Set();
  if (!failures.has(connection)) void reportFailures(connection, listeners);
  failures.set(connection, listeners);
  return new Promise((resolve, reject) => {
    connection.publish(subject, body);
    listeners.add(reject);
    connection
      .flush()
      .then(() => nextTurn())
      .then(resolve, reject)
      .finally(() => listeners.delete(reject));
  });
}

function judge({ config: stream }: StreamInfo): [SinkFinding['result'], string] {
  const { name, retention, storage, discard, max_msgs, max_bytes, max_msgs_per_subject } = stream;
  if (stream.no_ack) return ['fail', `stream ${name} acknowledges nothing: turn no_ack off`];
  const drops = (limit: string) => `stream ${name} drops its oldest messages at ${limit}, read or not`;
  if (max_msgs_per_subject > 0 && !stream.discard_new_per_subject)
    return ['warn', `${drops(`${max_msgs_per_subject} a subject`)}: all events share one, so lift that limit`];
  if (discard === 'old' && (max_msgs > 0 || max_bytes > 0))
    return ['warn', `${drops('its limit')}, so a large repair can push out unread events: set discard to new`];
  if (storage === 'memory') return ['warn', `stream ${name} is in memory, and lost at a restart: use file storage`];
  return ['pass', `stream ${name}, with ${retention} retention on disk`];
}
