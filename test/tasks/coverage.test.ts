import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { assumeDelivered, baseline } from '../../lib/tasks/baseline.js';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { stateAfter } from '../harness/ordering-consumer.js';
import { useTappedMinio } from '../harness/tapped-minio.js';
import { run as cli } from '../services/binary.js';

const engineFixture = useEngineFixtures();
const tappedBucket = useTappedMinio();
const oldTappedBucket = useTappedMinio('2023.08.23');
const OPERATOR = { actor: 'test', reason: 'restored' };
const IN_2020 = { 'X-Minio-Source-Mtime': '2020-01-01T00:00:00Z' };
const FULL = [{}, { full: true }] as const;

/** `older` are written before the pipeline is registered. */
async function setUp(older: string[] = [], settings = {}, options = {}) {
  const source = await tappedBucket(options);
  for (const key of older) await source.put(key);
  const cliFixture = { ...source, ...(await engineFixture(source, settings)) };
  const sets = Object.entries(cliFixture.settings).flatMap(([name, value]) => ['--set', `${name}=${value}`]);
  return {
    ...cliFixture,
    cli: (...args: string[]) => cli([...args, ...sets]),
    baseline: (more = {}) => cliFixture.withJob((job) => baseline(job, OPERATOR), more),
  };
}

describe('baseline', () => {
  test('adopts what is older than coverage, asks nothing, and hides no loss since coverage start', async () => {
    const { put, cli, run, sentKeys } = await setUp(['old-1', 'old-2']);
    await put('lost before the baseline');
    expect(await run({}, { dryRun: true })).toMatchObject({ beforeCoverage: 2, gaps: 1 });
    const { code, stdout } = await cli('baseline');
    expect({ code, stdout }).toEqual({ code: 0, stdout: expect.stringContaining('listed 3 objects and adopted 2') });

    expect(await run(...FULL)).toMatchObject({ checked: 3, beforeCoverage: 0 });
    expect(sentKeys()).toEqual(['lost before the baseline']);
  });

  test('does not hide a write that has come with an old time since the first listing, or since a baseline', async () => {
    const { put, baseline, run, gaps, sent } = await setUp(['overwritten']);
    await baseline();
    await put('back-dated', 'x', IN_2020);
    await put('overwritten', 'other bytes', IN_2020);
    expect(await baseline()).toMatchObject({ adopted: 0 });

    expect(await run()).toMatchObject({ gaps: 2, sent: 2 });
    expect(sent()).toMatchObject(Array(2).fill({ eventTime: '2020-01-01T00:00:00.000Z' }));
    expect(await gaps()).toMatchObject(Array(2).fill({ latency_is_bound: true }));
    expect(await run(...FULL)).toMatchObject({ gaps: 0, sent: 0 });
  });

  test('adopts what the first listing has noted', async () => {
    const { baseline, run } = await setUp(['old']);
    expect(await run()).toMatchObject({ beforeCoverage: 1 });
    expect(await baseline()).toMatchObject({ adopted: 1 });
    expect(await run()).toMatchObject({ beforeCoverage: 0, checked: 1, gaps: 0 });
  });

  test('adopts every version, and a lost rewrite of adopted bytes is still found', async () => {
    const { put, baseline, run } = await setUp(['k', 'k'], {}, { versioned: true });
    expect(await baseline()).toMatchObject({ adopted: 2 });
    await put('k');
    expect(await run(...FULL)).toMatchObject({ checked: 3, gaps: 1 });
  });
});

