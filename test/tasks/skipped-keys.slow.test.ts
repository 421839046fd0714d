import pLimit from 'p-limit';
import { expect, onTestFinished, test } from 'vitest';
import { whileRewriting } from '../harness/copied-objects.js';
import { faultyStore } from '../harness/store-faults.js';
import { useApplications } from '../table/application.js';

const application = useApplications();

/** An application with a versioned bucket, whose MinIO can be made to rewrite a key during one listing request. */
async function setUp(env = {}) {
  const world = await application({ versioned: true, env });
  const front = await faultyStore(world.store.endpoint);
  onTestFinished(front.stop);
  world.env.S3_ENDPOINT = front.url;
  for (const key of ['a', 'z']) await world.put(key);
  const inTurn = pLimit(1);
  const omit = (key: string, isSkipped: () => boolean) =>
    front.meddle(({ query }, forward) => {
      if (query)
        return inTurn(() => (isSkipped() ? whileRewriting(world.store, world.bucket, key, forward) : forward()));
    });

  /** Repeats `work` with a new key, which the first listing request skips, then the second, and so on to the last. */
  async function skippingEachRequest(work: (key: string) => Promise<void>) {
    let [skipped, requests] = [0, 0];
    do {
      const key = `k${++skipped}`;
      requests = 0;
      omit(key, () => ++requests === skipped);
      const { versionId } = await world.lose(key);
      await work(key);
      // Or the commands' samples of the bucket would take ever more requests.
      await world.remove(key, versionId);
    } while (skipped < requests);
    expect(skipped).toBeGreaterThan(1);
  }
  return { ...world, omit, skippingEachRequest };
}

test('check finds an unprocessed object, whichever request skips it', async () => {
  const { findings, skippingEachRequest } = await setUp();
  await skippingEachRequest(async (key) => {
    expect(await findings()).toEqual([`missing ${key}`]);
  });
});

test('a backfill sends a lost event, whichever request skips its key', async () => {
  const { cli, resent, skippingEachRequest } = await setUp();
  await skippingEachRequest(async (key) => {
    expect(await cli(['backfill', '--yes'])).toMatchObject({ code: 0 });
    expect(resent()).toContain(key);
  });
});

test('a replay of one key sends all of its versions, whichever request skips it', async () => {
  const { put, remove, cli, resent, skippingEachRequest } = await setUp();
  await skippingEachRequest(async (key) => {
    const { versionId } = await put(key, 'y');
    expect(await cli(['backfill', '--force', '--yes', '--key', key])).toMatchObject({ code: 0 });
    expect(resent().filter((each) => each === key)).toHaveLength(2);
    await remove(key, versionId);
  });
});

test('a replay sends a null delete marker, which only a listing can confirm, whichever request skips its key', async () => {
  const { store, bucket, remove, cli, resent, skippingEachRequest } = await setUp({
    RECONCILER_EVENTS: 'created,removed',
  });
  await store.client.setBucketVersioning(bucket, { Status: 'Suspended' });
  await skippingEachRequest(async (key) => {
    await remove(key);
    expect(await cli(['backfill', '--force', '--yes', '--key', key])).toMatchObject({ code: 0 });
    expect(resent()).toContain(`removed ${key}`);
  });
});

test('runs send no removal of a key that they skip, and repair its lost event once they list it', async () => {
  const { put, lose, reconcile, resent, omit } = await setUp({
    RECONCILER_EVENTS: 'created,removed',
    RECONCILER_OVERLAP: '1ms',
  });
  await put('k');
  expect(await reconcile()).toMatchObject({ code: 0 });
  await lose('k', 'y');
  omit('k', () => true);
  for (const _ of [1, 2, 3]) await reconcile();
  expect(resent()).toEqual([]);
  omit('k', () => false);
  expect(await reconcile()).toMatchObject({ code: 0 });
  expect(resent()).toEqual(['k']);
});
