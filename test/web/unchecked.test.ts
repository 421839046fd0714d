import { afterAll, beforeAll, expect, test } from 'vitest';
import { axisOf } from '../../lib/web/page/charts.js';
import { startMonitor } from '../harness/monitor.js';
import { sectionOf, textOf, unescaped } from '../harness/pages.js';
import { addGaps, addPipeline, hoursAgo, migratedDatabase } from '../harness/sample-day.js';
import type { Database } from '../services/postgres.js';

let db: Database;
let monitor: Awaited<ReturnType<typeof startMonitor>>;
const page = async (path: string) => (await monitor.get(path)).body;

beforeAll(async () => {
  db = await migratedDatabase();
  await addPipeline(db, 'holes', hoursAgo(25 * 24), hoursAgo(0.5));
  await db.query(`
    UPDATE reconciler.pipeline SET pruned_before = now() - interval '20 days';
    INSERT INTO reconciler.late_check (pipeline_id, starts_at, ends_at) SELECT id, now() - ago, now() - ago + length
    FROM reconciler.pipeline, (VALUES (interval '3 days', interval '3 h 40 min'), ('10 hours', '20 seconds')) spans (ago, length);
    INSERT INTO reconciler.operator_action (pipeline_id, action, actor, detail)
    SELECT id, 'assume delivered', 'sam', json_build_object('from', now() - interval '6 hours', 'to', now() - interval '5 hours')
    FROM reconciler.pipeline;
    INSERT INTO reconciler.run (pipeline_id, kind, state, started_at, finished_at, window_checked, window_end, plan)
    SELECT id, 'window', 'succeeded', at, at, true, at, '{}'
    FROM reconciler.pipeline, generate_series(now() - interval '30 days', now(), '10 minutes') at`);
  monitor = await startMonitor({ DATABASE_URL: db.url });
});
afterAll(() => monitor.kill());

const boxesIn = (chart: string, style: string) =>
  [...chart.matchAll(new RegExp(`<rect class="${style}" x="([\\d.]+)%" width="([\\d.]+)%"`, 'g'))].map(
    ([, x, width]) => ({
      from: Number(x),
      to: Number(x) + Number(width),
    }),
  );

test.each(['24h', '7d', '30d'] as const)(
  'over %s, every unchecked span is hatched, and no cell over one is green',
  async (period) => {
    const [gapChart, latencyChart, strip] = sectionOf(await page(`/?period=${period}`), 'holes')
      .split('<figure>')
      .slice(1);
    const axis = axisOf(period, Date.now());
    const spans = await db.query(
      `SELECT reason, greatest(starts_at, $1) AS from, least(ends_at, now() - interval '1 minute') AS to
    FROM reconciler.unchecked_spans WHERE pipeline = 'holes' AND ends_at > $1`,
      [new Date(axis.from)],
    );
    expect(spans.length).toBe({ '24h': 3, '7d': 4, '30d': 6 }[period]);
    for (const span of spans) {
      const [from, to] = [span.from, span.to].map((time) => ((time - axis.from) / axis.length) * 100);
      for (const chart of [gapChart, latencyChart]) {
        const hatch = boxesIn(chart, 'unchecked').find((box) => box.from <= from + 0.02 && box.to >= to - 0.02);
        expect(hatch.to - hatch.from, span.reason).toBeGreaterThan(0.5);
      }
      expect(boxesIn(strip, 'checked').filter((box) => box.from < to - 0.02 && box.to > from + 0.02)).toEqual([]);
    }
    expect(boxesIn(strip, 'checked').length).toBeGreaterThan(40);
  },
);

test('a figure agrees with the list that it links to, and a breach names its own limit', async () => {
  await addPipeline(db, 'mixed', hoursAgo(48), new Date());
  await addGaps(db, 'mixed', [
    {},
    { written_at: hoursAgo(2), detection_latency: '20m' },
    { found_by: 'drill' },
    { found_by: 'backfill' },
  ]);
  await db.query("UPDATE reconciler.pipeline SET max_interval = '1h' WHERE name = 'mixed'");
  const linkOn = (body: string) => `/${unescaped(/href="([^"]*)">list the gaps/.exec(body)[1])}`;
  const card = await page('/?pipeline=mixed');
  expect(textOf(card)).toMatch(/Gaps in 24 hours 2 .* 1 gap over the limit of 15m/);
  expect(textOf(await page(linkOn(card)))).toMatch(/ 2 gaps written .* 20m, over the limit of 15m/);
  const report = await page('/report?pipeline=mixed');
  expect(textOf(report)).toContain('losses 3:');
  expect(textOf(await page(linkOn(report)))).toContain(' 3 gaps written ');
});

test('the list of gaps takes a prefix, however it is written', async () => {
  await addPipeline(db, 'data', hoursAgo(48), new Date());
  await addGaps(db, 'data', [{ key: 'rep/1' }, { key: 'other' }, { key: '/odd/1' }, { key: 'odd/2' }]);
  for (const query of ['prefix=rep/', 'typed=s3://data/rep/', 'typed=/rep/', 'prefix=rep/*', 'prefix=/odd/'])
    expect(textOf(await page(`/gaps?${query}`)), query).toMatch(/ 1 gap last found .*(rep|\/odd)\/1/);
});

test('a month means that month, and a mistyped time keeps its form', async () => {
  expect(textOf(await page('/report?from=2025-11&pipeline=holes'))).toContain(
    '2025-11-01 00:00:00 to 2025-12-01 00:00:00 UTC',
  );
  for (const path of ['/report', '/gaps']) {
    const { status, body } = await monitor.get(`${path}?from=tuesday-ish`);
    expect(status).toBe(400);
    expect(body).toMatch(/value="tuesday-ish".*role="alert">from .*is not a time/s);
  }
});
