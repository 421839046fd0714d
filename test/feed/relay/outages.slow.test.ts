import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../../harness/cli-fixture.js';
import { keyIn } from '../../harness/faulty-fixture.js';
import { scrape } from '../../harness/metrics.js';
import { minioRecord } from '../../harness/records.js';
import { uniqueName } from '../../services/aws.js';
import { startGateway } from '../../services/gateway.js';
import { freePort, temporaryDirectory } from '../../services/process.js';
import { originalOf } from '../feeds.js';

const cliFixture = useCliFixtures();

const post = async (relay, record) =>
  (await fetch(`${relay.url}/events`, { method: 'POST', body: JSON.stringify({ Records: [record] }) })).status;
const recorded = (db) => db.query('SELECT pipeline, key FROM reconciler.deliveries ORDER BY pipeline, key');

/** `all` takes every key, and `some` those under `some/`. Each has a webhook. */
async function twoPipelines(some = {}, all = {}) {
  const [healthy, dead] = await Promise.all([startGateway(), startGateway()]);
  onTestFinished(() => Promise.all([healthy.stop(), dead.stop()]));
  const fixture = await cliFixture({
    register: false,
    env: { QUEUE_URL: undefined, RECONCILER_SINK_RETRIES: '0', RECONCILER_LEASE: '2s' },
  });
  const file = join(temporaryDirectory(), 'config.yaml');
  const pipelines = [
    { name: 'all', bucket: fixture.bucket, suffix: '.txt', webhookUrl: healthy.url, ...all },
    { name: 'some', bucket: fixture.bucket, prefix: 'some/', webhookUrl: dead.url, ...some },
  ];
  const configure = (...entries) => writeFileSync(file, JSON.stringify({ pipelines: entries }));
  configure(...pipelines);
  Object.assign(fixture.env, { S3_BUCKET: undefined, RECONCILER_CONFIG: file });
  const keysAt = (sink) => sink.requests.map(({ body }) => keyIn(body));
  return { ...fixture, healthy, dead, keysAt, pipelines, configure, relay: await fixture.startRelay() };
}

test.each([{ status: 503 }, 'hang'] as const)(
  "an event of two pipelines reaches the healthy sink once when the other's answers %j, and is repaired later",
  async (fault) => {
    const { relay, healthy, dead, keysAt, bucket, put, db, cli } = await twoPipelines({ sinkTimeout: '1h' });
    dead.behave(() => fault);
    const keys = ['some/a.txt', 'some/b.txt'];
    for (const key of keys) await put(key);
    for (const key of keys) expect(await post(relay, JSON.parse(originalOf(bucket, key)).Records[0])).toBe(200);
    expect(keysAt(healthy)).toEqual(keys);
    expect(await recorded(db)).toEqual(keys.map((key) => ({ pipeline: 'all', key })));

    await relay.kill();
    dead.behave();
    dead.requests.length = 0;
    expect(await cli(['reconcile', '--pipeline', 'some'])).toMatchObject({ code: 0 });
    expect(keysAt(dead).sort()).toEqual(keys);
  },
);

const TAGGING = { eventName: 's3:ObjectCreated:PutTagging' };
const REMOVAL = { eventName: 's3:ObjectRemoved:Delete' };
const unsent = async (db) =>
  (await db.query('SELECT sum(unsent_events)::integer AS events FROM reconciler.pipelines'))[0].events;
const now = () => ({ eventTime: new Date().toISOString() });
/** What the sink gets from now on. */
function mend(sink) {
  sink.requests.length = 0;
  sink.behave();
  return () =>
    sink.requests
      .map(({ body }) => JSON.parse(body).Records[0])
      .map(({ eventName, s3 }) => `${eventName.split(':')[2]} ${s3.object.eTag}`);
}

