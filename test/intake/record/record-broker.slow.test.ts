import { NotificationConfig, QueueConfig } from 'minio';
import { describe, expect, onTestFinished, test } from 'vitest';
import { recordBrokers } from '../../../lib/intake/record/record-broker.js';
import { startDrill } from '../../harness/drill.js';
import { knowable } from '../../harness/records.js';
import { useRigs } from '../../harness/rig.js';
import { useScenes } from '../../harness/scene.js';
import { uniqueName } from '../../services/aws.js';
import { sharedMinio, startMinio } from '../../services/minio.js';
import { waitFor } from '../../services/wait.js';
import { BROKERS, useBrokers } from '../../sinks/brokers.js';
import { message, sinkWith } from '../../sinks/destinations.js';
import { notification } from '../../sinks/notification.js';
import { ledgerKeys, startFeed } from './feeding.js';

const brokers = useBrokers();
const { servers } = brokers;
const [scene, rig] = [useScenes(), useRigs()];

const shout = (name: string) => name.replace(/[A-Z]/g, '_$&').toUpperCase();
const asEnv = (settings, nameOf: (name: string) => string) =>
  Object.fromEntries(Object.entries(settings).map(([name, value]) => [nameOf(shout(name)), value]));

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
  const broker = await brokers[kind]();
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
  const env = { QUEUE_URL: undefined, ...asEnv(settings, (name) => `RECONCILER_${name}`) };
  const world = await scene({ store, env });
  const [rule, rules] = [new QueueConfig(`arn:minio:sqs::B:${kind}`), new NotificationConfig()];
  rule.addEvent('s3:ObjectCreated:*');
  rules.add(rule);
  await store.client.setBucketNotification(world.bucket, rules);
  return { ...world, broker, server };
}

/** A pipeline whose events the test publishes itself. */
async function fed(settings) {
  const store = sharedMinio();
  const bucket = await store.createBucket();
  const made = await rig({ ...store, bucket }, { webhookUrl: undefined, ...settings });
  const sink = await sinkWith(settings);
  const publish = (...keys: string[]) =>
    Promise.all(keys.map((key) => sink.send(message(key, key, notification(key, bucket)))));
  const refusal = async (more = {}) => recordBrokers(made.db, await made.config(more), new AbortController().signal);
  return { ...made, sink, publish, refusal };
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
      stdout: expect.stringMatching(/"record --broker" cannot read .*connection/),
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

  test('skips what is no event, resumes after a stop, and leaves the application its messages', async () => {
    const { settings, messages } = await brokers[kind]();
    const made = await fed(settings);
    await made.publish('old');
    const first = await startFeed(made);
    await made.publish('new');
    await made.sink.send({ ...message('junk'), body: 'junk' });
    await made.sink.send(message('other', 'other', notification('key', 'other-bucket')));
    await first.caughtUp();
    // An exchange keeps nothing for a queue that is made later.
    expect(await first.stop()).toEqual({ recorded: kind === 'amqp' ? 1 : 2, skipped: 2 });

    await made.publish(...Array.from({ length: 1200 }, (_, index) => `meanwhile ${index}`));
    expect(await (await startFeed(made)).stop()).toEqual({ recorded: 1200, skipped: 0 });
    if (kind !== 'nats') expect(await messages()).toHaveLength(1204);
  });

  test('acknowledges nothing that is not committed', async () => {
    const made = await fed((await brokers[kind]()).settings);
    const feed = await startFeed(made);
    const constraint = `no_${made.pipelineId}`;
    await made.database.query(
      `ALTER TABLE reconciler.ledger ADD CONSTRAINT ${constraint} CHECK (pipeline_id <> ${made.pipelineId})`,
    );
    await made.publish('key');
    await waitFor(async () => (await made.health()).problems.includes('feed_stalled'));
    await made.database.query(`ALTER TABLE reconciler.ledger DROP CONSTRAINT ${constraint}`);
    await feed.caughtUp();
    expect(await ledgerKeys(made)).toEqual(['key']);
    expect((await made.health()).problems).not.toContain('feed_stalled');
  });
});

