import { readFileSync } from 'node:fs';
import pg from 'pg';
import { expect, onTestFinished, test, vi } from 'vitest';
import { loadConfig } from '../../lib/config/load.js';
import { relayMetrics } from '../../lib/feed/relay/relay-metrics.js';
import { watchRoutes } from '../../lib/tasks/watch/watch-metrics.js';
import { RULES_TEXT } from '../harness/alert-rules.js';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { scrape } from '../harness/metrics.js';
import { startMonitor } from '../harness/monitor.js';

const cliFixture = useCliFixtures();

async function monitor(env: Record<string, string | undefined>) {
  const child = await startMonitor(env);
  onTestFinished(async () => void (await child.kill()));
  return child;
}

const insertGap = (key: string, origin: string, latency: string, isBound = false) => `
  INSERT INTO reconciler.gap (pipeline_id, key, version_id, kind, etag, written_at, found_by, detection_latency, latency_is_bound, max_interval)
  SELECT id, '${key}', '', 'created', 'e', now(), '${origin}', '${latency}', ${isBound}, max_interval FROM reconciler.pipeline;`;

test("follows a pipeline from never run to repaired, with the job's labels and only a read-only DATABASE_URL", async () => {
  const env = { RECONCILER_NAME: 'uploads', RECONCILER_MINIO_INSTANCE: 'east', RECONCILER_MINIO_TARGET: 'PRIMARY' };
  const { db, put, reconcile } = await cliFixture({ env });
  const { url, get } = await monitor({
    DATABASE_URL: `${db.directUrl}?options=-c%20default_transaction_read_only%3Don`,
  });
  expect(await scrape(url)).toMatchObject({
    reconciler_healthy: 0,
    'reconciler_problem{problem="never_run"}': 1,
    reconciler_watermark_age_seconds: Number.POSITIVE_INFINITY,
  });

  await put('lost');
  await reconcile([], { S3_SECRET_KEY: 'wrong-secret' });
  await reconcile();
  await expect
    .poll(() => scrape(url))
    .toMatchObject({
      reconciler_healthy: 1,
      'reconciler_problem{problem="never_run"}': 0,
      'reconciler_gaps{state="open"}': 0,
      'reconciler_gaps{state="repaired"}': 1,
      'reconciler_runs_total{kind="full",result="succeeded"}': 1,
      'reconciler_runs_total{kind="window",result="failed"}': 1,
      reconciler_detection_latency_seconds_count: 1,
      reconciler_max_interval_seconds: 900,
      reconciler_breaches_total: 0,
    });
  expect((await scrape(url)).reconciler_watermark_age_seconds).toBeLessThan(900);
  expect((await get('/metrics')).body).toContain(
    'reconciler_healthy{pipeline="uploads",minio_instance="east",target_id="PRIMARY"} 1',
  );
});

test('keeps exact latencies apart, counts concurrent finders, and no counter falls when rows are pruned', async () => {
  const { db } = await cliFixture();
  const { url } = await monitor({ DATABASE_URL: db.url });
  await db.query(insertGap('a', 'scheduled', '60s') + insertGap('bound', 'scheduled', '2d', true));
  const slowFinder = new pg.Client(db.directUrl);
  await slowFinder.connect();
  await slowFinder.query(`BEGIN; ${insertGap('b', 'scheduled', '15m')}`);
  await db.query(insertGap('canary', 'drill', '2d'));
  expect(await scrape(url)).toMatchObject({ reconciler_last_breach_age_seconds: Number.POSITIVE_INFINITY });
  await db.query(insertGap('old', 'backfill', '2d'));
  await slowFinder.query('COMMIT').finally(() => slowFinder.end());
  await db.query(`${insertGap('c', 'scheduled', '2d')}
    INSERT INTO reconciler.run (pipeline_id, kind, state) SELECT id, 'window', 'failed' FROM reconciler.pipeline`);

  const counters = {
    'reconciler_gaps_found_total{finding="exact"}': 3,
    'reconciler_gaps_found_total{finding="bound"}': 1,
    'reconciler_gaps_found_total{finding="backfill"}': 1,
    'reconciler_detection_latency_seconds_bucket{le="30"}': 0,
    'reconciler_detection_latency_seconds_bucket{le="60"}': 1,
    'reconciler_detection_latency_seconds_bucket{le="86400"}': 2,
    'reconciler_detection_latency_seconds_bucket{le="+Inf"}': 3,
    reconciler_detection_latency_seconds_sum: 60 + 900 + 172_800,
    reconciler_breaches_total: 2,
    'reconciler_runs_total{kind="window",result="failed"}': 1,
  };
  expect(await scrape(url)).toMatchObject({ ...counters, 'reconciler_gaps{state="open"}': 6 });
  await db.query('DELETE FROM reconciler.gap; DELETE FROM reconciler.run');
  const pruned = await scrape(url);
  expect(pruned).toMatchObject({ ...counters, 'reconciler_gaps{state="open"}': 0 });
  expect(pruned.reconciler_last_breach_age_seconds).toBeLessThan(3600);
});

