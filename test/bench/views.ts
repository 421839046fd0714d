import assert from 'node:assert/strict';
import { cpus, loadavg } from 'node:os';
import { sql } from 'kysely';
import { rows } from '../../lib/db/database.js';
import { startMonitor } from '../harness/monitor.js';
import { DASHBOARD, EXAMPLES, panelQuery } from '../harness/public-sql.js';
import { build } from '../services/binary.js';
import { IS_TINY, median, ROUNDS } from './measure.js';
import { seededDatabase } from './views/database.js';

// Times the usual queries on a million gaps and ten million ledger rows: npm run bench:views [-- --tiny]

const TARGET_MS = 100;

const [{ db, url, stop }] = await Promise.all([seededDatabase(), build()]);
const monitor = await startMonitor({ DATABASE_URL: url });

type Case = [name: string, work: () => Promise<unknown>];

const query = (name: string, text: string): Case => [name, () => rows(db, sql.raw(text))];

const page = (path: string): Case => [`page ${path}`, async () => assert.equal((await monitor.get(path)).status, 200)];

const panels = (hours: number) =>
  DASHBOARD.panels.map((panel) =>
    query(`Grafana, ${hours}h: ${panel.title}`, panelQuery(panel, { pipeline: 'uploads', hours })),
  );

const usual = [
  ...EXAMPLES.map(({ name, text }) => query(`example: ${name}`, text)),
  ...panels(24),
  ...panels(7 * 24),
  page('/'),
  ...['', 'state=exhausted', 'state=dismissed', 'breached=on', 'key=incoming/0005/', 'key=incoming/', 'key=absent'].map(
    (search) => page(`/gaps?${search}`),
  ),
  page('/gaps?from=49h&to=48h'),
  page('/explain?key=incoming/0500/file-5000000.csv'),
];
const wide = [
  page('/?period=7d'),
  page('/?period=30d'),
  page('/report'),
  page('/report?from=30d'),
  // Its total counts a storm, and reads the index of the pipeline's gaps.
  page('/gaps?pipeline=uploads&from=24h'),
  // A tenth of all gaps, and the oldest: the worst case for a list that shows the newest first.
  page('/gaps?key=incoming/00'),
  ...panels(30 * 24),
];

/** The median of each, after a round that warms the cache. */
async function measure(cases: Case[]): Promise<number[]> {
  const medians = [];
  for (const [name, work] of cases) {
    const times = [];
    for (let round = 0; round <= ROUNDS; round++) {
      const start = performance.now();
      await work();
      if (round > 0) times.push(performance.now() - start);
    }
    const time = median(times);
    console.log(`${time.toFixed(1).padStart(8)} ms ${time < TARGET_MS ? ' ' : '!'} ${name}`);
    medians.push(time);
  }
  return medians;
}

if (IS_TINY) {
  for (const [, work] of [...usual, ...wide]) await work();
  console.log('views works');
} else {
  const [version] = await rows(db, sql<{ server_version: string }>`SHOW server_version`);
  console.log(`Postgres ${version?.server_version}; ${cpus().length} x ${cpus()[0]?.model}; load ${loadavg()[0]}`);
  const slow = (await measure(usual)).filter((time) => time >= TARGET_MS);
  console.log(
    `${usual.length - slow.length} of ${usual.length} are under ${TARGET_MS} ms. Wider ranges have no target:`,
  );
  await measure(wide);
  process.exitCode = slow.length > 0 ? 1 : 0;
}
await monitor.kill();
await stop();
