import { expect, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { markFed } from '../harness/fed.js';

const cliFixture = useCliFixtures();
const HOUR = 3_600_000;

test('the first run on a bucket of older objects sends nothing, and says why and what to do', async () => {
  const { put, cli, queue } = await cliFixture({ register: false });
  for (const key of ['a', 'b', 'c']) await put(key);

  const { code, stdout } = await cli(['reconcile'], { RECONCILER_GRACE: undefined });
  expect(code).toBe(0);
  expect(stdout).toMatch(/listed +3\n +checked +0\n +gaps +0\n +sent +0\n/);
  expect(stdout).toContain("older than this pipeline's coverage: 3 objects");
  expect(stdout).toContain('bucket-reconciler backfill');
  expect(await queue.keys()).toEqual([]);
});

test('an object inside grace waits for the next run', async () => {
  const { put, reconcile, queue } = await cliFixture();
  await put('fresh');
  expect(await reconcile(['--grace', '10m'])).toMatchObject({ code: 0, listed: 1, checked: 0, gaps: 0 });
  expect(await reconcile()).toMatchObject({ code: 0, full: false, checked: 1, gaps: 1, sent: 1 });
  expect(await queue.keys()).toEqual(['fresh']);
});

test('after a day without runs the window covers the day, and the latency is a breach', async () => {
  const { db, putBackDated, cli, reconcile, gaps } = await cliFixture({ env: { RECONCILER_FULL_EVERY: '7d' } });
  await reconcile();
  await db.query(`
    UPDATE reconciler.coverage SET since = since - interval '2 days';
    UPDATE reconciler.pipeline SET watermark = watermark - interval '1 day'`);
  await putBackDated('during the day', new Date(Date.now() - 20 * HOUR));

  const { code, stdout } = await cli(['reconcile']);
  expect(code).toBe(0);
  expect(stdout).toMatch(/latency +worst 20h.*, OVER the limit of 15m/);
  const [run] = await db.query('SELECT * FROM reconciler.runs ORDER BY id DESC');
  expect(run).toMatchObject({ kind: 'window', state: 'succeeded', window_checked: true, gaps: '1', sent: '1' });
  expect(Math.floor((run.window_end - run.window_start) / HOUR)).toBe(25);
  expect(await gaps()).toMatchObject([{ key: 'during the day', breached: true, latency_is_bound: false }]);
});

test('a dry run names the gaps, and stores and sends nothing', async () => {
  const { db, put, cli, reconcile, queue, gaps } = await cliFixture();
  await put('lost\u001b[2J');

  const { code, stdout } = await cli(['reconcile', '--dry-run'], { QUEUE_URL: undefined });
  expect(code).toBe(0);
  expect(stdout).toContain('would send lost\\u001b[2J');
  expect([await gaps(), await queue.keys(), await db.query('SELECT FROM reconciler.runs')]).toEqual([[], [], []]);
  expect(await db.query('SELECT watermark FROM reconciler.pipelines')).toEqual([{ watermark: null }]);
  expect(await reconcile()).toMatchObject({ gaps: 1, sent: 1 });
});

test('runs that start together on an empty database send each gap once', async () => {
  const { put, reconcile, queue, db } = await cliFixture({ register: false });
  const together = () => Promise.all([reconcile(), reconcile(), reconcile()]);
  expect(await together()).toMatchObject([{ code: 0 }, { code: 0 }, { code: 0 }]);
  await markFed(db);

  const keys = Array.from({ length: 120 }, (_, n) => `key-${n}`).sort();
  await Promise.all(keys.map((key) => put(key)));
  const runs = await together();
  expect(runs).toMatchObject([{ code: 0 }, { code: 0 }, { code: 0 }]);
  expect(runs.reduce((total, { sent }) => total + sent, 0)).toBe(120);
  expect((await queue.keys()).sort()).toEqual(keys);
});
