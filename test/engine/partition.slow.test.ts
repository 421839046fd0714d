import { createHash } from 'node:crypto';
import { expect, onTestFinished, test } from 'vitest';
import { chooseSplitKeys, rangesOfPrefix, SplitPointSampler } from '../../lib/engine/partition.js';
import { compareKeys } from '../../lib/model/keys.js';
import { numbered } from '../harness/copied-objects.js';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { startSyntheticStore } from '../harness/synthetic-store.js';
import { waitFor } from '../services/wait.js';

const engineFixture = useEngineFixtures();
const hashed = (amount: number) => numbered(amount).map((text) => createHash('md5').update(text).digest('hex'));
const inFolders = (folders: number, each: number) => numbered(folders).flatMap((name) => numbered(each, `${name}/`));

async function pipelineOf(keys: string[], server?: string, settings = {}) {
  const store = await startSyntheticStore(keys.sort(compareKeys), server);
  onTestFinished(store.gateway.stop);
  const pipeline = await engineFixture(store, settings);
  /** How many keys each range of the next run would hold. */
  const rangeSizes = async () =>
    (await pipeline.withJob((job) => rangesOfPrefix(job, ''))).map(
      ({ after = '', until }) =>
        keys.filter((key) => compareKeys(key, after) > 0 && (!until || compareKeys(key, until) <= 0)).length,
    );
  return { ...pipeline, store, rangeSizes };
}

test.each([
  ['folders', inFolders(24, 500)],
  ['folders below one folder', inFolders(24, 500).map((key) => `one/two/${key}`)],
  ['hashes', hashed(12_000)],
  ['a counter', numbered(12_000, 'n')],
])('a first run splits %s by itself, and the next is even', async (_, keys) => {
  const { run, rangeSizes } = await pipelineOf(keys);
  expect(Math.max(...(await rangeSizes()))).toBeLessThanOrEqual(4000);
  expect(await run()).toMatchObject({ listed: 12_000 });
  expect(Math.max(...(await rangeSizes()))).toBeLessThan(3000);
  expect(await run()).toMatchObject({ listed: 12_000 });
});

test('split points from keys that are all gone lose none of the new ones', async () => {
  const keys = inFolders(6, 1000);
  const { run, query } = await pipelineOf(keys);
  await run();
  keys.splice(0, Infinity, ...numbered(2500, ' first/'), '00001/00999', '00001/00999!', ...numbered(2500, '😀'));

  expect(await run({ mode: 'observe' })).toMatchObject({ listed: 5002, gaps: 5001 });
  const points = await query(`SELECT key FROM reconciler.split_point s
    JOIN reconciler.pipeline p ON p.id = s.pipeline_id WHERE p.name = $1`);
  expect(keys).toEqual(expect.arrayContaining(points.map(({ key }) => key)));
});

test('a store that is not known to sort is listed as one range', async () => {
  const { run, rangeSizes } = await pipelineOf(inFolders(6, 1000), 'SeaweedFS');
  await run();
  expect(await rangeSizes()).toEqual([6000]);
});

test('a dry run lists in ranges too, and keeps to listConcurrency', async () => {
  const { run, store } = await pipelineOf(inFolders(12, 500), undefined, { listConcurrency: 3 });
  let [open, most] = [0, 0];
  store.gateway.behave(async (request) => {
    most = Math.max(most, ++open);
    if (request.path.includes('max-keys')) await waitFor(() => most >= 3);
    open--;
    return store.answer(request);
  });
  expect(await run({}, { dryRun: true })).toMatchObject({ listed: 6000 });
  expect(most).toBe(3);
});

test('listRate holds for all ranges together', async () => {
  const { run, store } = await pipelineOf(inFolders(8, 250), undefined, { listRate: 20 });
  const started = performance.now();
  await run();
  const listings = store.gateway.requests.filter(({ path }) => path.includes('list-type'));
  expect(listings.length).toBeGreaterThan(8);
  // Timers may fire a millisecond early.
  for (const [index, { at }] of listings.entries()) expect(at - started).toBeGreaterThan(index * 50 - 5);
});

test('a store that says SlowDown is asked again after longer and longer waits', async () => {
  const { run, store } = await pipelineOf(['key']);
  const askedAt: number[] = [];
  store.gateway.behave((request) =>
    request.path.includes('max-keys') && askedAt.push(request.at) <= 4
      ? { status: 503, body: '<Error><Code>SlowDown</Code></Error>' }
      : store.answer(request),
  );
  expect(await run()).toMatchObject({ listed: 1 });
  expect(askedAt[4] - askedAt[3]).toBeGreaterThan(390);
});

function surveyOf(keys: string[]) {
  const sampler = new SplitPointSampler({ prefix: '' });
  for (let at = 0; at < keys.length; at += 1000) sampler.add(keys.slice(at, at + 1000).map((key) => ({ key })));
  return sampler.points;
}

test('a sampler stays small and counts every write', () => {
  const points = surveyOf(inFolders(300, 1000));
  expect(points.length).toBeGreaterThanOrEqual(32);
  expect(points.length).toBeLessThanOrEqual(64);
  expect(points.reduce((sum, { writes }) => sum + writes, 0)).toBe(300_000);
});

test('on MinIO a large directory is not split, whether it holds objects or folders', () => {
  expect(chooseSplitKeys(surveyOf(numbered(30_000)), true)).toEqual([]);
  expect(chooseSplitKeys(surveyOf(inFolders(30_000, 2)), true)).toEqual([]);
  expect(chooseSplitKeys(surveyOf(inFolders(2, 30_000)), true)).toEqual(['00000/29999']);
  expect(chooseSplitKeys(surveyOf(inFolders(3, 10_000)), true)).toHaveLength(14);
  expect(chooseSplitKeys(surveyOf(numbered(30_000)), false)).toHaveLength(14);
});
