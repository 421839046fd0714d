import { beforeAll, expect, test } from 'vitest';
import { withDatabase } from '../../lib/db/database.js';
import { readHealth } from '../../lib/db/reports/health.js';
import { readReport } from '../../lib/report/report.js';
import { addGaps, addPipeline, hoursAgo, migratedDatabase } from '../harness/sample-day.js';
import type { Database } from '../services/postgres.js';

let db: Database;
beforeAll(async () => {
  db = await migratedDatabase();
});

const at = (dayAndTime: string) => new Date(`2026-03-${dayAndTime.replace(' ', 'T')}:00Z`);
const update = (pipeline: string, changes: string) =>
  db.query(`UPDATE reconciler.pipeline SET ${changes} WHERE name = $1`, [pipeline]);

function reportOf(name: string, from: Date, to?: Date) {
  return withDatabase({ databaseUrl: db.url }, async (pool) => {
    const health = (await readHealth(pool)).find(({ pipeline }) => pipeline === name);
    return readReport(pool, health, { from: +from, to: to && +to }, 10);
  });
}

/** The report of a day of March, once the view for dashboards agrees with it. */
async function dayOf(pipeline: string, day: number) {
  const report = await reportOf(pipeline, at(`${day} 00:00`), at(`${day + 1} 00:00`));
  const { verdict, losses, repaired, open, breaches, inDoubt, detection, repair } = report;
  const found = await db.query(
    `SELECT verdict, ARRAY[losses, repaired, open, breaches, in_doubt]::int[] AS counts,
      ARRAY[date_part('epoch', detection_max), date_part('epoch', repair_max)] AS worst
    FROM reconciler.daily_report WHERE pipeline = $1 AND day = $2`,
    [pipeline, at(`${day} 00:00`)],
  );
  const worst = [detection?.[2] ?? null, repair?.[2] ?? null];
  expect(found).toEqual([{ verdict, counts: [losses, repaired, open, breaches, inDoubt], worst }]);
  return report;
}

test.each([
  ['sent at once', ['11 00:02'], undefined, 'kept'],
  ['never sent', [], undefined, 'broken'],
  ['sent late', ['11 03:00'], undefined, 'broken'],
  ['reopened and sent at once', ['11 00:02', '12 00:01'], '12 00:00', 'kept'],
  ['reopened and not sent again', ['11 00:02'], '12 00:00', 'broken'],
  ['reopened and sent late', ['11 00:02', '12 03:00'], '12 00:00', 'broken'],
  ['sent late and then reopened', ['11 03:00', '12 00:01'], '12 00:00', 'broken'],
])('the day of a loss that was %s', async (name, sends, reopened, verdict) => {
  const pipeline = name.replaceAll(' ', '-');
  await addPipeline(db, pipeline, at('10 12:00'), at('20 12:00'));
  const times = { written_at: at('11 00:00'), sent_at: sends.map(at), reopened_at: reopened && at(reopened) };
  await addGaps(db, pipeline, [{ ...times, state: 'exhausted' }]);
  expect(await dayOf(pipeline, 11)).toMatchObject({ verdict });
});

test('a loss belongs to the day of its write, whenever and by whom it was found', async () => {
  await addPipeline(db, 'days', at('10 12:00'), at('20 12:00'));
  await addGaps(db, 'days', [
    { written_at: at('10 11:00'), found_by: 'backfill', detection_latency: '5 days' },
    { written_at: at('11 23:59'), detection_latency: '4m', closed_at: at('12 00:09') },
    { written_at: at('11 00:00'), detection_latency: '2m', state: 'exhausted', sent_at: [at('11 00:02')] },
    { written_at: at('11 09:00'), detection_latency: '14m', latency_is_bound: true },
    { written_at: at('11 09:00'), detection_latency: '1h', found_by: 'drill' },
    { written_at: at('12 00:00'), found_by: 'backfill', detection_latency: '3 days', key: 'late' },
    { written_at: at('14 23:00'), detection_latency: '9h', latency_is_bound: true, key: 'slow upload' },
    { written_at: '2020-01-01Z', detected_at: at('16 08:00'), detection_latency: '6 years', latency_is_bound: true },
  ]);
  expect(await dayOf('days', 10)).toMatchObject({
    verdict: 'unproven',
    losses: 0,
    outsideCoverage: 1,
    unchecked: [{ reason: 'before_coverage', from: +at('10 00:00'), to: +at('10 12:00') }],
  });
  expect(await dayOf('days', 11)).toMatchObject({
    verdict: 'kept',
    losses: 3,
    repaired: 2,
    open: 1,
    detection: [120, 240, 240],
    repair: [600, 600, 600],
  });
  expect(await dayOf('days', 12)).toMatchObject({
    verdict: 'broken',
    breachedGaps: [{ key: 'late', foundBy: 'backfill' }],
  });
  expect(await dayOf('days', 14)).toMatchObject({ verdict: 'unproven', doubtfulGaps: [{ key: 'slow upload' }] });
  expect(await dayOf('days', 15)).toMatchObject({ verdict: 'kept', losses: 0 });
  expect(await dayOf('days', 16)).toMatchObject({ verdict: 'unproven', inDoubt: 1 });
  expect(await dayOf('days', 20)).toMatchObject({
    verdict: 'unproven',
    unchecked: [{ reason: 'past_watermark', from: +at('20 12:00'), to: +at('21 00:00') }],
  });
});

