import { expect, test } from 'vitest';
import { baseline } from '../../lib/tasks/baseline.js';
import { prunePipeline } from '../../lib/tasks/prune.js';
import { type EngineFixture, useEngineFixtures } from '../harness/engine-fixture.js';
import { startFakeAws } from '../harness/fake-aws.js';
import { nextMillisecond, useTappedMinio } from '../harness/tapped-minio.js';

const tappedBucket = useTappedMinio();
const engineFixture = useEngineFixtures();
const BOTH = { events: 'created,removed' };
const OURS = 'pipeline_id = (SELECT id FROM reconciler.pipeline WHERE name = $1)';

async function prune({ withJob }: EngineFixture, { keepLedger = 0, keepEvidence = 0, dryRun = false } = {}) {
  await nextMillisecond();
  return withJob((job) => prunePipeline(job, { keepLedger, keepEvidence }, dryRun));
}
const ledgerOf = async ({ query }: EngineFixture) =>
  (await query(`SELECT key, kind FROM reconciler.ledger WHERE ${OURS} ORDER BY key, sequencer`)).map(
    ({ key, kind }) => `${kind} ${key}`,
  );

async function expectNothingSent(pipeline: EngineFixture) {
  for (const _ of [1, 2]) expect(await pipeline.run({}, { full: true })).toMatchObject({ gaps: 0, sent: 0 });
}

test('it frees overwritten and gone objects, and a full run after it sends nothing', async () => {
  const { put, remove, ...source } = await tappedBucket();
  await put('adopted');
  const pipeline = await engineFixture(source, { events: 'created' });
  const { deliver, run, withJob, query, gaps } = pipeline;
  await withJob((job) => baseline(job, { actor: 'test' }));
  for (const content of ['A', 'B', 'A']) await deliver(await put('overwritten', content));
  await deliver(await put('gone'));
  await deliver(await remove('gone'));
  await deliver(await put('hides/behind'));
  await deliver(await put('hides'));
  await put('dismissed');
  await put('dismissed-and-gone');
  await run({ mode: 'observe' });
  await query(`UPDATE reconciler.gap SET state = 'dismissed', closed_at = now() WHERE ${OURS}`);
  await remove('dismissed-and-gone');
  await put('repaired');
  await run();

  expect(await prune(pipeline, { keepLedger: 3_600_000, keepEvidence: 3_600_000 })).toMatchObject({
    ledgerRows: 0,
    gaps: 0,
    runs: 0,
  });
  expect(await prune(pipeline, { keepLedger: 3_600_000, dryRun: true })).toMatchObject({ ledgerRows: 0, gaps: 1 });
  const counted = await prune(pipeline, { dryRun: true });
  expect(counted).toMatchObject({ ledgerRows: 4, gaps: 1, runs: 1, operatorActions: 3 });
  expect(await prune(pipeline)).toEqual(counted);
  // No event says that `dismissed-and-gone` is gone, so that takes a second look.
  expect(await prune(pipeline)).toMatchObject({ ledgerRows: 0, gaps: 1 });

  expect(await ledgerOf(pipeline)).toEqual(
    ['adopted', 'hides', 'hides/behind', 'overwritten', 'repaired'].map((key) => `created ${key}`),
  );
  expect(await gaps()).toMatchObject([{ key: 'dismissed' }]);
  await remove('hides');
  await expectNothingSent(pipeline);
});

test('it keeps every listed version and delete marker, also across pages, and frees deleted versions', async () => {
  const aws = await startFakeAws({ versioned: true, pageSize: 2 });
  const paged = await engineFixture(aws);
  await paged.run();
  for (const key of ['a', 'b', 'c', 'c', 'd']) await paged.deliver(aws.put(key));
  expect(await prune(paged)).toMatchObject({ ledgerRows: 0 });

  const { put, remove, ...source } = await tappedBucket({ versioned: true });
  const pipeline = await engineFixture(source, BOTH);
  const first = await put('key');
  for (const event of [first, await remove('key', first.s3.object.versionId), await put('key'), await remove('key')])
    await pipeline.deliver(event);
  await pipeline.run();
  expect(await prune(pipeline)).toMatchObject({ ledgerRows: 2 });
  await expectNothingSent(pipeline);
});

test('it hides no lost write, and leaves unfinished gaps and a running run', async () => {
  const aws = await startFakeAws();
  const pipeline = await engineFixture(aws);
  const { deliver, run, query, gaps } = pipeline;
  await run();
  aws.put('open');
  aws.pass(5);
  await run({ mode: 'observe' });
  aws.remove('open');
  // Only B, the event in the middle, shows that the first A does not cover the second.
  for (const content of ['A', 'B']) await deliver(aws.put('twice', content));
  aws.put('twice', 'A');
  aws.pass(5);
  await query(
    `INSERT INTO reconciler.run (pipeline_id, kind, state) SELECT id, 'backfill', 'running' FROM reconciler.pipeline WHERE name = $1`,
  );

  expect(await prune(pipeline)).toMatchObject({ ledgerRows: 0, gaps: 0, runs: 1 });
  expect(await gaps()).toMatchObject([{ key: 'open', state: 'open' }]);
  expect(await run()).toMatchObject({ gaps: 1, sent: 1 });
});

test('a lost removal is sent once, however often it prunes in between', async () => {
  const { put, remove, ...source } = await tappedBucket();
  const pipeline = await engineFixture(source, BOTH);
  const { deliver, run, sentKeys } = pipeline;
  await deliver(await put('listed'));
  await run();
  await deliver(await put('never-listed'));
  await remove('listed');
  await remove('never-listed');

  for (const _ of [1, 2, 3, 4]) {
    await prune(pipeline);
    await run({}, { full: true });
  }
  expect(sentKeys().sort()).toEqual(['listed', 'never-listed']);
  await prune(pipeline);
  expect(await ledgerOf(pipeline)).toEqual([]);
  await expectNothingSent(pipeline);
});

test("where sequencers are opaque, a gone key's last one stays, so that a later re-emit passes it", async () => {
  const aws = await startFakeAws();
  const pipeline = await engineFixture(aws);
  await pipeline.run();
  await pipeline.deliver(aws.put('key'));
  const removal = aws.remove('key');
  await pipeline.deliver(removal);
  await prune(pipeline);
  expect(await ledgerOf(pipeline)).toEqual(['removed key']);

  aws.put('key');
  aws.pass(5);
  await pipeline.run();
  expect(BigInt(`0x${pipeline.sent()[0].s3.object.sequencer}`)).toBe(BigInt(`0x${removal.s3.object.sequencer}`) + 1n);
});

test('a key with more rows than a batch is freed in two goes, and never left without its removal', async () => {
  const source = await tappedBucket();
  const pipeline = await engineFixture(source, { events: 'created' });
  await pipeline.query(`
    INSERT INTO reconciler.ledger (pipeline_id, key, version_id, etag, sequencer, kind, event_time, from_listing, source)
    SELECT id, 'hot', '', CASE WHEN n < 6000 THEN 'e' ELSE '' END, upper(to_hex(n)),
      CASE WHEN n < 6000 THEN 'created' ELSE 'removed' END, now(), false, 'sink'
    FROM reconciler.pipeline, generate_series(1, 6000) n WHERE name = $1`);
  await prune(pipeline);
  expect(await ledgerOf(pipeline)).toContain('removed hot');
  await prune(pipeline);
  expect(await ledgerOf(pipeline)).toEqual([]);
});
