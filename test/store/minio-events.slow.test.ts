import { expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { startWatch } from '../harness/watching.js';
import { KMS_KEY_ID } from '../services/minio.js';
import { SERVERS, uploadByForm, useServer } from './servers.js';

const cliFixture = useCliFixtures();
const server = useServer(SERVERS[0]);

const ENCRYPTIONS = [{ SSEAlgorithm: 'AES256' }, { SSEAlgorithm: 'aws:kms', KMSMasterKeyID: KMS_KEY_ID }];

async function encryptedBucket(ApplyServerSideEncryptionByDefault) {
  const { store } = server;
  const fixture = await cliFixture({ store, env: { RECONCILER_EVENTS: 'created,removed' } });
  await store.subscribe(fixture.bucket);
  await store.client.setBucketEncryption(fixture.bucket, { Rule: [{ ApplyServerSideEncryptionByDefault }] });
  return fixture;
}

test.each(ENCRYPTIONS)('a form upload under $SSEAlgorithm is sent only if its event was lost', async (encryption) => {
  const { bucket, cli, reconcile, queue } = await encryptedBucket(encryption);
  for (const key of ['delivered', 'overwritten']) await uploadByForm(server.store, bucket, key);
  const originals = server.originals(bucket);
  expect(originals[0].s3.object.eTag).toHaveLength(96);
  await cli(['record', '-'], {}, JSON.stringify(originals));
  for (const key of ['lost', 'overwritten']) await uploadByForm(server.store, bucket, key);
  for (let run = 0; run < 3; run++) expect(await reconcile()).toMatchObject({ code: 0 });
  expect((await queue.keys()).sort()).toEqual(['lost', 'overwritten']);
});

test('watch repairs such an upload, and a run does not send it again', async () => {
  const { bucket, env, reconcile, queue } = await encryptedBucket(ENCRYPTIONS[0]);
  const watch = await startWatch([], env);
  onTestFinished(watch.kill);
  await watch.connected();
  await uploadByForm(server.store, bucket, 'lost');
  await expect.poll(queue.keys).toEqual(['lost']);
  expect(await reconcile()).toMatchObject({ code: 0, gaps: 0 });
});

test.each([false, true])(
  'a rule that announces reads gets no event from a repair; versioned: %s',
  async (versioned) => {
    const { store, originals } = server;
    const { bucket, put, cli, reconcile, queue } = await cliFixture({ store, versioned });
    await store.setRules(bucket, [{ events: ['s3:ObjectCreated:*', 's3:ObjectAccessed:*'] }]);
    for (const key of ['a', 'a b', 'ab', 'folder/']) await put(key, key.endsWith('/') ? '' : 'x', { album: 'pets' });
    expect(await reconcile()).toMatchObject({ code: 0, sent: 4 });
    expect(originals(bucket).filter(({ eventName }) => eventName.includes('Accessed'))).toEqual([]);
    const reemit = (await queue.records()).find(({ s3 }) => s3.object.key === 'a');
    expect(reemit.s3.object).toMatchObject({ size: 1, userMetadata: { 'X-Amz-Meta-Album': 'pets' } });
    expect((await cli(['doctor'])).stdout).toContain('ObjectAccessed:Head');
  },
);

test("before any event was recorded, a re-emit has MinIO's deployment id and the endpoint", async () => {
  const { store, originals } = server;
  const { bucket, put, reconcile, queue } = await cliFixture({ store });
  await store.subscribe(bucket);
  await put('key');
  await reconcile();
  const id = originals(bucket)[0].responseElements['x-minio-deployment-id'];
  const responseElements = { 'x-minio-deployment-id': id, 'x-minio-origin-endpoint': store.endpoint };
  expect(await queue.records()).toMatchObject([{ responseElements }]);
});

test("a re-emit has the origin of MinIO's own events, though the job uses another address", async () => {
  const { store, originals } = server;
  const { bucket, put, cli, reconcile, queue } = await cliFixture({ store });
  await store.subscribe(bucket);
  await put('delivered');
  const [original] = originals(bucket);
  original.responseElements['x-minio-origin-endpoint'] = 'https://files.example.com';
  await cli(['record', '-'], {}, JSON.stringify(original));
  await put('lost');
  await reconcile();
  expect(await queue.records()).toMatchObject([
    { responseElements: { 'x-minio-origin-endpoint': 'https://files.example.com' } },
  ]);
});
