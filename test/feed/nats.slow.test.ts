import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { connect, nkeyAuthenticator, nkeys } from '@nats-io/transport-node';
import { describe, expect, onTestFinished, test } from 'vitest';
import { numbered } from '../harness/copied-objects.js';
import { uniqueName } from '../services/aws.js';
import { startMinio } from '../services/minio.js';
import { startNats } from '../services/nats.js';
import { temporaryDirectory } from '../services/process.js';
import { eventsIn, originalOf, PUSHED, useFeeds } from './feeds.js';

const { servers, source, fed, cliFixture } = useFeeds(['nats']);

async function ownServer(config: string, jetstream = '') {
  const server = await startNats(config, {}, jetstream);
  onTestFinished(() => server.stop());
  return server;
}

async function streamOn(server, settings = {}) {
  const stream = await server.createStream();
  const received = async () => (await stream.messages()).map(({ body }) => body);
  return {
    ...stream,
    received,
    flags: ['--broker'],
    settings: { natsUrl: server.url, natsSubject: stream.subject, ...settings },
  };
}

function configOf(pipelines: object[]) {
  const file = join(temporaryDirectory(), 'config.json');
  writeFileSync(file, JSON.stringify({ pipelines }));
  const perPipeline = ['S3_BUCKET', 'QUEUE_URL', 'S3_ENDPOINT'].map((name) => [name, undefined]);
  return { ...Object.fromEntries(perPipeline), RECONCILER_CONFIG: file };
}

test('the reader follows its subject to another stream', async () => {
  const world = await fed(await source.nats(), { env: PUSHED });
  const { name, subject } = world.source;
  await world.startReader();
  await servers.nats.api(`STREAM.UPDATE.${name}`, { name, subjects: [`${name}-other`] });
  const next = await servers.nats.createStream({ subjects: [subject] });
  await world.deliver('key');
  await world.caughtUp();
  expect(await world.reconcile()).toMatchObject({ code: 0, gaps: 0 });
  expect(await next.messages()).toHaveLength(1);
});

test('two accounts with one URL and subject are each read', async () => {
  const seeds = [nkeys.createUser(), nkeys.createUser()];
  const logins = seeds.map((pair) => ({ authenticator: nkeyAuthenticator(pair.getSeed()) }));
  const accounts = seeds.map((pair, n) => `A${n} { jetstream: enabled, users: [{ nkey: ${pair.getPublicKey()} }] }`);
  const server = await ownServer(`accounts { ${accounts.join(', ')} }`);
  const { store, launch, cli, db } = await cliFixture({ register: false });
  const buckets = [await store.createBucket(), await store.createBucket()];
  const place = { endpoint: store.endpoint, natsUrl: server.url, natsSubject: 'events' };
  const env = configOf(
    buckets.map((bucket, n) => ({ ...place, bucket, natsCredentials: Buffer.from(seeds[n].getSeed()).toString() })),
  );
  await cli(['migrate'], env);
  for (const [n, bucket] of buckets.entries()) {
    const connection = await connect({ servers: server.url, ...logins[n] });
    await connection.request('$JS.API.STREAM.CREATE.events', JSON.stringify({ name: 'events', subjects: ['events'] }));
    await store.client.putObject(bucket, 'key', 'x');
    await connection.request('events', originalOf(bucket, 'key'));
    await connection.close();
  }
  launch(['record', '--broker'], env);
  await expect.poll(() => db.query('SELECT FROM reconciler.feed WHERE read_until IS NOT NULL')).toHaveLength(2);
  expect(JSON.parse((await cli(['reconcile', '--json'], env)).stdout).pipelines).toMatchObject(
    Array(2).fill({ checked: 1, gaps: 0 }),
  );
});

test("a server's limit on a pull is kept to", async () => {
  const server = await ownServer('', 'limits { max_request_batch: 7 }');
  const world = await fed(await streamOn(server));
  await world.source.publish(numbered(50, 'k').map((key) => originalOf(world.bucket, key)));
  await world.startReader();
  await expect.poll(world.ledger, { timeout: 30_000 }).toHaveLength(50);
});

