// Has a release's binary leave work of every kind unfinished, and dumps its database: npm run dump -- VERSION
import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { startFakeAws } from '../../harness/fake-aws.js';
import { startPostgres } from '../../services/postgres.js';
import { startSqs } from '../../services/sqs.js';
import { waitFor } from '../../services/wait.js';
import { ROOT } from '../files.js';
import { buildRelease } from '../releases.js';
import { backfillBucket, DUMPS, dumpRows, KEYS, SOURCES, settingsOf } from './dump.js';

const [release] = process.argv.slice(2);
const [startOld, postgres, sqs] = await Promise.all([buildRelease(release), startPostgres(), startSqs()]);
const db = await postgres.createDatabase();
const buckets = {};

/** Plays on a registered bucket, and keeps what a test needs to go on from there. `play` may give a backfill's id. */
async function record(bucket: string, play: (fixture) => Promise<unknown>, olderKeys: string[] = []) {
  let stop: () => unknown;
  const store = await startFakeAws({ bucket, pageSize: 2, onEnd: (end) => (stop = end) });
  const queue = await sqs.createQueue();
  const access = { S3_ENDPOINT: store.endpoint, S3_ACCESS_KEY: 'any', S3_SECRET_KEY: 'any' };
  const env = { ...access, ...settingsOf(bucket), DATABASE_URL: db.url, QUEUE_URL: queue.url };
  const start = (line: string, ...more: string[]) => startOld([...line.split(' '), ...more], { env });
  async function run(line: string) {
    store.pass(60);
    const { code, stderr } = await start(line).exited;
    assert.equal(code, 0, `${line}: ${stderr}`);
  }
  /** Stops a backfill by a signal once it has sent three more events, and gives its id. */
  async function interruptBackfill(...flags: string[]) {
    store.pass(60);
    const before = (await queue.keys()).length;
    const backfill = start('backfill --yes --rate 1.5 --by test', ...flags);
    await backfill.waitUntil(async () => (await queue.keys()).length >= before + 3);
    backfill.signal('SIGINT');
    return /--resume (\d+)/.exec((await backfill.exited).stdout)[1];
  }
  /** Starts a turn, and gives it once it hangs on the page after this key, or on the first. */
  async function hangRun(after: string | null) {
    store.pass(60);
    let hasAsked = false;
    store.meddle(({ url, isListing }) => {
      hasAsked ||= isListing && url.searchParams.get('continuation-token') === after;
      return hasAsked ? 'hang' : undefined;
    });
    const turn = start('reconcile');
    await waitFor(() => hasAsked);
    return turn;
  }
  const consume = (event) => db.query('SELECT reconciler.record_delivery($1, $2)', [bucket, event]);

  for (const key of olderKeys) store.put(key);
  await run('reconcile');
  store.pass(60);
  const backfillId = await play({ store, queue, run, interruptBackfill, start, hangRun, consume });
  buckets[bucket] = { store: store.state(), sent: await queue.keys(), backfillId };
  await stop();
}

/** Three files. Those that are there stay, since an earlier dump holds their checksums. */
function inventoryOf(bucket: string, events): string {
  const folder = join(ROOT, DUMPS, 'inventories', bucket);
  const manifestFile = join(folder, 'manifest.json');
  if (existsSync(manifestFile)) return manifestFile;
  mkdirSync(join(folder, 'data'), { recursive: true });
  const files = [events.slice(0, 2), events.slice(2, 5), events.slice(5)].map((some, index) => {
    const bytes = gzipSync(
      some.map(({ s3: { object }, eventTime }) => `${object.key},${eventTime},${object.eTag}\n`).join(''),
    );
    writeFileSync(join(folder, `data/${index}.csv.gz`), bytes);
    return { key: `data/${index}.csv.gz`, MD5checksum: createHash('md5').update(bytes).digest('hex') };
  });
  const format = { fileFormat: 'CSV', fileSchema: 'Key, LastModifiedDate, ETag' };
  writeFileSync(manifestFile, JSON.stringify({ sourceBucket: bucket, destinationBucket: 'x', ...format, files }));
  return manifestFile;
}

await record('unfinished-run', async ({ store, hangRun }) => {
  for (const key of KEYS) store.put(key);
  const turn = await hangRun('d');
  await waitFor(async () => (await db.query('SELECT FROM reconciler.gaps')).length === 4);
  await turn.kill();
});

for (const source of SOURCES) {
  for (const isForced of [false, true]) {
    const bucket = backfillBucket(source, isForced);
    await record(bucket, ({ store, interruptBackfill }) => {
      const events = KEYS.map((key) => store.put(key));
      const flags = source === 'keys' ? KEYS.flatMap((key) => ['--key', key]) : [];
      if (source === 'inventory') flags.push('--inventory', inventoryOf(bucket, events));
      return interruptBackfill(...flags, ...(isForced ? ['--force'] : []));
    });
  }
}

await record('every-state', async ({ store, queue, run, interruptBackfill, hangRun, consume }) => {
  store.put('exhausted');
  for (const proofOfLife of ['first', 'second']) {
    await run('reconcile --set maxAttempts=1 --set confirmTimeout=1ms');
    await consume(store.put(proofOfLife));
  }
  for (const key of ['repaired', 'sent', 'superseded', 'dismissed']) store.put(key);
  const late = store.put('late');
  await run('reconcile --set mode=observe');
  await run('gaps dismiss --prefix dismissed --reason test --by test');
  store.remove('superseded');
  await consume(late);
  await run('reconcile');
  await consume((await queue.records()).find(({ s3 }) => s3.object.key === 'repaired'));

  for (const key of KEYS) await consume(store.put(`replay/${key}`));
  const backfillId = await interruptBackfill('--force', '--prefix', 'replay/');
  store.put('open');
  await run('reconcile --set mode=observe');
  store.put('unlisted');
  const turn = await hangRun(null);
  const unfinished = "SELECT FROM reconciler.runs WHERE pipeline = 'every-state' AND state = 'running'";
  await waitFor(async () => (await db.query(unfinished)).length === 2);
  await turn.kill();
  return backfillId;
});

await record(
  'older-objects',
  async ({ store, run }) => {
    store.put('a real loss');
    await run('reconcile --set mode=observe');
    await run('gaps dismiss --state open --reason replica --by test');
  },
  ['before coverage'],
);

await record('failed-turn', async ({ store, start }) => {
  store.meddle(() => ({ status: 403 }));
  assert.equal((await start('reconcile').exited).code, 1);
});

await record('held', async ({ store, start }) => {
  for (const key of KEYS) store.put(key);
  store.pass(60);
  assert.equal((await start('reconcile --set holdAbove=2').exited).code, 1);
});

writeFileSync(join(ROOT, DUMPS, `${release}.sql`), await dumpRows(db));
writeFileSync(join(ROOT, DUMPS, `${release}.json`), JSON.stringify(buckets));
await Promise.all([postgres.stop(), sqs.stop()]);