describe('refuses to read, and leaves runs alone,', () => {
  async function expectRefusal(settings, cause: RegExp, exitCode = 2) {
    const { refusal, health } = await fed(settings);
    await expect(refusal()).rejects.toMatchObject({ exitCode, message: expect.stringMatching(cause) });
    expect(await health()).toMatchObject({ feed_lag: null, problems: ['never_run'] });
  }

  test.each([
    [{ retention: 'workqueue' }, /is a work queue, so a second reader would take the application's messages/, 2],
    [{ max_consumers: 1 }, /allows one consumer/, 2],
    [{ retention: 'interest' }, /interest retention and no consumer/, 1],
  ])('a stream with %j', async (stream, cause, exitCode) => {
    const { name, settings } = await brokers.nats(undefined, stream);
    await expectRefusal(settings, cause, exitCode);
    expect((await servers.nats.api(`STREAM.INFO.${name}`)).state.consumer_count).toBe(0);
  });

  test('core NATS', () =>
    expectRefusal({ natsUrl: servers.nats.url, natsSubject: 'a', natsJetstream: 'false' }, /core NATS keeps nothing/));

  test('an exchange that chooses among its queues', async () =>
    expectRefusal((await brokers.amqp(undefined, { type: 'x-random' })).settings, /is of type x-random/));

  test('an exchange with an alternate one', async () => {
    const options = { alternateExchange: 'rest', autoDelete: true };
    await servers.rabbit.withChannel((channel) => channel.assertExchange('first', 'topic', options));
    await expectRefusal({ amqpUrl: servers.rabbit.url, amqpExchange: 'first' }, /has an alternate exchange/);
  });

  test('what does not exist', async () => {
    await expectRefusal({ amqpUrl: servers.rabbit.url, amqpExchange: 'typo' }, /the exchange does not exist/, 1);
    await expectRefusal({ ...(await brokers.kafka()).settings, kafkaTopic: 'typo' }, /the topic does not exist/, 1);
  });
});

test('binds again to an exchange that MinIO has declared anew', async () => {
  const { name, settings } = await brokers.amqp(undefined, { type: 'fanout', durable: false });
  const made = await fed(settings);
  const feed = await startFeed(made);
  await servers.rabbit.withChannel((channel) => channel.deleteExchange(name));
  await waitFor(async () => (await made.health()).problems.includes('feed_stalled'));
  await servers.rabbit.withChannel((channel) => channel.assertExchange(name, 'fanout', { durable: false }));
  await feed.caughtUp();
  await made.publish('key');
  await feed.caughtUp();
  expect(await ledgerKeys(made)).toEqual(['key']);
});

test('a run waits for a feed that lags, which shows in health, and repeats none of its events', async () => {
  const { launch, put, reconcile, db, broker } = await estate('nats');
  const feed = launch(['record', '--broker']);
  await feed.waitForOutput(/"msg":"reading"/);
  expect(await reconcile()).toMatchObject({ code: 0 });
  feed.signal('SIGSTOP');
  for (const key of ['a', 'b', 'c']) await put(key);
  const run = reconcile();
  await waitFor(async () => (await db.query("SELECT FROM reconciler.pipelines WHERE feed_lag > '4s'")).length);
  expect(await db.query('SELECT FROM reconciler.ledger')).toEqual([]);
  feed.signal('SIGCONT');
  expect(await run).toMatchObject({ code: 0, gaps: 0, sent: 0 });
  expect(await reconcile(['--full'])).toMatchObject({ code: 0, checked: 3, gaps: 0 });
  expect(await broker.messages()).toHaveLength(3);
});

test('a feed that is given up holds up no run, once it is retired', async () => {
  const { cli, launch, put, reconcile, db } = await estate('nats');
  const feed = launch(['record', '--broker']);
  await feed.waitForOutput(/"msg":"reading"/);
  expect(await cli(['retire-feed'])).toMatchObject({ code: 1, stderr: expect.stringContaining('still reads') });
  feed.signal('SIGTERM');
  await feed.exited;
  await db.query(`UPDATE reconciler.feed SET seen_at = seen_at - interval '1 minute'`);
  await put('key');
  expect(await reconcile()).toMatchObject({ code: 1, gaps: 0 });
  expect((await cli(['status'])).stdout).toContain('retire-feed');
  expect(await cli(['retire-feed'])).toMatchObject({ code: 0, stdout: expect.stringContaining('Delete the consumer') });
  expect(await reconcile()).toMatchObject({ code: 0, gaps: 1 });
});

test.each(['one for all', 'one for each'])(
  'takes up the new buckets of a pattern, with %s of subjects',
  async (kind) => {
    const stem = uniqueName('tenant');
    const names = [`${stem}-a`, `${stem}-b`];
    const subjectOf = (bucket: string) => `${stem}.${kind === 'one for all' ? 'all' : bucket}`;
    await brokers.nats(undefined, { subjects: [`${stem}.>`] });
    const env = {
      QUEUE_URL: undefined,
      S3_BUCKET: `${stem}-*`,
      RECONCILER_NATS_URL: servers.nats.url,
      RECONCILER_NATS_SUBJECT: subjectOf('{bucket}'),
    };
    const { store, launch, db, cli } = await scene({ env, register: false });
    const feed = launch(['record', '--broker']);
    for (const name of names) {
      await store.createBucket(name);
      const sink = await sinkWith({ natsUrl: servers.nats.url, natsSubject: subjectOf(name) });
      await sink.send(message(name, 'key', notification('key', name)));
      await waitFor(
        async () => (await db.query('SELECT FROM reconciler.deliveries WHERE pipeline = $1', [name])).length,
      );
    }
    await waitFor(
      async () => (await db.query('SELECT FROM reconciler.feed WHERE read_until IS NOT NULL')).length === 2,
    );
    // These buckets have no rule, since the test publishes in the store's place.
    await cli(['reconcile']);
    for (const name of names) await cli(['resume', '--pipeline', name]);
    expect(await cli(['reconcile'])).toMatchObject({ code: 0 });
    expect(await cli(['status'])).toMatchObject({ code: 0 });
    feed.signal('SIGTERM');
    expect(await feed.exited).toMatchObject({ code: 0, stdout: expect.stringContaining('recorded 2 events') });
  },
);