test.each(['$JS.hub.API', '$JS.typo.API'])('JetStream is asked under the prefix %s', async (natsApiPrefix) => {
  const server = await ownServer('', 'domain: hub');
  const world = await fed(await streamOn(server, { natsApiPrefix, feed: 'sink' }));
  await world.deliver('delivered');
  await world.put('lost');
  const wrong = { code: 1, error: expect.stringContaining('check natsApiPrefix') };
  expect(await world.reconcile()).toMatchObject(natsApiPrefix.includes('hub') ? { code: 0, gaps: 1, sent: 1 } : wrong);
});

test('a consumer that the server deletes when it is idle is kept active, and is made again between turns', async () => {
  const world = await fed(await source.nats());
  const { name } = world.source;
  const consumers = async () => (await servers.nats.api(`CONSUMER.LIST.${name}`)).consumers;
  const reader = await world.startReader();
  // A newer server gives its consumers the stream's threshold.
  const [{ config, created }] = await consumers();
  const update = { stream_name: name, config: { ...config, inactive_threshold: 4e9 } };
  await servers.nats.api(`CONSUMER.DURABLE.CREATE.${name}.${config.durable_name}`, update);
  await expect.poll(async () => (await consumers())[0].num_waiting, { timeout: 30_000 }).toBe(1);
  expect(await consumers()).toMatchObject([{ created }]);

  await reader.stop();
  await world.deliver('key');
  await expect.poll(consumers).toEqual([]);
  expect(await world.reconcile()).toMatchObject({ code: 0, checked: 1, gaps: 0 });
});

test.each([
  [{ retention: 'workqueue' }, /is a work queue, so a second reader would take the application's messages/, 2],
  [{ max_consumers: 1 }, /allows one consumer/, 2],
  [{ retention: 'interest' }, /interest retention and no consumer/, 1],
])('a stream with %j is refused, and runs are left alone', async (stream, cause, code) => {
  const {
    source: { name },
    cli,
    db,
  } = await fed(await source.nats(stream), { env: PUSHED });
  expect(await cli(['record', '--broker'])).toMatchObject({ code, stderr: expect.stringMatching(cause) });
  expect(await cli(['doctor'], { RECONCILER_FEED: 'sink' })).toMatchObject({
    code: 3,
    stdout: expect.stringMatching(cause),
  });
  expect(await db.query('SELECT FROM reconciler.feed')).toEqual([]);
  expect((await servers.nats.api(`STREAM.INFO.${name}`)).state.consumer_count).toBe(0);
});

test('so is core NATS', async () => {
  const { cli } = await fed(await source.nats(), { env: { RECONCILER_NATS_JETSTREAM: 'false' } });
  expect(await cli(['record', '--broker'])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('core NATS keeps nothing'),
  });
});

test.each(['one for all', 'one for each'])(
  "turns take up a pattern's new buckets, with %s of subjects",
  async (kind) => {
    const stem = uniqueName('tenant');
    const subjectOf = (bucket: string) => `${stem}.${kind === 'one for all' ? 'all' : bucket}`;
    const stream = await source.nats({ subjects: [`${stem}.>`] });
    const env = { S3_BUCKET: `${stem}-*`, RECONCILER_NATS_SUBJECT: subjectOf('{bucket}') };
    const { store, cli, db, launch, caughtUp } = await fed(stream, { env, fed: false });
    async function addBucket(name: string) {
      await store.createBucket(`${stem}-${name}`);
      await store.client.putObject(`${stem}-${name}`, name, 'x');
      await stream.publish([originalOf(`${stem}-${name}`, name)], subjectOf(`${stem}-${name}`));
    }
    await addBucket('a');
    await addBucket('b');
    await cli(['reconcile']);
    await addBucket('c');
    // One member's turn reads for the others too.
    await cli(['reconcile', '--pipeline', `${stem}-a`]);
    await cli(['reconcile']);

    launch(['record', '--broker']);
    await addBucket('d');
    await expect.poll(() => db.query('SELECT FROM reconciler.feed WHERE reader IS NOT NULL')).toHaveLength(4);
    await caughtUp();
    await cli(['reconcile']);
    expect(await db.query('SELECT FROM reconciler.pipelines WHERE watermark IS NOT NULL')).toHaveLength(4);
    expect(await db.query('SELECT key FROM reconciler.gaps')).toEqual([]);
  },
);

