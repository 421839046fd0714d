import { beforeAll, expect, test } from 'vitest';
import { addGaps, addPipeline, hoursAgo, migratedDatabase } from '../harness/sample-day.js';
import type { Database } from '../services/postgres.js';

let db: Database;
beforeAll(async () => {
  db = await migratedDatabase();
});

/** The keys that the view `gaps` calls breaches, once the hourly view and the metrics' totals agree on their number. */
async function breachesOf(pipeline: string, { replicas = 0 } = {}) {
  const found = await db.query('SELECT key FROM reconciler.gaps WHERE pipeline = $1 AND breached ORDER BY key', [
    pipeline,
  ]);
  const [counts] = await db.query(
    `SELECT (SELECT coalesce(sum(breached), 0)::int FROM reconciler.gap_stats WHERE pipeline = name) AS hourly,
      (SELECT coalesce(sum(gaps), 0)::int FROM reconciler.gap_total WHERE pipeline_id = id AND breached) AS total
    FROM reconciler.pipeline WHERE name = $1`,
    [pipeline],
  );
  expect(counts).toEqual({ hourly: found.length, total: found.length + replicas });
  return found.map(({ key }) => key);
}

test('a breach is a loss within coverage that was surely found late, whoever found it', async () => {
  await addPipeline(db, 'kinds', hoursAgo(48), hoursAgo(0));
  await db.query(`INSERT INTO reconciler.coverage (pipeline_id, prefix, suffix, kind)
    SELECT id, '', '', 'removed' FROM reconciler.pipeline WHERE name = 'kinds'`);
  const late = { written_at: hoursAgo(30), detection_latency: '29h' };
  await addGaps(db, 'kinds', [
    { key: 'by a run', ...late },
    { key: 'by a backfill', ...late, found_by: 'backfill' },
    { key: 'in time', found_by: 'backfill' },
    { key: 'before coverage', ...late, written_at: hoursAgo(49), found_by: 'backfill' },
    { key: 'before removals were covered', ...late, kind: 'removed', found_by: 'backfill' },
    { key: 'a bound', ...late, latency_is_bound: true },
    { key: 'a drill', ...late, found_by: 'drill' },
    { key: 'a replica', ...late, state: 'dismissed', dismissal: 'replica' },
  ]);
  expect(await breachesOf('kinds', { replicas: 1 })).toEqual(['by a backfill', 'by a run']);
});

test.each([
  { limit: '5m', breaches: ['old, 2h'] },
  { limit: '3h', breaches: ['old, 2h'] },
])('a write is judged by the limit of its own time, also when that is $limit by now', async ({ limit, breaches }) => {
  await addPipeline(db, limit, hoursAgo(48), hoursAgo(3));
  await db.query('UPDATE reconciler.pipeline SET max_interval = $1::text::interval WHERE name = $1', [limit]);
  await addGaps(db, limit, [
    { key: 'old, 10m', written_at: hoursAgo(0.1), detection_latency: '10m' },
    { key: 'old, 2h', written_at: hoursAgo(1.9), detection_latency: '2h' },
  ]);
  expect(await breachesOf(limit)).toEqual(breaches);
  expect(
    await db.query(
      `SELECT DISTINCT max_interval::text FROM reconciler.gap_stats WHERE pipeline = $1 AND hour < now() - interval '1h'`,
      [limit],
    ),
  ).toEqual([{ max_interval: '00:15:00' }]);
});

test('an inferred removal has the time of the removal, and not that of the upload', async () => {
  await addPipeline(db, 'removal', hoursAgo(48), hoursAgo(0));
  const removal = { kind: 'removed', inferred: true, latency_is_bound: true, detection_latency: '6m' };
  const detected_at = hoursAgo(1);
  await addGaps(db, 'removal', [{ ...removal, written_at: hoursAgo(40), detected_at }]);
  expect(await db.query("SELECT written_at FROM reconciler.gaps WHERE pipeline = 'removal'")).toEqual([
    { written_at: new Date(+detected_at - 6 * 60_000) },
  ]);
});
