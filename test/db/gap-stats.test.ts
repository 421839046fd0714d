import { beforeAll, expect, test } from 'vitest';
import { addGaps, addPipeline, migratedDatabase } from '../harness/sample-day.js';
import type { Database } from '../services/postgres.js';

let db: Database;
beforeAll(async () => {
  db = await migratedDatabase();
});

const at = (time: string) => `2026-03-10T${time}:00Z`;

/** In a zone half an hour off, where hours must still be those of UTC. */
async function stats(pipeline: string) {
  const found = await db.query(`
    SET timezone = 'Asia/Kolkata';
    SELECT to_char(hour AT TIME ZONE 'UTC', 'HH24:MI') AS hour, to_jsonb(s) AS stats FROM reconciler.gap_stats s
    WHERE pipeline = '${pipeline}' AND hour BETWEEN '${at('00:00')}' AND '${at('13:00')}'`);
  return Object.fromEntries(found.map(({ hour, stats }) => [hour, stats]));
}

test('an hour that nobody checked has null counts, and a checked one without gaps has zero', async () => {
  await addPipeline(db, 'quiet', at('10:15'), at('12:30'));
  await addPipeline(db, 'new', at('12:00'));
  const hours = await stats('quiet');
  expect(Object.keys(hours).sort()).toEqual(['10:00', '11:00', '12:00', '13:00']);
  expect(hours).toMatchObject({
    '10:00': { checked: 0.75, gaps: 0 },
    '11:00': { checked: 1, gaps: 0, breached: 0, latency_max: null, max_interval: '00:15:00' },
    '12:00': { checked: 0.5, gaps: 0 },
    '13:00': { checked: 0, gaps: null, repaired: null, breached: null, bound_gaps: null },
  });
  expect((await stats('new'))['12:00']).toMatchObject({ checked: 0, gaps: null });
});

test('what an incomplete run found shows, in an hour that is still not checked', async () => {
  await addPipeline(db, 'partial', at('10:00'));
  await addGaps(db, 'partial', [{ written_at: at('11:05'), state: 'open' }]);
  expect((await stats('partial'))['11:00']).toMatchObject({ checked: 0, gaps: 1, unfinished: 1 });
});

test('percentiles are of exact latencies within coverage: bounds stand apart, and drills and replicas are left out', async () => {
  await addPipeline(db, 'busy', at('10:00'), at('13:00'));
  const written_at = at('11:30');
  await addGaps(db, 'busy', [
    ...Array.from({ length: 100 }, (_, n) => ({ written_at, detection_latency: `${(n + 1) * 10} seconds` })),
    { written_at: at('02:30'), detection_latency: '9h', latency_is_bound: true },
    { written_at, detection_latency: '5h', found_by: 'backfill' },
    { written_at: at('03:30'), detection_latency: '9h', found_by: 'backfill' },
    { written_at: at('04:30'), detection_latency: '9h', found_by: 'backfill', latency_is_bound: true },
    { written_at, detection_latency: '6h', found_by: 'drill' },
    { written_at, detection_latency: '7h', state: 'dismissed', dismissal: 'replica' },
  ]);
  const hours = await stats('busy');
  expect(hours['11:00']).toMatchObject({
    gaps: 101,
    repaired: 101,
    dismissed: 0,
    // The 90th is exactly at the limit, which is not over it. The backfill's is the eleventh.
    breached: 11,
    latency_p50: '00:08:30',
    latency_p95: '00:16:00',
    latency_p99: '00:16:40',
    latency_max: '05:00:00',
    bound_gaps: 1,
    bound_latency_max: '09:00:00',
    backfill_gaps: 1,
  });
  expect(hours['02:00']).toBeUndefined();
  for (const hour of ['03:00', '04:00'])
    expect(hours[hour]).toMatchObject({ checked: 0, gaps: null, latency_max: null, backfill_gaps: 1 });
});

test('each gap counts under exactly one state', async () => {
  await addPipeline(db, 'states', at('10:00'), at('13:00'));
  const states = ['open', 'sent', 'exhausted', 'repaired', 'late', 'superseded', 'dismissed'];
  await addGaps(
    db,
    'states',
    states.map((state) => ({ state, written_at: at('10:00') })),
  );
  expect((await stats('states'))['10:00']).toMatchObject({
    gaps: 7,
    unfinished: 3,
    repaired: 1,
    late: 1,
    superseded: 1,
    dismissed: 1,
  });
});

test('a condition on the hour reaches the index', async () => {
  await addPipeline(db, 'large', at('00:00'));
  await addGaps(db, 'large', Array(3000).fill({ written_at: at('01:00') }));
  const plan = await db.query(`
    ANALYZE;
    EXPLAIN SELECT * FROM reconciler.gap_stats WHERE hour BETWEEN now() - interval '1 day' AND now()`);
  expect(plan.map((row) => row['QUERY PLAN']).join('\n')).toMatch(/gap_by_hour.*\n\s*Index Cond: .*date_bin/);
});
