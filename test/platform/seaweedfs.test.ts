import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import { expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { numbered } from '../harness/copied-objects.js';
import { stateAfter } from '../harness/ordering-consumer.js';
import { minioRecord } from '../harness/records.js';
import { startSeaweedFs } from '../services/seaweedfs.js';

const cliFixture = useCliFixtures();

test('on SeaweedFS, lost writes, a lost rewrite and a lost delete are each sent once', async () => {
  const store = await startSeaweedFs();
  onTestFinished(store.stop);
  const { bucket, put, remove, cli, reconcile, queue } = await cliFixture({
    store,
    env: { RECONCILER_EVENTS: 'created,removed' },
  });
  const lost = ['007', 'a b+c', 'dir/100% é😀', 'dir/sub/<&>'];
  const expected = {};
  for (const key of [...lost, 'delivered']) expected[key] = (await put(key)).etag;
  const original = minioRecord(bucket, 'delivered', {
    eventTime: new Date().toISOString(),
    object: { eTag: expected.delivered },
  });
  expect(await cli(['record', '-'], {}, JSON.stringify(original))).toMatchObject({ code: 0 });

  expect(await reconcile()).toMatchObject({ code: 0, checked: 5, gaps: 4, sent: 4 });
  expect((await queue.keys()).sort()).toEqual(lost);
  expect(await queue.records()).toMatchObject(Array(4).fill({ eventSource: 'aws:s3', s3: { object: { size: 1 } } }));

  // Its listing has whole seconds, so the same bytes are a new write only after two of them.
  await sleep(2100);
  await put('delivered');
  await remove('a b+c');
  delete expected['a b+c'];
  expect(await reconcile()).toMatchObject({ code: 0, gaps: 1, sent: 1 });
  expect(await reconcile()).toMatchObject({ code: 0, gaps: 1, sent: 1 });
  expect(await reconcile()).toMatchObject({ code: 0, gaps: 0, sent: 0 });
  expect(stateAfter([original, ...(await queue.records())])).toEqual(expected);
});

test('with a wrong storeType, a listing of SeaweedFS is still whole', async () => {
  const store = await startSeaweedFs();
  onTestFinished(store.stop);
  const { put, reconcile } = await cliFixture({ store, env: { RECONCILER_MODE: 'observe' } });
  // It lists a folder before the keys that continue the folder's name, which is not byte order.
  const keys = ['a/', 'a-b/', 'a.', 'b/c/', 'b/c-'].flatMap((prefix) => numbered(900, prefix));
  await pLimit(8).map(keys, (key) => put(key, ''));
  for (const RECONCILER_STORE_TYPE of ['minio', 'minio', 'aws'])
    expect(await reconcile(['--full'], { RECONCILER_STORE_TYPE })).toMatchObject({ code: 0, listed: keys.length });
});
