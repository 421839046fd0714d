import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { parseDuration } from '../../lib/support/duration.js';
import { pacer } from '../../lib/support/timing.js';
import { codeBlocks, RULES_TEXT } from '../harness/alert-rules.js';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { startMonitor } from '../harness/monitor.js';
import { type Minio, startMinio, WEBHOOK_ID } from '../services/minio.js';
import { freePort, runProgram, startServer, temporaryDirectory } from '../services/process.js';
import { findProgram } from '../services/programs.js';

const cliFixture = useCliFixtures();

const QUEUE_LIMIT = 120;
const LOST = 10;
const MONITOR_TOKEN = 'sesame';
const WRITES_A_SECOND = 2;
/** Its shortest window is then as long as MinIO's cache of its metrics. */
const SPEED_UP = 12;

/** The shipped rules, with this test's queue_limit and a faster clock. */
function fasterRules(): string {
  const faster = (duration: string) => `${(parseDuration(duration) as number) / 1000 / SPEED_UP}s`;
  return RULES_TEXT.replace('vector(100000)', `vector(${QUEUE_LIMIT})`)
    .replace(/(?<=\[|for: )\d+[mhd]\b/g, faster)
    .replace(/(?<=\], |_starttime_seconds < )\d+/g, (seconds) => String(Number(seconds) / SPEED_UP));
}

async function minioToken({ endpoint, accessKey, secretKey }: Minio, home: string): Promise<string> {
  const env = { HOME: home, MC_HOST_minio: endpoint.replace('//', `//${accessKey}:${secretKey}@`) };
  const generated = await runProgram(await findProgram('mc'), ['admin', 'prometheus', 'generate', 'minio'], { env });
  return /bearer_token: (\S+)/.exec(generated)?.[1] as string;
}

/** With the scrape configuration of the manual, at this test's addresses. */
async function startPrometheus(store: Minio, targets: Record<string, string>) {
  const home = temporaryDirectory('prometheus');
  const config = parse(codeBlocks('docs/operations/monitoring.md', 'yaml')[0] as string);
  for (const job of config.scrape_configs)
    job.static_configs[0].targets = [new URL(targets[job.job_name] as string).host];
  config.global = { scrape_interval: '1s', evaluation_interval: '1s' };
  writeFileSync(join(home, 'prometheus.yaml'), stringify(config));
  writeFileSync(join(home, 'rules.yaml'), fasterRules());
  writeFileSync(join(home, 'minio-token'), await minioToken(store, home));
  writeFileSync(join(home, 'monitor-token'), MONITOR_TOKEN);
  const address = `127.0.0.1:${await freePort()}`;
  const flags = ['--config.file=prometheus.yaml', '--storage.tsdb.path=data', `--web.listen-address=${address}`];
  const server = await startServer(await findProgram('prometheus'), flags, {
    cwd: home,
    readyOutput: /ready to receive web/,
  });
  onTestFinished(async () => void (await server.kill()));

  const api = async (path: string) => (await (await fetch(`http://${address}/api/v1/${path}`)).json()).data;
  const query = async (expr: string) => (await api(`query?query=${encodeURIComponent(expr)}`)).result;
  const alertsOf = async (expr: string) => (await query(expr)).map(({ metric }) => metric.alertname);
  return {
    api,
    log: server.output,
    value: async (expr: string) => Number((await query(expr))[0]?.value[1]),
    firing: () => alertsOf('ALERTS{alertstate="firing"}'),
    everFired: () => alertsOf('max_over_time(ALERTS{alertstate="firing"}[1h])'),
  };
}