test('a run sends the stored events that no listing shows, in order, and whatever the brakes say', async () => {
  const { relay, dead, bucket, cli, db } = await twoPipelines();
  dead.behave(() => ({ status: 503 }));
  for (const fields of [
    { object: { eTag: 'first' } },
    { object: { eTag: 'second' } },
    { ...TAGGING, object: { eTag: 'second' } },
  ])
    expect(await post(relay, minioRecord(bucket, 'some/a.txt', fields))).toBe(200);
  await relay.kill();
  await cli(['pause', '--pipeline', 'some']);
  expect(await cli(['reconcile', '--pipeline', 'some'])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('3 events that the relay has stored'),
  });
  await db.query(`UPDATE reconciler.outbox SET queued_at = queued_at - interval '1 hour'`);
  expect(await cli(['status', '--pipeline', 'some'])).toMatchObject({
    code: 3,
    stdout: expect.stringContaining('has stored 3 events'),
  });

  const arrived = mend(dead);
  expect(await cli(['reconcile', '--pipeline', 'some'])).toMatchObject({ code: 0 });
  expect(arrived()).toEqual(['Put first', 'Put second', 'PutTagging second']);
  expect(await unsent(db)).toBe(0);
});

test('so does the relay itself, once the sink is back', async () => {
  const { relay, dead, bucket, db } = await twoPipelines();
  dead.behave(() => ({ status: 503 }));
  expect(await post(relay, minioRecord(bucket, 'some/a.txt', { object: { eTag: 'overwritten' } }))).toBe(200);
  const arrived = mend(dead);
  await expect.poll(() => recorded(db), { timeout: 30_000 }).toHaveLength(2);
  expect(arrived()).toContain('Put overwritten');
});

test.each([
  ['was forwarded', 'sink', ['Put new']],
  ['was forwarded, and is not on record', 'consumer', ['Put new']],
  ['is stored behind it', 'sink', ['Delete ', 'Put new']],
  ['never came', 'sink', ['Delete ']],
])('a stored removal does not follow a newer creation that %s', async (fate, confirm, expected) => {
  const { relay, dead, bucket, put, cli, db } = await twoPipelines({ confirm, mode: 'observe' });
  dead.behave(() => ({ status: 503 }));
  expect(await post(relay, minioRecord(bucket, 'some/a.txt', { ...REMOVAL, ...now(), object: { eTag: '' } }))).toBe(
    200,
  );
  const etag = fate === 'never came' ? undefined : (await put('some/a.txt')).etag;
  const create = () => post(relay, minioRecord(bucket, 'some/a.txt', { ...now(), object: { eTag: etag } }));
  if (fate === 'is stored behind it') await create();
  const arrived = mend(dead);
  if (fate.startsWith('was forwarded')) await create();
  await cli(['reconcile', '--pipeline', 'some']);
  expect(arrived()).toEqual(expected.map((event) => event.replace('new', etag)));
  expect(await unsent(db)).toBe(0);
});

test('one that a creation overtakes on its way is put right', async () => {
  const { relay, dead, bucket, put, cli } = await twoPipelines();
  dead.behave(() => ({ status: 503 }));
  await post(relay, minioRecord(bucket, 'some/a.txt', { ...REMOVAL, ...now(), object: { eTag: '' } }));
  const arrived = mend(dead);
  dead.behave(async () => {
    dead.behave();
    await put('some/a.txt');
    await post(relay, JSON.parse(originalOf(bucket, 'some/a.txt')).Records[0]);
    return { status: 503 };
  });
  await cli(['reconcile', '--pipeline', 'some'], { RECONCILER_SINK_RETRIES: '1' });
  expect(arrived().map((event) => event.split(' ')[0])).toEqual(['Delete', 'Put', 'Delete', 'Put']);
});

test('a stored creation does not follow the newer removal of its key', async () => {
  const { relay, dead, bucket, cli, db } = await twoPipelines();
  const remove = () =>
    post(relay, minioRecord(bucket, 'some/a.txt', { ...REMOVAL, ...now(), object: { eTag: '', sequencer: '' } }));
  dead.behave(() => ({ status: 503 }));
  await remove();
  await post(relay, minioRecord(bucket, 'some/a.txt', now()));
  const arrived = mend(dead);
  await remove();
  await cli(['reconcile', '--pipeline', 'some']);
  expect(arrived().at(-1)).toBe('Delete ');
  expect(await unsent(db)).toBe(0);
});

