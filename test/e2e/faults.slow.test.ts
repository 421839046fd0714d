import { expect, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { startFakeAws } from '../harness/fake-aws.js';
import { withLostWrites } from '../harness/faults.js';
import { freePort } from '../services/process.js';

const cliFixture = useCliFixtures();

test('a queue that is down for several runs costs no attempt and no duplicate, and detection goes on', async () => {
  const { reconcile, gaps, db, expectRecovery } = await withLostWrites(await cliFixture(), 30);
  const down = { QUEUE_URL: `http://127.0.0.1:${await freePort()}/0/queue`, RECONCILER_SINK_RETRIES: '0' };
  for (let runs = 0; runs < 3; runs++) {
    const summary = await reconcile([], { ...down, RECONCILER_MAX_ATTEMPTS: '1' });
    expect(summary).toMatchObject({ code: 1, sent: 0, error: expect.stringContaining('30 gaps could not be sent') });
  }
  expect(await gaps()).toMatchObject(Array(30).fill({ state: 'open', attempts: 0 }));
  expect(await db.query("SELECT FROM reconciler.runs WHERE state = 'failed' AND window_checked")).toHaveLength(3);
  await expectRecovery(0);
});

test('a run that is killed while it lists is resumed from its last committed key', async () => {
  const store = await startFakeAws({ pageSize: 2 });
  const env = { S3_ENDPOINT: store.endpoint, S3_BUCKET: store.bucket, RECONCILER_LEASE: '1s' };
  const { launch, reconcile, db, queue } = await cliFixture({ env: { ...env, RECONCILER_LIST_CONCURRENCY: '1' } });
  await reconcile();
  const keys = [...'abcdefg'];
  for (const key of keys) store.put(key);
  store.pass(60);

  store.meddle(({ url }) => (url.searchParams.get('continuation-token') === 'd' ? 'hang' : undefined));
  const killed = launch(['reconcile']);
  await expect.poll(() => db.query('SELECT FROM reconciler.gaps')).toHaveLength(4);
  await killed.kill();
  const starts = [];
  store.meddle(({ url, isListing }) => void (isListing && starts.push(url.searchParams.get('start-after'))));

  expect(await reconcile()).toMatchObject({ code: 0, sent: 7 });
  expect(starts[0]).toBe('d');
  expect((await queue.keys()).sort()).toEqual(keys);
  expect(await db.query('SELECT state, listed::int, gaps::int FROM reconciler.runs ORDER BY id OFFSET 1')).toEqual([
    { state: 'succeeded', listed: 7, gaps: 7 },
    { state: 'succeeded', listed: 7, gaps: 0 },
  ]);
});

test.each([1, -1])("a pod's clock that is off by %d hour changes neither window nor latency", async (hours) => {
  const shift = `const Real = Date, now = () => Real.now() + ${hours * 3_600_000};
    globalThis.Date = class extends Real {
      constructor(...given) { super(...(given.length ? given : [now()])); }
      static now = now;
    };`;
  const env = { NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(shift)}` };
  const { put, reconcile, queue, db } = await cliFixture({ env });
  await put('k');
  expect(await reconcile(['--grace', '10m'])).toMatchObject({ code: 0, listed: 1, checked: 0 });

  // The store's clock is known to a second.
  await expect.poll(async () => (await reconcile()).checked).toBe(1);
  expect(await queue.keys()).toEqual(['k']);
  const sane = `SELECT healthy, watermark <= now() AS past, detection_latency BETWEEN '0s' AND '5m' AS latency
                FROM reconciler.pipelines, reconciler.gaps`;
  expect(await db.query(sane)).toEqual([{ healthy: true, past: true, latency: true }]);
});