test('target off, MinIO restarted, queue overflowed: each signal appears in time, with one page, and so does recovery', {
  timeout: 600_000,
}, async () => {
  const listen = `127.0.0.1:${await freePort()}`;
  const store = await startMinio({ webhook: { endpoint: `http://${listen}/events`, queueLimit: QUEUE_LIMIT } });
  onTestFinished(store.stop);
  const env = {
    RECONCILER_MINIO_INSTANCE: 'minio-east',
    RECONCILER_MINIO_TARGET: WEBHOOK_ID,
    RECONCILER_MAX_DELIVERY_AGE: '60s',
  };
  const { bucket, db, queue, put, reconcile, startRelay } = await cliFixture({ store, env });
  await store.subscribe(bucket);
  await reconcile();
  const [relay, monitor] = await Promise.all([
    startRelay(listen),
    startMonitor({ DATABASE_URL: db.url, RECONCILER_MONITOR_TOKEN: MONITOR_TOKEN }),
  ]);
  onTestFinished(async () => void (await monitor.kill()));
  const { api, log, value, firing, everFired } = await startPrometheus(store, {
    minio: store.endpoint,
    'bucket-reconciler-relay': relay.url,
    'bucket-reconciler-monitor': monitor.url,
  });
  const all = (...names: string[]) => expect.arrayContaining(names);
  const pace = pacer(WRITES_A_SECOND);
  let written = 0;
  async function writeUpTo(total: number) {
    while (written < total) await pace().then(() => put(`file-${written++}`));
  }

  await expect.poll(() => value('sum(up)')).toBe(3);
  await expect.poll(() => value('absent(ALERTS)')).toBe(1);
  expect(await value('reconciler_healthy')).toBe(1);

  // The target is off. The writes keep their pace and wait for no alert.
  await relay.kill();
  await writeUpTo(QUEUE_LIMIT * 0.7);
  await expect.poll(store.queuedEvents).toBe(written);

  // MinIO restarts with its backlog; and the relay comes back, but its sink is away.
  const firstStart = await value('minio_node_process_starttime_seconds');
  await store.restart();
  const sinkAway = {
    QUEUE_URL: `http://127.0.0.1:${await freePort()}${new URL(queue.url).pathname}`,
    RECONCILER_SINK_RETRIES: '0',
  };
  const failingRelay = await startRelay(listen, sinkAway);
  await writeUpTo(QUEUE_LIMIT);
  const beforeAnyLoss = await everFired();
  expect(beforeAnyLoss).toEqual(all('MinioQueueFilling', 'MinioDeliveryStalled', 'BucketDeliveryAtRisk'));
  expect(beforeAnyLoss).not.toContain('MinioEventsDropped');
  await expect.poll(store.queuedEvents).toBe(QUEUE_LIMIT);
  await expect.poll(() => value('minio_node_process_starttime_seconds')).toBeGreaterThan(firstStart);

  // The queue overflows.
  await writeUpTo(QUEUE_LIMIT + LOST);
  await expect.poll(() => value('minio_notify_target_failed_events')).toBe(LOST);
  await expect.poll(everFired).toEqual(all('MinioEventsDropped', 'RelayDeliveryFailing', 'RelaySignalsAbsent'));
  expect(await everFired()).not.toContain('BucketDeliveryResumed');
  for (const { annotations } of (await api('alerts')).alerts) expect(annotations.summary).not.toMatch(/<|NaN| {2}/);

  // Recovery.
  await failingRelay.kill();
  // It would otherwise make the schema again once that is dropped below.
  await startRelay(listen, { RECONCILER_MIGRATE: 'false' });
  await expect.poll(everFired).toEqual(all('BucketDeliveryResumed', 'RelayDeliveryAgeHigh'));
  await expect.poll(() => db.query('SELECT FROM reconciler.deliveries')).toHaveLength(QUEUE_LIMIT);
  await reconcile();
  await expect.poll(() => value('reconciler_gaps{state="repaired"}')).toBe(LOST);
  expect(await value('reconciler_detection_latency_seconds_count')).toBe(LOST);
  expect(new Set(await queue.keys()).size).toBe(QUEUE_LIMIT + LOST);
  await expect.poll(async () => (await firing()).filter((name) => /^Minio|Failing|Absent/.test(name))).toEqual([]);
  expect(await value('minio_notify_target_queue_length')).toBe(0);
  expect(await value('sum(1 + changes(ALERTS_FOR_STATE{severity="critical"}[1h]))')).toBe(1);

  // Silence is no green light.
  await Promise.all([store.kill(), db.query('DROP SCHEMA reconciler CASCADE')]);
  await expect.poll(firing).toEqual(all('MinioSignalsAbsent', 'ReconcilerSignalsAbsent', 'ReconcilerNotDetecting'));
  expect(await value('up{job="bucket-reconciler-monitor"}')).toBe(0);
  expect(log()).not.toMatch(/Evaluating rule failed|Expanding alert template failed/);
});
