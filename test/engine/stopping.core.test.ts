import { expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { MAX_IN_FLIGHT, withLostWrites } from '../harness/faults.js';
import { faultyStore } from '../harness/store-faults.js';

const cliFixture = useCliFixtures();

test('SIGKILL while sending loses nothing, and duplicates only what was in flight', async () => {
  const { launchAndStrike, expectRecovery } = await withLostWrites(await cliFixture(), 350);
  expect(await launchAndStrike(15, (run) => run.kill()).exited).toMatchObject({ signal: 'SIGKILL' });
  await expectRecovery(MAX_IN_FLIGHT);
});

test('SIGTERM commits what is in flight and releases the lease, so nothing is duplicated', async () => {
  const { launchAndStrike, expectRecovery, db, queue } = await withLostWrites(await cliFixture(), 350);
  const { code, stderr } = await launchAndStrike(1, (run) => run.signal('SIGTERM')).exited;
  expect({ code, stderr }).toEqual({ code: 1, stderr: expect.stringContaining('stopped by a signal') });

  const repaired = await db.query("SELECT FROM reconciler.gaps WHERE state = 'repaired'");
  expect(await queue.keys()).toHaveLength(repaired.length);
  expect(repaired.length).toBeLessThan(350);
  expect(await db.query('SELECT FROM reconciler.lease')).toEqual([]);
  await expectRecovery(0);
});

test('SIGTERM ends a turn in which the store and the sink hang, and saves what it had', async () => {
  const { launch, db, store, gateway, keys, queue, sqs, reconcile } = await withLostWrites(await cliFixture(), 3);
  await reconcile([], { RECONCILER_MODE: 'observe' });
  const front = await faultyStore(store.endpoint);
  onTestFinished(front.stop);
  front.meddle(({ query }) => query && 'hang');
  gateway.behave(() => 'hang');
  const QUEUE_URL = queue.url.replace(sqs.endpoint, gateway.url);
  const run = launch(['reconcile'], {
    S3_ENDPOINT: front.url,
    QUEUE_URL,
    RECONCILER_STORE_TIMEOUT: '1h',
    RECONCILER_SINK_TIMEOUT: '1h',
  });
  await run.waitUntil(() => gateway.requests.length > 0 && front.calls.some(({ query }) => query));
  run.signal('SIGTERM');

  expect(await run.exited).toMatchObject({ code: 1 });
  expect(await db.query('SELECT FROM reconciler.lease')).toEqual([]);
  expect(await reconcile()).toMatchObject({ code: 0, sent: keys.length });
});
