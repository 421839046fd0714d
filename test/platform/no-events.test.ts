import { expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { stateAfter, stateOnArrival } from '../harness/ordering-consumer.js';
import { startGarage } from '../services/garage.js';
import { startGateway } from '../services/gateway.js';
import { startMinio } from '../services/minio.js';
import { startSeaweedFs } from '../services/seaweedfs.js';

const cliFixture = useCliFixtures();

const MULTIPART = Buffer.alloc(6 * 2 ** 20, 'm');

/** `settle` lets the consumer hear of the writes so far. */
async function work({ client }, bucket: string, settle: () => Promise<unknown>) {
  const put = (key: string, content: string | Buffer) => client.putObject(bucket, key, content);
  for (const key of ['007', 'a b+c', 'dir/100% é😀', 'rewritten', 'deleted', 'back']) await put(key, 'first');
  await settle();
  await put('rewritten', 'second');
  await put('brief', 'x');
  for (const key of ['deleted', 'back', 'brief']) await client.removeObject(bucket, key);
  const uploadId = await client.initiateNewMultipartUpload(bucket, 'large', {});
  await settle();
  // Garage dates this at its start, which a run has passed by now.
  const part = await client.uploadPart(
    { bucketName: bucket, objectName: 'large', uploadID: uploadId, partNumber: 1, headers: {} },
    MULTIPART,
  );
  await client.completeMultipartUpload(bucket, 'large', uploadId, [{ part: 1, etag: part.etag }]);
  await put('back', 'again');
  await settle();
}

async function consumer() {
  const gateway = await startGateway();
  onTestFinished(() => gateway.stop());
  const records = () => gateway.requests.flatMap(({ body }) => (body ? JSON.parse(body).Records : []));
  return { url: gateway.url, records, states: () => [stateAfter(records()), stateOnArrival(records())] };
}

async function statesWithMinioEvents() {
  const application = await consumer();
  const store = await startMinio({ webhook: { endpoint: application.url }, env: { MINIO_API_SYNC_EVENTS: 'on' } });
  onTestFinished(() => store.stop());
  const bucket = await store.createBucket();
  await store.subscribe(bucket);
  await work(store, bucket, async () => {});
  return application.states();
}

test.each([
  ['Garage', startGarage],
  ['SeaweedFS', startSeaweedFs],
])("on %s with feed: none, a consumer ends as it does with MinIO's own events", async (_, startStore) => {
  const [store, application, expected] = await Promise.all([startStore(), consumer(), statesWithMinioEvents()]);
  onTestFinished(store.stop);
  const env = {
    QUEUE_URL: undefined,
    RECONCILER_WEBHOOK_URL: application.url,
    RECONCILER_FEED: 'none',
    RECONCILER_EVENTS: 'created,removed',
    RECONCILER_DIALECT: 'minio',
  };
  const { bucket, reconcile, cli } = await cliFixture({ store, env, fed: false });
  // A removal takes two runs.
  const settle = async () => expect([await reconcile(), await reconcile()]).toMatchObject([{ code: 0 }, { code: 0 }]);
  await work(store, bucket, settle);

  expect(Object.keys(expected[0])).toHaveLength(6);
  expect(application.states()).toEqual(expected);
  expect(await reconcile(['--full'])).toMatchObject({ code: 0, sent: 0 });
  expect(application.records()).toHaveLength(11);
  for (const command of ['status', 'doctor']) expect(await cli([command])).toMatchObject({ code: 0 });
});
