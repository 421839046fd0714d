import { SendMessageCommand } from '@aws-sdk/client-sqs';
import { beforeAll } from 'vitest';
import { parseNotification } from '../../lib/messages/parse.js';
import { type CliFixtureOptions, useCliFixtures } from '../harness/cli-fixture.js';
import { minioRecord } from '../harness/records.js';
import { type KinesisServer, startKinesis } from '../services/kinesis.js';
import { type Sqs, startSqs } from '../services/sqs.js';
import { waitFor } from '../services/wait.js';
import { useBrokers } from '../transports/brokers.js';
import { gatewayTo } from '../transports/destinations.js';

export const SOURCES = ['nats', 'amqp', 'kafka', 'kinesis', 'sqs'] as const;

export const shout = (name: string) => name.replace(/[A-Z]/g, '_$&').toUpperCase();
export const asEnv = (settings, nameOf = (name: string) => `RECONCILER_${name}`) =>
  Object.fromEntries(Object.entries(settings).map(([name, value]) => [nameOf(shout(name)), value]));

/** The store's own event of a write that it has just taken. */
export function originalOf(bucket: string, key: string, eTag = '9dd4e461268c8034f5c8564e155c67a6', fields = {}) {
  const now = Date.now();
  const sequencer = (BigInt(now) * 1_000_000n + 1n).toString(16).toUpperCase();
  const record = minioRecord(bucket, key, {
    eventTime: new Date(now).toISOString(),
    object: { eTag, sequencer },
    ...fields,
  });
  return JSON.stringify({ Records: [record] });
}

export const eventsIn = (bodies: string[]) =>
  bodies.filter((body) => body.includes('"Records"')).flatMap((body) => parseNotification(body));

/**
 * Call once in a test file. `source` makes one of a kind, behind a gateway: `publish` writes to it as the store would, and
 * `received` is what the application has got. `fed` adds a pipeline whose `feed` names it.
 */
export function useFeeds(kinds: readonly string[] = SOURCES) {
  const brokers = useBrokers(kinds);
  const { servers } = brokers;
  const cliFixture = useCliFixtures();
  let [kinesis, sqs]: [KinesisServer?, Sqs?] = [];
  beforeAll(async () => {
    [kinesis, sqs] = await Promise.all([startKinesis(), startSqs()]);
    return () => Promise.all([kinesis.stop(), sqs.stop()]);
  });

  const ofBroker = (broker) => ({
    ...broker,
    settings: { ...broker.settings, feed: 'sink' },
    flags: ['--broker'],
    received: async () => (await broker.messages()).map(({ body }) => body),
    cut: broker.gateway.stop,
    mend: broker.gateway.listen,
  });
  const overHttp = (gateway) => ({
    gateway,
    cut: () => gateway.behave(() => ({ status: 503 })),
    mend: () => gateway.behave(),
  });

  const source = {
    nats: async (stream = {}) => ofBroker(await brokers.nats(undefined, stream)),
    async amqp(queue = {}) {
      const broker = ofBroker(await brokers.amqp(undefined, queue));
      return { ...broker, settings: { ...broker.settings, amqpManagementUrl: servers.rabbit.managementUrl } };
    },
    kafka: async () => ofBroker(await brokers.kafka()),
    async kinesis() {
      const [stream, gateway] = await Promise.all([kinesis.createStream(), gatewayTo(kinesis.endpoint)]);
      return {
        ...overHttp(gateway),
        stream,
        settings: { streamName: stream.name, streamEndpoint: gateway.url, feed: 'sink' },
        flags: ['--stream', stream.name],
        publish: (bodies: string[]) => stream.put(...bodies),
        received: async () => (await stream.records()).map(({ body }) => body),
      };
    },
    async sqs() {
      const [copy, own, gateway] = await Promise.all([sqs.createQueue(), sqs.createQueue(), gatewayTo(sqs.endpoint)]);
      const feedQueueUrl = gateway.url + new URL(copy.url).pathname;
      return {
        ...overHttp(gateway),
        settings: { queueUrl: own.url, feedQueueUrl },
        flags: ['--queue', feedQueueUrl],
        async publish(bodies: string[]) {
          for (const MessageBody of bodies)
            for (const { url } of [own, copy])
              await sqs.client.send(new SendMessageCommand({ QueueUrl: url, MessageBody }));
        },
        received: async () => (await own.drain()).map(({ Body }) => Body),
      };
    },
  };

  async function fed(from, options: CliFixtureOptions = {}) {
    const env = { QUEUE_URL: undefined, RECONCILER_SINK_RETRIES: '0', ...asEnv(from.settings), ...options.env };
    const world = await cliFixture({ ...options, env });
    const { db, bucket, put, launch } = world;
    /** Until all that the source has now is read. */
    async function caughtUp() {
      const [{ now }] = await db.query('SELECT now()::text');
      await waitFor(
        async () =>
          (await db.query('SELECT FROM reconciler.feed HAVING bool_and((read_until > $1) IS TRUE)', [now])).length,
      );
    }
    const problems = async () =>
      (await db.query('SELECT problems FROM reconciler.pipelines')).flatMap((each) => each.problems);
    return {
      ...world,
      source: from,
      caughtUp,
      problems,
      stalled: () => waitFor(async () => (await problems()).includes('feed_stalled')),
      /** Writes objects whose events are published. `put` alone loses them. */
      async deliver(...keys: string[]) {
        for (const key of keys) await put(key);
        await from.publish(keys.map((key) => originalOf(bucket, key)));
      },
      async startReader(more = {}) {
        const reader = launch(['record', ...from.flags, '--json'], more);
        await reader.waitForOutput(/"msg":"reading"/);
        return reader;
      },
      /** Each key as often as the application has got it. */
      arrived: async () =>
        eventsIn(await from.received())
          .map(({ key }) => key)
          .sort(),
      ledger: async () => (await db.query('SELECT key FROM reconciler.ledger ORDER BY key')).map(({ key }) => key),
    };
  }

  return { servers, source, fed, cliFixture };
}

/** Leaves `feed` unset, as a deployment with a standing reader may. */
export const PUSHED = { RECONCILER_FEED: undefined, RECONCILER_FEED_QUEUE_URL: undefined };
