import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { markFed } from '../harness/fed.js';
import { start } from '../services/binary.js';
import { startPostgres } from '../services/postgres.js';
import { freePort } from '../services/process.js';
import { startSqs } from '../services/sqs.js';
import { measure } from './measure.js';
import { BUCKETS, seed, startSeededMinio } from './seed.js';

type Env = Record<string, string>;
export type Fixture = Awaited<ReturnType<typeof startFixture>>;

/** Turns adopted rows into those of MinIO's own events, which are longer and take more work to compare. */
const AS_EVENTS = `UPDATE reconciler.ledger SET from_listing = false, source = 'sink',
  sequencer = upper(to_hex((extract(epoch FROM event_time) * 1e9)::bigint + 1))`;

/** Holds each request back, as a distant store would, and counts the listings. */
async function startProxy(upstream: string, delayMs: number) {
  const listings: string[] = [];
  const server = createServer({ noDelay: true }, (client) => {
    const store = connect({ host: '127.0.0.1', port: Number(new URL(upstream).port), noDelay: true });
    client.on('data', (chunk) => {
      listings.push(...(chunk.toString().match(/^GET \S*list-type=2\S*/) ?? []));
      setTimeout(() => store.write(chunk), delayMs);
    });
    store.on('error', () => client.destroy()).pipe(client);
    client.on('error', () => {}).on('close', () => store.destroy());
  });
  const port = await freePort();
  await once(server.listen(port, '127.0.0.1').unref(), 'listening');
  return { url: `http://127.0.0.1:${port}`, listings };
}

export async function startFixture() {
  const [minio, postgres, sqs] = await Promise.all([
    startSeededMinio(),
    startPostgres({ settings: { fsync: 'on', full_page_writes: 'on' } }),
    startSqs(),
  ]);

  /** A registered pipeline with a database and a queue of its own. */
  async function pipeline(settings: Env, launch = start) {
    const [db, queue] = await Promise.all([postgres.createDatabase(), sqs.createQueue()]);
    const env = { ...minio.env, DATABASE_URL: db.url, QUEUE_URL: queue.url, ...settings };
    const cli = (args: string[], more: Env = {}) => measure(() => launch(args, { env: { ...env, ...more } }));
    await cli(['migrate']);
    if (launch === start) await markFed(db);

    /** A full run, which must check that many objects and find that many gaps. */
    async function fullRun(checked: number, more: Env = {}, gaps = 0) {
      const measured = await cli(['reconcile', '--full', '--json', '--grace', '0s'], more);
      const [summary] = JSON.parse(measured.stdout).pipelines;
      assert.deepEqual([summary.checked, summary.gaps, summary.sent], [checked, gaps, gaps]);
      return measured;
    }
    /** Leaves no work of the set-up to the time that is measured. */
    async function settle() {
      for (const statement of ['VACUUM ANALYZE', 'CHECKPOINT']) await db.query(statement);
    }
    /** Puts every object in the ledger, and gives how long `baseline` took for that. */
    async function fillLedger() {
      const measured = await cli(['baseline']);
      for (const statement of [AS_EVENTS, 'VACUUM FULL reconciler.ledger']) await db.query(statement);
      await settle();
      return measured;
    }
    return { db, queue, env, cli, fullRun, settle, fillLedger };
  }

  return {
    minio,
    postgres,
    sqs,
    pipeline,
    proxy: (delayMs: number, upstream = minio.endpoint) => startProxy(upstream, delayMs),
    /** A pipeline over a bucket, which is seeded if it is one of BUCKETS, with every object in its ledger. */
    async delivered(bucket: string, settings: Env = {}, launch = start) {
      if (bucket in BUCKETS) await seed(minio, bucket, BUCKETS[bucket]);
      const made = await pipeline({ S3_BUCKET: bucket, ...settings }, launch);
      return { ...made, baseline: await made.fillLedger() };
    },
    stop: () => Promise.all([minio.stop(), postgres.stop(), sqs.stop()]),
  };
}