test("the stored removals of a pattern's bucket are sent after the bucket is deleted", async () => {
  const stem = uniqueName('tenant');
  const patternOf = (name: string) => ({ name: `${name}-{bucket}`, bucket: `${stem}-*` });
  const { relay, dead, store, cli, db } = await twoPipelines(patternOf('some'), patternOf('all'));
  for (const tenant of ['a', 'b']) await store.createBucket(`${stem}-${tenant}`);
  await cli(['reconcile']);
  dead.behave(() => ({ status: 503 }));
  await post(relay, minioRecord(`${stem}-a`, 'some/a.txt', { ...REMOVAL, ...now(), object: { eTag: '' } }));
  await store.client.removeBucket(`${stem}-a`);
  expect(await cli(['reconcile'])).toMatchObject({ code: 1, stderr: expect.stringContaining('the relay has stored') });
  await db.query(`UPDATE reconciler.outbox SET queued_at = queued_at - interval '1 hour'`);
  expect(await cli(['status'])).toMatchObject({ code: 3, stdout: expect.stringContaining('has stored 1 event') });

  const arrived = mend(dead);
  await cli(['reconcile']);
  expect(arrived()).toEqual(['Delete ']);
});

test.each(['renamed', 'dropped'])(
  'a pipeline that is %s can be forgotten, and its stored events are not lost',
  async (fate) => {
    const { relay, dead, bucket, cli, db, pipelines, configure } = await twoPipelines();
    await cli(['reconcile']);
    dead.behave(() => ({ status: 503 }));
    await post(relay, minioRecord(bucket, 'some/a.txt', { object: { eTag: 'stored' } }));
    await relay.stop();
    configure(pipelines[0], ...(fate === 'renamed' ? [{ ...pipelines[1], name: 'new' }] : []));
    const arrived = mend(dead);
    await cli(['reconcile']);
    expect(await cli(['prune', '--forget', '--reason', 'gone', '--pipeline', 'some'])).toMatchObject({ code: 0 });
    const quarantined = await db.query('SELECT FROM reconciler.quarantined_message');
    expect([arrived(), quarantined.length]).toEqual(fate === 'renamed' ? [['Put stored'], 0] : [[], 1]);
  },
);

test('an event is stored while its sink is slow, and stays with MinIO when it cannot be stored', async () => {
  const { relay, dead, bucket, db } = await twoPipelines();
  const event = minioRecord(bucket, 'some/a.txt');
  const answer = new AbortController();
  dead.behave(() => once(answer.signal, 'abort').then(() => ({})));
  expect(await post(relay, event)).toBe(200);
  expect(await unsent(db)).toBe(1);
  answer.abort();
  await expect.poll(() => unsent(db)).toBe(0);

  const blocker = new pg.Client(db.directUrl);
  await blocker.connect();
  onTestFinished(() => blocker.end());
  await blocker.query('BEGIN; LOCK reconciler.pipeline, reconciler.quarantined_message');
  dead.behave(() => ({ status: 503 }));
  expect(await post(relay, event)).toBe(503);
  // Nor is one that the sink keeps refusing given up, if it cannot be quarantined.
  dead.behave(() => ({ status: 400 }));
  for (let attempt = 0; attempt < 11; attempt++)
    expect(await post(relay, minioRecord(bucket, 'some/only.bin'))).toBe(503);
});

test('a stored event that the sink keeps refusing goes to quarantine', async () => {
  const { relay, dead, bucket, db } = await twoPipelines({ maxAttempts: 2 });
  dead.behave(() => ({ status: 400 }));
  expect(await post(relay, minioRecord(bucket, 'some/a.txt'))).toBe(200);
  await expect
    .poll(() => db.query('SELECT pipeline FROM reconciler.quarantined_message'))
    .toEqual([{ pipeline: 'some' }]);
  expect(await unsent(db)).toBe(0);
});

