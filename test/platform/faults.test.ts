import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { MAX_IN_FLIGHT, withLostWrites } from '../harness/faults.js';
import { scrape } from '../harness/metrics.js';
import { startMinio } from '../services/minio.js';
import { startPostgres } from '../services/postgres.js';
import { freePort } from '../services/process.js';

const cliFixture = useCliFixtures();

async function ownPostgres() {
  const postgres = await startPostgres();
  onTestFinished(postgres.stop);
  return { postgres, db: await postgres.createDatabase() };
}

test('SIGKILL at random moments loses nothing, and each kill duplicates only what was in flight', async () => {
  const { launch, launchAndStrike, db, queue, expectRecovery } = await withLostWrites(await cliFixture(), 1500);
  /** Each message that the queue took and the ledger never heard of is a duplicate, now or later. */
  const uncommitted = async () =>
    (await queue.keys()).length - (await db.query("SELECT FROM reconciler.gaps WHERE state = 'repaired'")).length;
  const seed = Date.now();
  const moments = fc.sample(fc.noBias(fc.integer({ min: 1, max: 25 })), { seed, numRuns: 7 });

  // First within 200 ms of its first lease, when it lists; then at a request to the queue.
  for (const moment of moments.slice(0, 3)) {
    const [{ before }] = await db.query('SELECT coalesce(max(fence), 0) AS before FROM reconciler.lease');
    const run = launch(['reconcile'], {
      RECONCILER_LEASE: '1s',
      RECONCILER_LIST_RATE: '5',
      RECONCILER_MODE: 'observe',
    });
    const leads = async () => (await db.query('SELECT FROM reconciler.lease WHERE fence > $1', [before])).length > 0;
    await run.waitUntil(leads);
    await sleep(moment * 8);
    await run.kill();
  }
  for (const moment of moments.slice(3)) {
    const before = await uncommitted();
    expect(await launchAndStrike(moment, (run) => run.kill()).exited).toMatchObject({ signal: 'SIGKILL' });
    expect((await uncommitted()) - before, `seed ${seed}`).toBeLessThanOrEqual(MAX_IN_FLIGHT);
  }
  await expectRecovery(4 * MAX_IN_FLIGHT);
});

test('a crash of Postgres in the middle of a run fails it in one line, and loses nothing', async () => {
  const { postgres, db } = await ownPostgres();
  const { launchAndStrike, expectRecovery } = await withLostWrites(await cliFixture({ db }), 800);
  const { code, stderr } = await launchAndStrike(30, postgres.kill).exited;
  expect({ code, stderr }).toEqual({ code: 1, stderr: expect.stringMatching(/^.*cannot use Postgres.*\n$/) });
  await postgres.restart();
  await expectRecovery(MAX_IN_FLIGHT);
});

test('a restart of Postgres that is over before the run goes on loses nothing', async () => {
  const { postgres, db } = await ownPostgres();
  const { launchAndStrike, expectRecovery } = await withLostWrites(await cliFixture({ db }), 800);
  await launchAndStrike(30, postgres.restart).exited;
  await expectRecovery(MAX_IN_FLIGHT);
});

test('a run that is frozen past its lease while it sends is taken over, and commits nothing when it wakes', async () => {
  const { launchAndStrike, reconcile, db, expectRecovery } = await withLostWrites(await cliFixture(), 800);
  let isFrozen = false;
  const frozen = launchAndStrike(30, (run) => {
    run.signal('SIGSTOP');
    isFrozen = true;
  });
  await frozen.waitUntil(() => isFrozen);
  expect(await reconcile()).toMatchObject({ code: 0, unfinished: { open: 0 } });
  const snapshot = () =>
    Promise.all(['gap', 'outbox', 'run'].map((table) => db.query(`SELECT * FROM reconciler.${table} ORDER BY id`)));
  const before = await snapshot();

  frozen.signal('SIGCONT');
  expect(await frozen.exited).toMatchObject({ code: 1 });
  expect(await snapshot()).toEqual(before);
  await expectRecovery(MAX_IN_FLIGHT);
});

test('a run that is frozen past its lease while it lists counts no page twice and moves no watermark', async () => {
  const { launch, reconcile, db, expectRecovery } = await withLostWrites(await cliFixture(), 2100);
  const frozen = launch(['reconcile'], { RECONCILER_LEASE: '1s', RECONCILER_LIST_RATE: '0.5' });
  await frozen.waitUntil(async () => (await db.query('SELECT FROM reconciler.runs WHERE listed > 0')).length > 0);
  frozen.signal('SIGSTOP');
  expect(await reconcile()).toMatchObject({ code: 0, sent: 2100 });
  const watermark = await db.query('SELECT watermark FROM reconciler.pipelines');

  frozen.signal('SIGCONT');
  await frozen.exited;
  expect(await db.query('SELECT listed::int FROM reconciler.runs')).toEqual(Array(2).fill({ listed: 2100 }));
  expect(await db.query('SELECT watermark FROM reconciler.pipelines')).toEqual(watermark);
  await expectRecovery(0);
});

test("with Postgres down the relay keeps MinIO's queue empty, and records what it forwarded once it is back", async () => {
  const listen = `127.0.0.1:${await freePort()}`;
  const store = await startMinio({ webhook: { endpoint: `http://${listen}/events`, queueDir: true } });
  onTestFinished(store.stop);
  const { postgres, db } = await ownPostgres();
  const { bucket, put, startRelay, queue, reconcile } = await cliFixture({ store, db });
  const relay = await startRelay(listen);
  await store.subscribe(bucket);

  await postgres.kill();
  for (const key of ['a', 'b', 'c']) await put(key);
  await expect.poll(async () => (await scrape(relay.url)).reconciler_relay_kept_events).toBe(3);
  await expect.poll(store.queuedEvents).toBe(0);
  await postgres.restart();
  await expect.poll(() => db.query('SELECT FROM reconciler.deliveries')).toHaveLength(3);

  expect(await reconcile()).toMatchObject({ code: 0, checked: 3, gaps: 0 });
  expect((await queue.keys()).sort()).toEqual([...'abc']);
});

test('a long turn tells of its progress, and SIGTERM ends it even while Postgres hangs', async () => {
  const { launch, db } = await withLostWrites(await cliFixture(), 3);
  const blocker = new pg.Client(db.directUrl);
  await blocker.connect();
  onTestFinished(() => blocker.end());
  await blocker.query('BEGIN; LOCK reconciler.ledger');
  const run = launch(['reconcile']);
  await run.waitForOutput(/^after \d+(\.\d)?s: 0 writes listed, 0 sent; at work on bucket-\w+$/m);
  run.signal('SIGTERM');
  expect(await run.exited).toMatchObject({ code: 1, stderr: expect.stringContaining('cannot use Postgres') });
});