describe('baseline --from --to', () => {
  test('takes the span as delivered, with the gaps that a run had opened in it, and nothing outside it', async () => {
    const { put, cli, run, gaps, query, sentKeys } = await setUp();
    await put('before');
    const from = new Date().toISOString();
    await put('found already');
    await run({ mode: 'observe' });
    await put('inside');
    await put('rewritten after');
    const to = new Date().toISOString();
    await put('rewritten after');

    const { stdout } = await cli('baseline', '--from', from, '--to', to, '--reason', 'restored', '--json', '--yes');
    expect(JSON.parse(stdout).pipelines).toMatchObject([{ adopted: 2, dismissed: 1 }]);
    await run(...FULL);
    expect(sentKeys().sort()).toEqual(['before', 'rewritten after']);
    expect((await gaps())[1]).toMatchObject({ state: 'dismissed', reason: 'assumed delivered: restored' });
    expect(
      await query(
        "SELECT action, reason FROM reconciler.operator_actions WHERE pipeline = $1 AND action <> 'settings'",
      ),
    ).toEqual([{ action: 'assume delivered', reason: 'restored' }]);
  });

  test('shows what it would hide, and changes nothing without a yes', async () => {
    const { put, cli, run, sentKeys } = await setUp();
    await put('really lost');
    const to = new Date().toISOString();
    const { code, stderr } = await cli('baseline', '--from', '1h', '--to', to, '--reason', 'restored');
    expect(code).toBe(2);
    expect(stderr).toMatch(/1 write with no event in the ledger.*\n +really lost\n.*nothing was changed.*add --yes/s);
    await run();
    expect(sentKeys()).toEqual(['really lost']);
  });

  test('does not make a consumer skip an event that does arrive', async () => {
    const { put, withJob, deliver } = await setUp([], {}, { versioned: true });
    const event = await put('k');
    await withJob((job) => assumeDelivered(job, { from: 0, to: Date.now() }, OPERATOR));
    expect(await deliver(event, 'consumer')).toBe(1);
  });

  test.each([
    [['--from', '2020-01-01', '--to', '2020-01-02'], 'give all of'],
    [['--from', '2020-01-02', '--to', '2020-01-01', '--reason', 'r'], 'earlier than'],
  ])('refuses %j', async (args, message) => {
    expect(await cli(['baseline', ...args])).toMatchObject({ code: 2, stderr: expect.stringContaining(message) });
  });
});

describe('filters', () => {
  test('keys that a widened filter takes in are covered from the change; the others keep their start', async () => {
    const { put, run, sentKeys } = await setUp([], { prefix: 'a/', suffix: '.jpg' });
    await run();
    for (const key of ['a/old.jpg', 'a/old.txt', 'b/old.jpg']) await put(key);
    const wide = { prefix: '', suffix: '' };
    expect(await run(wide)).toMatchObject({ full: true, beforeCoverage: 2 });
    await put('b/new.txt');
    expect(await run(wide)).toMatchObject({ full: false });
    expect(sentKeys()).toEqual(['a/old.jpg', 'b/new.txt']);
  });

  test('a loss while the filter was narrowed is found when it is widened again, however old', async () => {
    const { put, run, sentKeys } = await setUp([], { overlap: '0s' });
    await put('b/k');
    // Takes the write out of the shortest overlap.
    await sleep(1100);
    await run({ prefix: 'a/' });
    await run();
    expect(sentKeys()).toEqual(['b/k']);
  });

  test('a baseline of one prefix does not make the old objects of a wider one gaps', async () => {
    const { baseline, run } = await setUp(['a/old', 'b/old'], { prefix: 'a/' });
    await baseline();
    expect(await run({ prefix: '' })).toMatchObject({ checked: 1, beforeCoverage: 1, gaps: 0 });
  });

  test('pointing a pipeline at another bucket is refused', async () => {
    const { tryRun, bucket } = await setUp();
    const other = await tappedBucket();
    expect(await tryRun({ name: bucket, bucket: other.bucket })).toMatchObject({
      exitCode: 2,
      error: expect.stringContaining(`has a ledger of bucket ${bucket}`),
    });
  });
});

test.each([
  ['dismiss', { state: 'dismissed', reason: 'replica' }],
  ['emit', { state: 'repaired' }],
])('replicas: %s', async (replicas, outcome) => {
  const { putExactly, run, gaps } = await setUp([], { replicas }, { versioned: true });
  await putExactly('k', 'x', { 'X-Amz-Replication-Status': 'REPLICA' });
  await run();
  expect(await run()).toMatchObject({ gaps: 0, sent: 0, dismissed: 0 });
  expect(await gaps()).toMatchObject([outcome]);
});

test('on old MinIO, the removal of an object from before coverage sorts after the event that the ledger never had', async () => {
  const source = await oldTappedBucket();
  const created = await source.put('k');
  const { run, sent } = await engineFixture(source, { events: 'created,removed' });
  await run();
  // The store's clock is known to a second.
  await sleep(1100);
  await source.remove('k');
  await run();
  expect(await run()).toMatchObject({ sent: 1 });
  expect(stateAfter([created, ...sent()])).toEqual({});
  expect(Object.keys(stateAfter([await source.put('k'), ...sent()]))).toEqual(['k']);
});