test('a turn of one pipeline leaves the events of another on the same subject in the ledger', async () => {
  const stream = await source.nats();
  const { store, cli } = await cliFixture({ register: false });
  const buckets = [await store.createBucket(), await store.createBucket()];
  const env = configOf(buckets.map((bucket) => ({ ...stream.settings, endpoint: store.endpoint, bucket })));
  await cli(['migrate'], env);
  for (const bucket of buckets) await store.client.putObject(bucket, 'key', 'x');
  await stream.publish(buckets.map((bucket) => originalOf(bucket, 'key')));
  for (const bucket of buckets) expect(await cli(['reconcile', '--pipeline', bucket], env)).toMatchObject({ code: 0 });
  expect(await stream.received()).toHaveLength(2);
});

test('a job that is given another feed retires the one that it read', async () => {
  const { reconcile, cli, put } = await fed(await source.nats());
  expect(await reconcile()).toMatchObject({ code: 0 });
  expect(await cli(['retire-feed'])).toMatchObject({ code: 1, stderr: expect.stringContaining('change feed') });
  await put('lost');
  expect(await reconcile([], PUSHED)).toMatchObject({ code: 0, sent: 1 });
  expect(await cli(['status'])).toMatchObject({ code: 0, stdout: expect.not.stringMatching(/^ {2}feed/m) });
});

test("two stores that publish one bucket's name to one subject are refused, and nothing false is sent", async () => {
  const [stream, second] = [await source.nats(), await startMinio()];
  onTestFinished(() => second.stop());
  const { store, bucket, launch, cli } = await cliFixture({
    register: false,
    env: { RECONCILER_EVENTS: 'created,removed' },
  });
  await second.createBucket(bucket);
  const env = configOf(
    [store, second].map(({ endpoint }, n) => ({ ...stream.settings, name: `site${n}`, endpoint, bucket })),
  );
  await cli(['migrate'], env);
  await second.client.putObject(bucket, 'key', 'x');
  await stream.publish([originalOf(bucket, 'key')]);
  const reader = launch(['record', '--broker'], env);
  await reader.waitForOutput(/"reading"|^error/m);
  for (let turn = 0; turn < 3; turn++) await cli(['reconcile'], env);

  expect(eventsIn(await stream.received()).map(({ kind }) => kind)).toEqual(['created']);
  const refusal = expect.stringContaining('site0 and site1 are of two stores');
  expect(await reader.exited).toMatchObject({ code: 2, stderr: refusal });
  expect(await cli(['status'], env)).toMatchObject({ code: 3, stdout: refusal });
});

describe("another installation's store that does so", () => {
  const REMOVALS = { RECONCILER_EVENTS: 'created,removed' };
  const from = (id: string) => ({ responseElements: { 'x-minio-deployment-id': id } });
  const publish = (world, id: string, key = id) =>
    world.source.publish([originalOf(world.bucket, key, undefined, from(id))]);
  async function turns(world, env = {}) {
    for (let turn = 0; turn < 3; turn++) await world.reconcile([], { ...REMOVALS, ...env });
  }
  const isHeld = (why: string) => ({ code: 3, stdout: expect.stringContaining(why) });

  test.each([
    ['removals count', REMOVALS, {}],
    ['removals count only later', {}, {}],
    ['the pipeline was renamed in between', REMOVALS, { RECONCILER_NAME: 'renamed' }],
  ])('is noticed by its events, and its objects are not announced as removed, when %s', async (_, env, later) => {
    const world = await fed(await source.nats(), { env });
    await world.put('ours');
    await publish(world, 'ours');
    await world.reconcile();
    await publish(world, 'theirs');
    await world.reconcile([], later);
    await turns(world, later);
    expect(await world.arrived()).toEqual(['ours', 'theirs']);
    expect(await world.cli(['status'], later)).toMatchObject(isHeld('a second MinIO deployment'));
  });

  test('is noticed while our own is quiet, and an operator decides once', async () => {
    const world = await fed(await source.nats(), { env: REMOVALS });
    await publish(world, 'theirs');
    await turns(world);
    expect(await world.arrived()).toEqual(['theirs']);
    expect(await world.cli(['status'])).toMatchObject(isHeld('no event of its feed matches an object'));

    await world.cli(['resume']);
    await publish(world, 'theirs', 'next');
    await turns(world);
    expect(await world.arrived()).toEqual(['next', 'next', 'theirs', 'theirs']);
  });

  test('is not suspected because of a key that came and went between two runs', async () => {
    const world = await fed(await source.nats(), { env: REMOVALS });
    await world.put('stays');
    for (const key of ['stays', 'went']) await publish(world, 'ours', key);
    await turns(world);
    expect(await world.arrived()).toEqual(['stays', 'went', 'went']);
  });
});