test('a period without an end leaves out only what is not yet due', async () => {
  await addPipeline(db, 'running', hoursAgo(48), hoursAgo(0.1));
  await addPipeline(db, 'stopped', hoursAgo(48), hoursAgo(1));
  await addPipeline(db, 'never run', hoursAgo(48));
  const verdictOf = async (...asked: Parameters<typeof reportOf>) => (await reportOf(...asked)).verdict;
  expect(await verdictOf('running', hoursAgo(24))).toBe('kept');
  expect(await verdictOf('running', hoursAgo(24), hoursAgo(0))).toBe('unproven');
  expect(await verdictOf('running', hoursAgo(0.05))).toBe('unproven');
  expect(await verdictOf('stopped', hoursAgo(24))).toBe('unproven');
  expect(await verdictOf('never run', hoursAgo(24))).toBe('unproven');
});

test('a limit that is raised during an outage does not excuse it, and one that is lowered blames no earlier time', async () => {
  const catchUp = "watermark = now() - interval '2m', watermark_by_database = now() - interval '2m'";
  const [outage, lull] = [hoursAgo(2), hoursAgo(0.2)];
  await addPipeline(db, 'raised', hoursAgo(48), outage);
  await update('raised', "max_interval = '3h'");
  await update('raised', catchUp);
  const raised = await reportOf('raised', hoursAgo(24), hoursAgo(0.1));
  expect(raised).toMatchObject({ limits: [900_000], unchecked: [{ reason: 'checked_late', from: +outage }] });
  expect(raised.unchecked[0].to).toBeGreaterThanOrEqual(+lull - 3 * 60_000);
  expect(raised.unchecked[0].to).toBeLessThanOrEqual(+hoursAgo(0.25));

  await addPipeline(db, 'lowered', hoursAgo(48), lull);
  await update('lowered', "max_interval = '5m'");
  await update('lowered', catchUp);
  expect(await reportOf('lowered', hoursAgo(24))).toMatchObject({ verdict: 'kept' });
  expect((await reportOf('lowered', hoursAgo(24), hoursAgo(-1))).limits).toEqual([900_000, 300_000]);
});

test("time that windowed runs miss, or that only the store's fast clock vouches for, is not checked", async () => {
  await addPipeline(db, 'dates', at('10 00:00'), at('20 00:00'));
  await update('dates', "undated_key = 'k', last_full_at = '2026-03-15Z'");
  expect(await dayOf('dates', 14)).toMatchObject({ verdict: 'kept' });
  expect(await dayOf('dates', 15)).toMatchObject({ verdict: 'unproven', unchecked: [{ reason: 'dates_mismatch' }] });

  await db.query(`
    INSERT INTO reconciler.pipeline (name, bucket, prefix, suffix, events, confirm, mode, max_interval, full_every, watermark, watermark_by_database)
    VALUES ('fast', 'b', '', '', '{created}', 'sink', 'repair', '15m', '24h', '2026-03-20Z', '2026-03-15Z');
    INSERT INTO reconciler.coverage (pipeline_id, prefix, suffix, kind, since)
    SELECT id, '', '', 'created', '2026-03-10Z' FROM reconciler.pipeline WHERE name = 'fast'`);
  expect(await dayOf('fast', 16)).toMatchObject({ verdict: 'unproven', unchecked: [{ reason: 'past_watermark' }] });
});

test('a condition on the day reaches the index', async () => {
  await addPipeline(db, 'large', at('10 00:00'));
  await addGaps(db, 'large', Array(3000).fill({ written_at: at('11 01:00') }));
  const plan = await db.query(`
    ANALYZE;
    EXPLAIN SELECT * FROM reconciler.daily_report WHERE day > now() - interval '7 days'`);
  expect(plan.map((row) => row['QUERY PLAN']).join('\n')).toMatch(/gap_by_hour.*\n\s*Index Cond: .*date_bin/);
});
