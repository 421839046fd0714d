import { expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { startMinio } from '../services/minio.js';
import { freePort } from '../services/process.js';

const cliFixture = useCliFixtures();
const numbered = (amount: number) => Array.from({ length: amount }, (_, n) => `file-${String(n).padStart(2, '0')}`);

test('the 30 events that overflow a queue_limit of 20 are re-emitted, each with a latency, and only once', async () => {
  const listen = `127.0.0.1:${await freePort()}`;
  const store = await startMinio({ webhook: { endpoint: `http://${listen}/events`, token: 'sesame', queueLimit: 20 } });
  onTestFinished(store.stop);
  const { bucket, db, queue, put, reconcile, startRelay, gaps } = await cliFixture({
    store,
    env: { RELAY_TOKEN: 'sesame' },
  });
  await store.subscribe(bucket);

  for (const [index, key] of numbered(50).entries()) {
    await put(key);
    await expect.poll(store.queuedEvents).toBe(Math.min(index + 1, 20));
  }
  await startRelay(listen);
  await expect.poll(store.queuedEvents).toBe(0);
  await expect.poll(() => db.query('SELECT key FROM reconciler.deliveries')).toHaveLength(20);

  expect(await reconcile()).toMatchObject({ code: 0, listed: 50, checked: 50, gaps: 30, sent: 30 });
  expect((await queue.keys()).sort()).toEqual(numbered(50));
  expect(await gaps()).toMatchObject(
    numbered(50)
      .slice(20)
      .map((key) => ({ key, state: 'repaired', attempts: 1, breached: false, latency_is_bound: false })),
  );
  const latencies = await db.query(`
    SELECT FROM reconciler.gaps
    WHERE detection_latency > '0s' AND abs(extract(epoch FROM detected_at - written_at - detection_latency)) < 5`);
  expect(latencies).toHaveLength(30);

  expect(await reconcile()).toMatchObject({ code: 0, checked: 50, gaps: 0, sent: 0 });
  expect(await queue.keys()).toHaveLength(50);
});

test('after MinIO is killed with events in memory, one run leaves an event in the queue for every object', async () => {
  const listen = `127.0.0.1:${await freePort()}`;
  const store = await startMinio({ webhook: { endpoint: `http://${listen}/events` } });
  onTestFinished(store.stop);
  const { bucket, db, queue, put, reconcile, startRelay } = await cliFixture({ store });
  const relay = await startRelay(listen);
  await store.subscribe(bucket);
  await put('delivered');
  await expect.poll(() => db.query('SELECT key FROM reconciler.deliveries')).toHaveLength(1);

  relay.signal('SIGSTOP');
  for (const key of numbered(50)) await put(key);
  await store.kill();
  await relay.kill();
  await store.restart();
  expect(await queue.keys()).toEqual(['delivered']);

  expect(await reconcile()).toMatchObject({ code: 0, gaps: 50, sent: 50 });
  expect((await queue.keys()).sort()).toEqual(['delivered', ...numbered(50)]);
});