test('a command that has only one of the pipelines of a subject costs the other no duplicates', async () => {
  const { store, bucket, source: stream, cli, arrived } = await fed(await source.nats());
  const other = await store.createBucket();
  const both = configOf([bucket, other].map((each) => ({ endpoint: store.endpoint, bucket: each })));
  await cli(['reconcile'], both);
  await store.client.putObject(other, 'key', 'x');
  await stream.publish([originalOf(other, 'key')]);
  expect(await cli(['backfill', '--yes'])).toMatchObject({ code: 0 });
  expect(await cli(['reconcile'], both)).toMatchObject({ code: 0 });
  expect(await arrived()).toEqual(['key']);
});

test('a reader records nothing while the job has confirm: consumer, and leaves it unread', async () => {
  const world = await fed(await source.nats(), { env: PUSHED });
  await world.reconcile([], { RECONCILER_CONFIRM: 'consumer' });
  const reader = await world.startReader();
  await world.deliver('key');
  await reader.waitForOutput(/the job has confirm: consumer/);
  expect(await world.ledger()).toEqual([]);
  await world.reconcile(['--time-limit', '8s']);
  await expect.poll(world.ledger).toEqual(['key']);
});

test('a dry run before the first turn says what to do', async () => {
  const { cli } = await fed(await source.nats());
  expect((await cli(['reconcile', '--dry-run'])).stderr).toContain('--set mode=observe');
});

describe('on a stream that keeps messages for as long as a consumer wants them', () => {
  async function withApplication() {
    const world = await fed(await source.nats({ retention: 'interest' }));
    const { name } = world.source;
    const config = { durable_name: 'app', ack_policy: 'explicit', deliver_policy: 'new' };
    const addApplication = () => servers.nats.api(`CONSUMER.DURABLE.CREATE.${name}.app`, { stream_name: name, config });
    const consumers = async () => (await servers.nats.api(`CONSUMER.LIST.${name}`)).consumers;
    await addApplication();
    await world.reconcile();
    return { ...world, name, addApplication, consumers };
  }

  test('an event that was kept for our consumer alone is sent again', async () => {
    const { name, deliver, addApplication, reconcile, consumers } = await withApplication();
    await servers.nats.api(`CONSUMER.DELETE.${name}.app`);
    await deliver('missed');
    await addApplication();
    await deliver('got');
    expect(await reconcile()).toMatchObject({ code: 0, gaps: 1, sent: 1 });
    expect(await consumers()).toContainEqual(expect.objectContaining({ name: 'app', num_pending: 2 }));
  });

  test('a renamed pipeline keeps its consumer, and one that is abandoned goes by itself', async () => {
    const { reconcile, consumers } = await withApplication();
    await reconcile([], { RECONCILER_NAME: 'renamed' });
    const ours = (await consumers()).filter(({ name }) => name !== 'app');
    expect(ours.map(({ config }) => config.inactive_threshold)).toEqual([3600e9]);
  });
});
