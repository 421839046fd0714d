import assert from 'node:assert/strict';
import { startMonitor } from '../harness/monitor.js';
import type { Fixture } from './fixture.js';
import { median, type Result, secondsOf, sized } from './measure.js';

const GAPS = sized(1_000_000, 1000);
const SCRAPES = sized(9, 1);

export async function* scrape(fixture: Fixture): AsyncGenerator<Result> {
  for (const state of ['repaired', 'open']) {
    const { db, settle } = await fixture.pipeline({ S3_BUCKET: 'any' });
    await db.query(`
      INSERT INTO reconciler.gap
        (pipeline_id, key, version_id, kind, etag, written_at, found_by, state, detection_latency, latency_is_bound, max_interval)
      SELECT id, 'file-' || n, '', 'created', md5(n::text), now(), 'scheduled', '${state}', n * interval '1 ms', false, max_interval
      FROM reconciler.pipeline, generate_series(1, ${GAPS}) n`);
    await settle();
    const monitor = await startMonitor({ DATABASE_URL: db.url });
    const counted = new RegExp(`^reconciler_gaps\\{.*state="${state}".*\\} ${GAPS}$`, 'm');
    const times = [];
    while (times.length < SCRAPES) {
      const { seconds } = await secondsOf(async () => assert.match((await monitor.get('/metrics')).body, counted));
      times.push(Math.round(seconds * 1000));
    }
    await monitor.kill();
    yield { work: `a scrape with 1,000,000 ${state} gaps`, figure: `first ${times[0]} ms, median ${median(times)} ms` };
  }
}
