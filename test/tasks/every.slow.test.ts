import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { faultyStore } from '../harness/store-faults.js';
import { startGateway } from '../services/gateway.js';
import { sharedMinio } from '../services/minio.js';
import { startPostgres } from '../services/postgres.js';
import { temporaryDirectory } from '../services/process.js';

const cliFixture = useCliFixtures();
const EVERY = ['reconcile', '--every', '100ms'];

test('it outlives outages of the store, the sink and Postgres, and ends in good order', async () => {
  const [postgres, store, sink] = await Promise.all([
    startPostgres(),
    startGateway(sharedMinio().endpoint),
    startGateway(),
  ]);
  onTestFinished(() => void Promise.all([postgres.stop(), store.stop(), sink.stop()]));
  const env = {
    S3_ENDPOINT: store.url,
    QUEUE_URL: undefined,
    RECONCILER_WEBHOOK_URL: sink.url,
    RECONCILER_LEASE: '2s',
  };
  const { launch, put } = await cliFixture({ db: await postgres.createDatabase(), env });
  const job = launch([...EVERY, '--time-limit', '3s']);
  const hasArrived = (key: string) => sink.requests.some(({ body }) => body.includes(key));
  const errors = () => job.stderr().match(/^error: /gm)?.length ?? 0;

  const outages = {
    'store-down': [store.stop, store.listen],
    'sink-down': [sink.stop, sink.listen],
    'postgres-down': [postgres.kill, postgres.restart],
  };
  await put('all-well');
  await job.waitUntil(() => hasArrived('all-well'));
  for (const [key, [begin, end]] of Object.entries(outages)) {
    await begin();
    await put(key);
    const before = errors();
    await job.waitUntil(() => errors() >= before + 2, `two failed turns with ${key}`);
    expect(hasArrived(key)).toBe(false);
    await end();
    await job.waitUntil(() => hasArrived(key), `the repair after ${key}`);
  }
  expect(await job.stop()).toMatchObject({ code: 0 });
}, 120_000);

test('a turn that outlasts the interval is not joined by another, and SIGTERM in it leaves its run to the next', async () => {
  const front = await faultyStore(sharedMinio().endpoint);
  onTestFinished(front.stop);
  const { launch, put, reconcile, db, queue } = await cliFixture({ env: { S3_ENDPOINT: front.url } });
  await put('lost');
  expect(await reconcile()).toMatchObject({ sent: 1 });
  await put('later');
  front.meddle(({ query }) => (query?.has('list-type') ? 'hang' : undefined));
  const job = launch([...EVERY, '--set', 'storeTimeout=1s', '--time-limit', '2s']);
  await job.waitUntil(() => job.stderr().match(/^error: /gm)?.length === 2);
  expect(await job.stop()).toMatchObject({ code: 0 });
  // Turns that began every 100 ms would have ended by the dozen.
  expect(job.stderr().match(/^error: /gm).length).toBeLessThanOrEqual(3);
  expect(await db.query('SELECT FROM reconciler.lease WHERE expires_at > now()')).toEqual([]);

  front.meddle();
  expect(await reconcile()).toMatchObject({ code: 0 });
  expect(await queue.keys()).toEqual(['lost', 'later']);
});

test("one pipeline's emitRate delays no other pipeline's detection", async () => {
  const { launch, cli, store, bucket, put, queue, db } = await cliFixture({ register: false });
  const other = await store.createBucket();
  const file = join(temporaryDirectory('config'), 'two.yaml');
  writeFileSync(file, JSON.stringify({ pipelines: [{ bucket, emitRate: 0.001 }, { bucket: other }] }));
  const env = { S3_BUCKET: undefined };
  await cli(['reconcile', '--config', file], env);
  for (const key of ['slow-1', 'slow-2']) await put(key);
  const job = launch([...EVERY, '--config', file], env);
  await job.waitUntil(async () => (await queue.keys()).length === 1);

  for (const key of ['quick-1', 'quick-2']) {
    await store.client.putObject(other, key, 'x');
    await job.waitUntil(async () => (await queue.keys()).includes(key), `the repair of ${key}`);
  }
  const slowRuns = await db.query('SELECT state FROM reconciler.runs WHERE pipeline = $1 ORDER BY id', [bucket]);
  expect(slowRuns).toEqual([{ state: 'succeeded' }, { state: 'sending' }]);
  expect(await job.stop()).toMatchObject({ code: 0 });
});

test("a pipeline's own emitRate does not delay its detection beyond maxInterval", async () => {
  const env = { RECONCILER_EMIT_RATE: '0.001', RECONCILER_MAX_INTERVAL: '6s' };
  const { launch, put, queue, gaps } = await cliFixture({ env });
  for (const key of ['a', 'b', 'c', 'd']) await put(key);
  const job = launch(EVERY);
  await job.waitUntil(async () => (await queue.keys()).length > 0);
  await put('later');
  await job.waitUntil(async () => (await gaps()).length === 5, 'the gap of the later write');
  expect(job.stderr()).toContain('stopped at the time limit of 3s');
});

test.each([
  [['reconcile', '--every', '5'], {}, 'with a unit'],
  [['reconcile', '--every', '1h'], {}, 'raise maxInterval'],
  [[...EVERY, '--full'], {}, 'cannot be used with'],
  [EVERY, { QUEUE_URL: undefined }, 'QUEUE_URL'],
  [EVERY, { S3_BUCKET: undefined }, 'S3_BUCKET'],
])('%j with %j is refused', async (args, env, cause) => {
  const { cli } = await cliFixture();
  expect(await cli(args, env)).toMatchObject({ code: 2, stderr: expect.stringContaining(cause) });
});
