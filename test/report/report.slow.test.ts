import { readFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { type CliFixture, useCliFixtures } from '../harness/cli-fixture.js';
import { startMonitor } from '../harness/monitor.js';
import { DATABASE_ONLY } from '../harness/on-call.js';
import { addGaps, addPipeline, hoursAgo } from '../harness/sample-day.js';
import { createDatabase } from '../services/postgres.js';

const cliFixture = useCliFixtures();

async function reportOf({ cli }: CliFixture, ...args: string[]) {
  const { code, stdout } = await cli(['report', '--json', ...args], DATABASE_ONLY);
  return { code, ...JSON.parse(stdout).pipelines[0] };
}

/** Coverage began two days ago, and runs have checked up to so many hours ago. */
const turnBack = ({ db }: CliFixture, hours: number) =>
  db.query(`UPDATE reconciler.coverage SET since = now() - interval '48h', since_by_database = now() - interval '48h';
    UPDATE reconciler.pipeline SET watermark = now() - interval '${hours}h', watermark_by_database = now() - interval '${hours}h'`);

test('an outage shows in the command, in gaps and on the page, and prune does not make it look kept', async () => {
  const fixture = await cliFixture();
  const { cli, reconcile, putBackDated, remove, db } = fixture;
  await reconcile();
  await turnBack(fixture, 5);
  await Promise.all([putBackDated('<lost>', hoursAgo(4)), putBackDated('found by hand', hoursAgo(30))]);
  await cli(['backfill', '--key', 'found by hand', '--yes']);
  await reconcile([], { RECONCILER_MAX_INTERVAL: '1d' });
  const monitor = await startMonitor({ DATABASE_URL: db.url });
  onTestFinished(() => monitor.kill());

  const quiet = ['--from', '24h', '--to', '6h'];
  const [whole, calm, text, gaps, calmGaps, page, calmPage, explained] = await Promise.all([
    reportOf(fixture, '--from', '40h'),
    reportOf(fixture, ...quiet),
    cli(['report', '--from', '3d']),
    cli(['gaps', '--from', '3d', '--to', '1h']),
    cli(['gaps', ...quiet]),
    monitor.get('/report?from=40h'),
    monitor.get('/report?from=24h&to=6h'),
    cli(['explain', 'found by hand']),
  ]);
  expect(whole).toMatchObject({
    code: 3,
    verdict: 'broken',
    losses: 2,
    repaired: 2,
    breachedGaps: [
      { key: 'found by hand', foundBy: 'backfill', maxIntervalSeconds: 900 },
      { key: '<lost>', foundBy: 'reconcile', maxIntervalSeconds: 900 },
    ],
    unchecked: [{ reason: 'checked_late' }],
  });
  expect(calm).toMatchObject({ code: 0, verdict: 'kept', losses: 0 });
  expect(text.stdout).toMatch(/PROMISE BROKEN\n.*2 losses/);
  for (const output of [text.stdout, gaps.stderr])
    expect(output).toMatch(/before coverage began\n.*after the limit had/);
  expect(calmGaps.stderr).not.toContain('warning');
  expect(page.body).toMatch(/badge bad">promise broken<.*after the limit had passed.*&#60;lost&#62;/s);
  expect(calmPage.body).toContain('badge good">promise kept<');
  expect(explained.stdout).toContain('found by a backfill, 1d 6h after the write, over the limit of 15m');

  await Promise.all([remove('<lost>'), remove('found by hand')]);
  const forgetful = { RECONCILER_KEEP_EVIDENCE: '1ms', RECONCILER_KEEP_LEDGER: '1ms' };
  await cli(['prune', '--dry-run'], forgetful);
  expect(await reportOf(fixture, ...quiet)).toMatchObject({ verdict: 'kept' });
  expect(await cli(['prune'], forgetful)).toMatchObject({ code: 0 });
  expect(await reportOf(fixture, '--from', '40h', '--to', '20h')).toMatchObject({
    code: 3,
    losses: 0,
    unchecked: [{ reason: 'pruned' }],
  });
  expect(await db.query("SELECT DISTINCT gaps FROM reconciler.gap_stats WHERE hour < now() - interval '2h'")).toEqual([
    { gaps: null },
  ]);
});

test('it takes a month, refuses what is no period, and does not vouch for what is assumed or has never run', async () => {
  const fixture = await cliFixture();
  const { cli, reconcile } = fixture;
  await reconcile();
  await turnBack(fixture, 0.1);
  await cli(['baseline', '--from', '10h', '--to', '9h', '--reason', 'restored', '--yes']);
  const [month, months, assumed, unknown, ...wrong] = await Promise.all([
    reportOf(fixture, '2025-11', '--tz', 'Europe/Berlin'),
    reportOf(fixture, '--from', '2025-11', '--to', '2026-01'),
    reportOf(fixture, '--from', '24h'),
    cli(['report', '--from', '24h'], { S3_BUCKET: 'another' }),
    ...[[], ['2025-13'], ['yesterday'], ['2025-11', '--to', '1h'], ['--from', '2999-01']].map((args) =>
      cli(['report', ...args]),
    ),
  ]);
  expect(month).toMatchObject({ code: 3, from: '2025-10-31T23:00:00.000Z', to: '2025-11-30T23:00:00.000Z' });
  expect(months).toMatchObject({ from: '2025-11-01T00:00:00.000Z', to: '2026-01-01T00:00:00.000Z' });
  expect(assumed).toMatchObject({ code: 3, unchecked: [{ reason: 'assumed' }] });
  expect(unknown).toMatchObject({ code: 3, stdout: expect.stringContaining('never run') });
  expect(wrong.map(({ code }) => code)).toEqual([2, 2, 2, 2, 2]);
});

test('the history that 0.1.0 left is judged too: its outages, its limits, its backfills and its prunes', async () => {
  const db = await createDatabase();
  await db.query(
    'CREATE SCHEMA reconciler; CREATE TABLE reconciler.migration (version integer, applied_at timestamptz)',
  );
  for (const file of ['001_tables', '002_recording', '003_views', '004_check_results', '005_streams', '006_totals']) {
    await db.query(readFileSync(new URL(`../../sql/${file}.sql`, import.meta.url), 'utf8'));
    await db.query('INSERT INTO reconciler.migration VALUES ($1)', [Number.parseInt(file, 10)]);
  }
  await addPipeline(db, 'old', hoursAgo(100), hoursAgo(0.1));
  await db.query("UPDATE reconciler.pipeline SET max_interval = '2h'");
  await addGaps(db, 'old', [{ written_at: hoursAgo(45), detection_latency: '1h' }], true);
  await db.query("UPDATE reconciler.pipeline SET max_interval = '15m'");
  await addGaps(
    db,
    'old',
    [
      { written_at: hoursAgo(30) },
      { written_at: hoursAgo(20), detection_latency: '10h', found_by: 'backfill', key: 'by a backfill' },
    ],
    true,
  );
  // The oldest runs are pruned. They were hourly, and then every six minutes, but for an outage.
  await db.query(`
    INSERT INTO reconciler.run (pipeline_id, kind, state, window_checked, window_end, started_at, finished_at, plan)
    SELECT 1, 'window', 'succeeded', true, at, at, at,
      json_build_object('checkedUntil', date_part('epoch', lag(at, 1, at - '1h'::interval) OVER (ORDER BY at)) * 1000)
    FROM (SELECT generate_series(32, 50) UNION SELECT generate_series(0.1, 31, 0.1)) ago (hours),
      LATERAL (SELECT now() - hours * interval '1h' AS at) started
    WHERE hours NOT BETWEEN 8 AND 10`);
  const fixture = await cliFixture({ db, register: false });
  expect(await fixture.cli(['migrate'], DATABASE_ONLY)).toMatchObject({ code: 0 });

  const [pruned, hourly, backfilled, outage] = await Promise.all(
    ['60h 55h', '48h 33h', '25h 15h', '12h 1h'].map((span) =>
      reportOf(fixture, '--from', span.split(' ')[0], '--to', span.split(' ')[1]),
    ),
  );
  expect(pruned).toMatchObject({ verdict: 'unproven', unchecked: [{ reason: 'pruned' }] });
  expect(hourly).toMatchObject({ verdict: 'kept', losses: 1, maxIntervalSeconds: [7200] });
  expect(backfilled).toMatchObject({ verdict: 'broken', breachedGaps: [{ key: 'by a backfill' }] });
  expect(outage).toMatchObject({ verdict: 'unproven', unchecked: [{ reason: 'checked_late' }] });
});