test('a configured pipeline that the database lacks is unhealthy, and a failed query is a failed scrape', async () => {
  const { db, env, cli } = await cliFixture({ register: false });
  const { url, get } = await monitor(env);
  expect(await get('/metrics')).toMatchObject({ status: 503, body: expect.stringContaining('no reconciler schema') });
  await cli(['migrate'], { S3_BUCKET: undefined });
  expect(await scrape(url)).toMatchObject({ reconciler_healthy: 0, 'reconciler_problem{problem="never_run"}': 1 });

  await db.query('DROP TABLE reconciler.quarantined_message');
  expect(await get('/metrics')).toMatchObject({ status: 500, body: expect.not.stringContaining('reconciler_') });
});

const onePipeline = async () =>
  (await loadConfig({ env: { S3_BUCKET: 'uploads', RECONCILER_MAX_DELIVERY_AGE: '10m' }, overrides: {} })).pipelines;

test("the relay's worst event age lasts a minute, whatever comes after it", async () => {
  const [pipeline] = await onePipeline();
  vi.useFakeTimers({ toFake: ['performance'] });
  onTestFinished(() => void vi.useRealTimers());
  const { registry, observeAge, add } = relayMetrics(() => 0);
  add(pipeline);
  const gauge = async (name: string) =>
    (await registry.getSingleMetric(`reconciler_relay_${name}`)?.get())?.values[0]?.value;
  observeAge(pipeline, 500_000);
  observeAge(pipeline, 10);
  vi.advanceTimersByTime(59_000);
  observeAge(pipeline, 2000);
  expect([await gauge('worst_event_age_seconds'), await gauge('max_delivery_age_seconds')]).toEqual([500, 600]);
  vi.advanceTimersByTime(2000);
  expect(await gauge('worst_event_age_seconds')).toBe(2);
  vi.advanceTimersByTime(60_000);
  expect(await gauge('worst_event_age_seconds')).toBe(0);
});

test('the manual lists exactly the metrics that exist; the rules use no other, and cover every problem', async () => {
  const { db } = await cliFixture();
  await db.query(`
    INSERT INTO reconciler.check_result (kind, pipeline_id, passed, detail)
    SELECT 'drill', id, false, '{"detectionMs": 1500}' FROM reconciler.pipeline;
    UPDATE reconciler.pipeline SET feed = 'none';
    INSERT INTO reconciler.stream_reader (reader, incarnation, retention, expired_at) VALUES ('r', '', '4h', now() - interval '2h');
    INSERT INTO reconciler.feed (pipeline_id, source, reader, read_until)
    SELECT id, 'stream copy', 'r', now() - interval '3h' FROM reconciler.pipeline`);
  const { url, get } = await monitor({ DATABASE_URL: db.url });
  expect(await scrape(url)).toMatchObject({
    reconciler_drill_passed: 0,
    reconciler_drill_detection_seconds: 1.5,
    'reconciler_stream_retention_seconds{stream="copy"}': 14_400,
    'reconciler_stream_lag_seconds{stream="copy"}': expect.closeTo(10_800, -3),
    'reconciler_stream_last_expiry_age_seconds{stream="copy"}': expect.closeTo(7200, -3),
  });

  const ofWatch = (await watchRoutes([])(undefined, new URL('http://127.0.0.1/metrics'))).body;
  const exposed = (await get('/metrics')).body + (await relayMetrics(() => 0).registry.metrics()) + ofWatch;
  const found = (text: string, pattern: RegExp) =>
    [...new Set([...text.matchAll(pattern)].map((match) => match.slice(1).join(' ')))].sort();
  const manual = readFileSync('docs/operations/monitoring.md', 'utf8');
  expect(found(manual, /^\| `(reconciler_\w+)` +\| (\w+)/gm)).toEqual(found(exposed, /^# TYPE (\S+) (\S+)/gm));

  const runbooks = Object.values(
    import.meta.glob('../../docs/runbooks/*.md', { query: '?raw', import: 'default', eager: true }),
  );
  const used = found([RULES_TEXT, manual, ...runbooks].join('\n'), /\b(reconciler_[a-z_]+)/g);
  expect(found(exposed, /^(?:# TYPE )?(reconciler_\w+)/gm)).toEqual(expect.arrayContaining(used));

  const [{ view }] = await db.query("SELECT pg_get_viewdef('reconciler.pipelines') AS view");
  for (const text of [RULES_TEXT, exposed])
    expect(found(text, /problem="(\w+)"/g)).toEqual(found(view, /THEN '(\w+)'::text/g));
});
