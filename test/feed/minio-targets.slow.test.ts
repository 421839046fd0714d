import { NotificationConfig, QueueConfig } from 'minio';
import { describe, expect, onTestFinished, test } from 'vitest';
import { startDrill } from '../harness/drill.js';
import { knowable } from '../harness/records.js';
import { startMinio } from '../services/minio.js';
import { waitFor } from '../services/wait.js';
import { BROKERS } from '../transports/brokers.js';
import { asEnv, shout, useFeeds } from './feeds.js';

const { servers, source, cliFixture } = useFeeds();

/** MinIO's own target for the same place. */
const TARGETS = {
  nats: (at) => ({ address: new URL(at.natsUrl).host, subject: at.natsSubject, jetstream: 'on' }),
  amqp: (at) => ({
    url: at.amqpUrl,
    exchange: at.amqpExchange,
    exchangeType: 'direct',
    routingKey: 'events',
    durable: 'on',
  }),
  kafka: (at) => ({ brokers: at.kafkaBrokers, topic: at.kafkaTopic }),
};

/** A real MinIO that publishes to the broker, and drops what it cannot send before it answers the write. */
async function estate(kind: (typeof BROKERS)[number]) {
  const broker = await source[kind]();
  // Only the mock has no life after a stop, so there the way to it is cut.
  const { server, direct } = {
    nats: { server: servers.nats, direct: { natsUrl: servers.nats.url } },
    amqp: { server: servers.rabbit, direct: { amqpUrl: servers.rabbit.url } },
    kafka: { server: { stop: broker.gateway.stop, start: broker.gateway.listen }, direct: {} },
  }[kind];
  const settings = { ...broker.settings, ...direct };
  const target = asEnv({ enable: 'on', ...TARGETS[kind](settings) }, (name) => `MINIO_NOTIFY_${shout(kind)}_${name}_B`);
  const store = await startMinio({ env: { ...target, MINIO_API_SYNC_EVENTS: 'on' } });
  onTestFinished(() => store.stop());
  const env = { QUEUE_URL: undefined, ...asEnv(settings) };
  const world = await cliFixture({ store, env });
  const [rule, rules] = [new QueueConfig(`arn:minio:sqs::B:${kind}`), new NotificationConfig()];
  rule.addEvent('s3:ObjectCreated:*');
  rules.add(rule);
  await store.client.setBucketNotification(world.bucket, rules);
  return { ...world, broker, server };
}

describe.each(BROKERS)('%s', (kind) => {
  test('after an outage of the broker, exactly the lost events arrive, as MinIO would have sent them', async () => {
    const world = await estate(kind);
    const { broker, server, bucket, put, cli, launch, reconcile, db } = world;
    const feed = launch(['record', '--broker', '--json']);
    await feed.waitForOutput(/"msg":"reading"/);
    const kept = ['a', 'b', 'c', 'd', 'é +/ü?.txt'];
    for (const key of kept) await put(key);
    expect(await reconcile()).toMatchObject({ code: 0, checked: 5, gaps: 0 });
    const originals = await broker.messages();

    await server.stop();
    await Promise.all(['lost 1', 'lost 2'].map((key) => put(key)));
    await waitFor(async () => (await db.query('SELECT error FROM reconciler.feed'))[0].error);
    const status = await cli(['status']);
    expect(status).toMatchObject({
      code: 3,
      stdout: expect.stringMatching(/cannot be read: .*(connection|management API)/),
    });
    await server.start();
    await waitFor(async () => (await db.query('SELECT error FROM reconciler.feed'))[0].error === null);
    expect(await reconcile()).toMatchObject({ code: 0, gaps: 2, sent: 2 });
    expect(await reconcile(['--full'])).toMatchObject({ code: 0, checked: 7, gaps: 0, sent: 0 });
    const keys = (await broker.bodies()).map(({ Key }) => Key.slice(bucket.length + 1));
    expect(keys.sort()).toEqual([...kept, 'lost 1', 'lost 2'].sort());
    expect(await cli(['status'])).toMatchObject({ code: 0, stdout: expect.stringMatching(/^ {2}feed +\w/m) });

    expect(await cli(['backfill', '--force', '--yes'])).toMatchObject({ code: 0 });
    // Ours alone is persistent.
    const seen = ({ body, deliveryMode, ...rest }) => ({ ...rest, body: knowable(JSON.parse(body)) });
    const replays = (await broker.messages()).filter(({ body }) => body.includes('x-reconciler-replay'));
    expect(originals).toHaveLength(5);
    expect(replays.map(seen)).toEqual(expect.arrayContaining(originals.map(seen)));

    const doctor = await cli(['doctor']);
    expect(doctor).toMatchObject({ code: 0, stdout: expect.stringMatching(/broker +(NATS|AMQP|Kafka) /) });
    const drill = await startDrill(world);
    expect(await reconcile()).toMatchObject({ code: 0, sent: 1 });
    expect(await drill.outcome()).toMatchObject({ code: 0, passed: true });

    feed.signal('SIGTERM');
    const end = await feed.exited;
    expect([end.code, JSON.parse(end.stdout).skipped]).toEqual([0, 0]);
    const stored = await db.query(`SELECT table_to_xml(oid, true, false, '')::text FROM pg_class
      WHERE relnamespace = 'reconciler'::regnamespace AND relkind = 'r'`);
    expect(JSON.stringify([stored, end, status, doctor])).not.toContain('SECRET');
  });
});