test("an event that fits two stores' pipelines goes to neither, until its pipeline is named", async () => {
  const { relay, healthy, dead, bucket, cli } = await twoPipelines({ minioInstance: 'second-site' });
  expect(await post(relay, minioRecord(bucket, 'some/a.txt', REMOVAL))).toBe(202);
  expect(await cli(['quarantine', 'retry', '--pipeline', 'some'])).toMatchObject({ code: 0 });
  expect([healthy.requests.length, dead.requests.length]).toEqual([0, 1]);
});

test("MinIO keeps a dead sink's event for a while, but not for so long that the other sink's events starve", async () => {
  const { relay, healthy, dead, bucket } = await twoPipelines();
  dead.behave(() => ({ status: 503 }));
  const own = minioRecord(bucket, 'some/only.bin');
  expect(await post(relay, own)).toBe(503);
  await expect.poll(() => post(relay, own), { interval: 500 }).toBe(200);

  // With every sink down, MinIO's own queue is the best place.
  healthy.behave(() => ({ status: 503 }));
  expect(await post(relay, minioRecord(bucket, 'other.txt'))).toBe(503);
  expect(await post(relay, own)).toBe(503);
});

test('a pipeline that only observes, and has no sink, fails no request and records no delivery', async () => {
  const { relay, healthy, keysAt, bucket, db } = await twoPipelines({ mode: 'observe', webhookUrl: undefined });
  for (const key of ['some/both.txt', 'some/only.bin']) expect(await post(relay, minioRecord(bucket, key))).toBe(200);
  expect(keysAt(healthy)).toEqual(['some/both.txt']);
  expect(await recorded(db)).toEqual([{ pipeline: 'all', key: 'some/both.txt' }]);
});

test('it goes on forwarding while Postgres hangs, keeps those events, and records them with no new one to prompt it', async () => {
  const { startRelay, db, bucket, queue } = await cliFixture();
  const relay = await startRelay();
  const blocker = new pg.Client(db.directUrl);
  await blocker.connect();
  onTestFinished(() => blocker.end());
  await blocker.query('BEGIN; LOCK reconciler.ledger');

  for (let n = 0; n < 20; n++) expect(await post(relay, minioRecord(bucket, `during-${n}`))).toBe(200);
  expect(await queue.keys()).toHaveLength(20);
  expect(await scrape(relay.url)).toMatchObject({
    reconciler_relay_kept_events: 20,
    reconciler_relay_unrecorded_total: 0,
  });

  await blocker.query('ROLLBACK');
  await expect.poll(() => recorded(db)).toHaveLength(20);
  await expect.poll(() => scrape(relay.url)).toMatchObject({ reconciler_relay_kept_events: 0 });
});

test('it starts and forwards while Postgres never answers, and says what it still kept when it stops', async () => {
  const silent = createServer((socket) => socket.on('error', () => {}).resume());
  const port = await freePort();
  await once(silent.listen(port, '127.0.0.1'), 'listening');
  onTestFinished(() => void silent.close());
  const { startRelay, bucket, queue } = await cliFixture({ register: false });
  const relay = await startRelay(undefined, { DATABASE_URL: `postgres://nobody@127.0.0.1:${port}/none` });

  for (const key of ['a', 'b']) expect(await post(relay, minioRecord(bucket, key))).toBe(200);
  expect(await queue.keys()).toEqual(['a', 'b']);
  relay.signal('SIGTERM');
  expect(await relay.exited).toMatchObject({ code: 0, stderr: expect.stringMatching(/"events":2,.*unrecorded/) });
});

test('it records nothing with confirm: consumer', async () => {
  const { startRelay, db, bucket, queue } = await cliFixture({
    register: false,
    env: { RECONCILER_CONFIRM: 'consumer' },
  });
  expect(await post(await startRelay(), minioRecord(bucket, 'k'))).toBe(200);
  expect(await queue.keys()).toEqual(['k']);
  expect(await recorded(db)).toEqual([]);
});
