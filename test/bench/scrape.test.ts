import { expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { scrape } from '../harness/metrics.js';
import { startMonitor } from '../harness/monitor.js';

const cliFixture = useCliFixtures();
const GAPS = 1_000_000;
const SCRAPES = 9;

test.each(['repaired', 'open'])('the time of a scrape with a million %s gaps', { timeout: 600_000 }, async (state) => {
  const { db } = await cliFixture();
  await db.query(`
    INSERT INTO reconciler.gap
      (pipeline_id, key, version_id, kind, etag, written_at, found_by, state, detection_latency, latency_is_bound, max_interval)
    SELECT id, 'file-' || n, '', 'created', md5(n::text), now(), 'scheduled', '${state}', n * interval '1 ms', false, max_interval
    FROM reconciler.pipeline, generate_series(1, ${GAPS}) n`);
  await db.query('VACUUM ANALYZE reconciler.gap');
  const monitor = await startMonitor({ DATABASE_URL: db.url });
  onTestFinished(async () => void (await monitor.kill()));

  const times = [];
  while (times.length < SCRAPES) {
    const startedAt = performance.now();
    const metrics = await scrape(monitor.url);
    times.push(Math.round(performance.now() - startedAt));
    expect(metrics).toMatchObject({
      [`reconciler_gaps{state="${state}"}`]: GAPS,
      reconciler_detection_latency_seconds_count: GAPS,
    });
  }
  const [first] = times;
  console.log(`${state}: first ${first} ms, median ${times.sort((a, b) => a - b)[(SCRAPES - 1) / 2]} ms`);
});
