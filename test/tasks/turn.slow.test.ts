import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { reconcile } from '../../lib/index.js';
import { numbered, putMany } from '../harness/copied-objects.js';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { keyIn, useFaultyFixtures } from '../harness/faulty-fixture.js';
import { type StoreCall, storeError } from '../harness/store-faults.js';
import { startSyntheticStore } from '../harness/synthetic-store.js';
import { startGateway } from '../services/gateway.js';
import { type Minio, startMinio } from '../services/minio.js';
import { createDatabase } from '../services/postgres.js';
import { temporaryDirectory } from '../services/process.js';

const faultyFixture = useFaultyFixtures();
const engineFixture = useEngineFixtures();
let store: Minio;
beforeAll(async () => {
  store = await startMinio();
});
afterAll(() => store.stop());

const startOf = ({ query }: StoreCall) => query?.get('start-after')?.replace(/\[minio_cache.*/, '') ?? '';
const isPage = ({ query }: StoreCall) => query?.get('max-keys') === '1000';
/** They take three pages, and are older than the pipeline's coverage. */
const FILLER = numbered(2100, 'm-');

/** A bucket of one range, with a loss on its first page and one on its last. */
async function threePages(settings = {}) {
  const fixture = await faultyFixture({ listConcurrency: 1, ...settings }, { store });
  await putMany(store, fixture.bucket, FILLER);
  await fixture.query(
    'UPDATE reconciler.coverage SET since = now() WHERE pipeline_id = (SELECT id FROM reconciler.pipeline WHERE name = $1)',
  );
  await fixture.put('a', 'z');
  const listed = async () =>
    (await fixture.query('SELECT sum(listed)::int FROM reconciler.runs WHERE pipeline = $1'))[0].sum;
  return { ...fixture, listed };
}

test('when a listing outlasts every turn, each turn still sends what is due, and the listing gets on', async () => {
  const { meddle, turnUntil, run, accepted, listed, calls } = await threePages();
  const hangAfter = (key: string) => meddle((call) => (isPage(call) && startOf(call) > key ? 'hang' : undefined));
  hangAfter('');
  expect(await turnUntil(async () => (await listed()) === 1000)).toMatchObject({ exitCode: 1, gaps: 1, sent: 0 });

  hangAfter(FILLER[1000]);
  calls.length = 0;
  expect(await turnUntil(async () => accepted.length > 0 && (await listed()) === 2000)).toMatchObject({ sent: 1 });
  expect(startOf(calls.find(isPage))).toBe(FILLER[998]);
  meddle();
  expect(await run()).toMatchObject({ sent: 1 });
  expect(accepted).toEqual(['a', 'z']);
});

test('after a store error in the middle of a full run, the next turn goes on from where it was', async () => {
  const { meddle, tryRun, run, accepted, calls, health } = await threePages();
  meddle((call) => (isPage(call) && startOf(call) > FILLER[1000] ? storeError(500, 'InternalError') : undefined));
  expect(await tryRun()).toMatchObject({ exitCode: 1, full: true, listed: 2000, sent: 1 });

  meddle();
  calls.length = 0;
  await run();
  expect(startOf(calls.find(isPage))).toBe(FILLER[1998]);
  expect(accepted).toEqual(['a', 'z']);
  expect(await health()).toMatchObject({ healthy: true, last_full_at: expect.any(Date) });
});

test('a page that always fails costs only the keys from there on, and unfinished runs do not pile up', async () => {
  const { put, meddle, tryRun, run, accepted, query, health } = await threePages();
  meddle((call) => (isPage(call) && startOf(call) !== '' ? storeError(403, 'AccessDenied') : undefined));
  await tryRun();
  for (const key of ['b', 'c', 'd']) {
    await put(key);
    expect(await tryRun()).toMatchObject({ exitCode: 1, sent: 1, error: expect.stringContaining('AccessDenied') });
  }
  expect(await health()).toMatchObject({ healthy: false, watermark: null });
  const unfinished = () =>
    query("SELECT kind FROM reconciler.runs WHERE pipeline = $1 AND state = 'running' ORDER BY id");
  expect(await unfinished()).toEqual([{ kind: 'full' }, { kind: 'window' }, { kind: 'window' }]);

  meddle();
  await run();
  expect([accepted, await unfinished()]).toEqual([[...'abcdz'], []]);
});

test('a range that hangs delays no other range, and no later turn', async () => {
  const { bucket, put, meddle, run, tryRun, turnUntil, accepted, gaps, query } = await faultyFixture(
    { storeTimeout: '1h' },
    { store },
  );
  await putMany(store, bucket, [...numbered(2100, 'a/'), ...numbered(2100, 'b/')]);
  await query(
    'UPDATE reconciler.coverage SET since = now() WHERE pipeline_id = (SELECT id FROM reconciler.pipeline WHERE name = $1)',
  );
  await run();
  meddle((call) => (isPage(call) && startOf(call) < 'a/01000' ? 'hang' : undefined));
  const unfinished = () =>
    query("SELECT id FROM reconciler.runs WHERE pipeline = $1 AND state = 'running' ORDER BY id");
  await tryRun({ timeLimit: '2s' });
  const [oldest] = await unfinished();
  for (const key of ['b/y', 'b/z']) {
    await put(key);
    await tryRun({ timeLimit: '4s' });
    expect(await gaps()).toContainEqual(expect.objectContaining({ key }));
  }
  await turnUntil(() => accepted.length === 2);
  expect(await unfinished(), 'the run that has come furthest').toEqual([oldest, expect.anything()]);
});

test('a sweep that the time limit cuts short leaves the turn whole, and the next takes it up', async () => {
  const keys = { length: 1, at: (index: number) => `in/2001/${String(index).padStart(10, '0')}` };
  const endless = await startSyntheticStore(keys);
  onTestFinished(endless.gateway.stop);
  // No key has that suffix, so none is a gap.
  const { run, query } = await engineFixture(endless, { prefix: 'in/{yyyy}/', suffix: '.csv', listConcurrency: 1 });
  await run();
  keys.length = 1e9;
  expect(await run({ fullEvery: '1ms', timeLimit: '4s' })).toMatchObject({ full: false, sweeping: true });
  const sweeps = () =>
    query("SELECT state, listed::int FROM reconciler.runs WHERE pipeline = $1 AND kind = 'full' ORDER BY id OFFSET 1");
  const [{ listed }] = await sweeps();
  expect(listed).toBeGreaterThan(0);

  keys.length = listed + 5;
  expect(await run()).toMatchObject({ full: true, sweeping: false });
  expect(await sweeps()).toEqual([{ state: 'succeeded', listed: listed + 5 }]);
});

test('what was due goes out at once, while new findings wait until the listing shows whether they are a flood', async () => {
  const { bucket, put, meddle, run, tryRun, accepted, gaps, query } = await faultyFixture(
    { holdAbove: 1200, listConcurrency: 1 },
    { store },
  );
  await put('due');
  await run({ mode: 'observe' });
  await putMany(store, bucket, numbered(1500, 'flood-'));
  let release = () => {};
  const released = new Promise<undefined>((resolve) => {
    release = () => resolve(undefined);
  });
  meddle((call) => (isPage(call) && startOf(call) !== '' ? released : undefined));
  const turn = tryRun();
  await expect.poll(async () => (await gaps()).length).toBe(1000);
  await expect.poll(() => accepted).toEqual(['due']);
  // Nor does a second process send them.
  const leases = async () =>
    (await query("SELECT last_value::int FROM reconciler.lease_fence_seq WHERE $1 <> ''"))[0].last_value;
  const [before, second] = [await leases(), tryRun()];
  await expect.poll(leases).toBeGreaterThan(before);
  await expect
    .poll(() =>
      query(
        "SELECT FROM reconciler.lease WHERE name = 'send ' || (SELECT id FROM reconciler.pipeline WHERE name = $1)",
      ),
    )
    .toEqual([]);
  release();
  await second;
  expect(await turn).toMatchObject({ exitCode: 1, sent: 1, error: expect.stringContaining('holdAbove') });
  expect(accepted).toEqual(['due']);
});

test('of 20 pipelines, 16 whose store hangs keep none of the 4 good ones waiting, and go last in the next turn', async () => {
  const [hanging, sink, db] = await Promise.all([startGateway(), startGateway(), createDatabase()]);
  onTestFinished(() => Promise.all([hanging.stop(), sink.stop()]));
  hanging.behave(() => 'hang');
  const good = await Promise.all(numbered(4).map(() => store.createBucket()));
  const pipelines = [
    ...numbered(16, 'hung-').map((bucket) => ({ bucket, endpoint: hanging.url })),
    ...good.map((bucket) => ({ bucket, endpoint: store.endpoint })),
  ];
  const config = join(temporaryDirectory(), 'config.yaml');
  writeFileSync(config, JSON.stringify({ pipelines }));
  const { accessKey, secretKey } = store;
  const settings = { databaseUrl: db.url, accessKey, secretKey, webhookUrl: sink.url, grace: '0s', storeTimeout: '1h' };
  const turn = (more, signal = undefined) =>
    reconcile({ config, settings: { ...settings, migrate: true, ...more }, signal });
  const first = await turn({ timeLimit: '4s' });
  expect(first.map(({ error }) => error)).toEqual([
    ...Array(16).fill(expect.stringContaining('no answer')),
    ...Array(4).fill(null),
  ]);

  for (const bucket of good) await store.client.putObject(bucket, bucket, 'x');
  hanging.requests.length = 0;
  const deadline = new AbortController();
  const second = turn({}, deadline.signal);
  await expect.poll(() => sink.requests.map(({ body }) => keyIn(body)).sort()).toEqual(good.sort());
  expect(hanging.requests.length, 'hung pipelines that began before the good ones were done').toBeLessThan(16);
  await expect.poll(() => hanging.requests).toHaveLength(16);
  deadline.abort();
  await second;
});

test('a range that hangs keeps no lister from the ranges behind it', async () => {
  const year = new Date().getUTCFullYear();
  const { put, meddle, run, tryRun, gaps } = await faultyFixture({
    prefix: 'in/{yyyy}/',
    listConcurrency: 1,
    storeTimeout: '1h',
  });
  await run();
  await put(`in/${year}/k`);
  meddle(({ query }) => (query && query.get('prefix') !== `in/${year}` ? 'hang' : undefined));
  await tryRun({ timeLimit: '2s' });
  expect(await gaps()).toMatchObject([{ key: `in/${year}/k` }]);
});
