import pLimit from 'p-limit';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { numbered, putMany } from '../harness/copied-objects.js';
import { useFaultyFixtures } from '../harness/faulty-fixture.js';
import { storeError } from '../harness/store-faults.js';
import { type Minio, startMinio } from '../services/minio.js';

const faultyFixture = useFaultyFixtures();
let store: Minio;
beforeAll(async () => {
  store = await startMinio();
});
afterAll(() => store.stop());

const headsIn = (calls) => calls.flatMap(({ key }) => key ?? []);
const objectsIn = (records) =>
  Object.fromEntries(records.map(({ s3: { object } }) => [object.key, { ...object, sequencer: '' }]));

test('a flood is verified by a listing made before the send, and says all that HEAD would', async () => {
  const fixture = await faultyFixture({ replicas: 'dismiss' }, { store });
  const { bucket, run, calls, sent, sink, gaps, query, meddle } = fixture;
  const put = (objectName: string, headers = {}, more = '') =>
    store.client.makeRequestAsyncOmit({ method: 'PUT', bucketName: bucket, objectName, headers, query: more }, 'other');
  await putMany(store, bucket, numbered(400, 'k'));
  await put('k00100', {
    'content-type': 'text/csv',
    'cache-control': 'no-cache',
    'x-amz-meta-cost-centre': 'a <7> &+%20',
  });
  await put('k00101', { 'x-amz-server-side-encryption': 'AES256' }, 'x-amz-meta-name=%C3%A9%F0%9F%98%80');
  await put('k00102', {}, 'x-amz-meta-title=a%EF%BF%BDb');
  await put('k00103', { 'X-Amz-Replication-Status': 'REPLICA', 'X-Minio-Source-Replication-Request': 'true' });
  await run({ mode: 'observe' });
  await store.client.removeObject(bucket, 'k00200');
  await put('k00201');

  calls.length = 0;
  expect(await run()).toMatchObject({ sent: 398, superseded: 2, dismissed: 1 });
  expect(headsIn(calls).length).toBeLessThan(20);
  const relisted = objectsIn(sent());
  expect(relisted).not.toHaveProperty('k00200');

  await query('DELETE FROM reconciler.ledger WHERE pipeline_id = $2 AND $1 = $1', fixture.pipelineId);
  await query('DELETE FROM reconciler.gap WHERE pipeline_id = $2 AND $1 = $1', fixture.pipelineId);
  sink.requests.length = 0;
  meddle((call) => (call.query?.has('metadata') ? storeError(403, 'AccessDenied') : undefined));
  await run({}, { full: true });
  expect(objectsIn(sent())).toEqual(relisted);
  expect(await gaps()).toHaveLength(399);
});

test('a listing with metadata that hangs is given up for HEAD', async () => {
  const { bucket, run, meddle } = await faultyFixture({ storeTimeout: '1h' }, { store });
  await putMany(store, bucket, numbered(300));
  meddle(({ query }) => (query?.has('metadata') ? 'hang' : undefined));
  expect(await run()).toMatchObject({ sent: 300 });
});

test.each([20, 150])("%i delete markers of one key do not each list the key's versions", async (markers) => {
  const { bucket, run, calls } = await faultyFixture({ events: 'created,removed' }, { store, versioned: true });
  await pLimit(1).map(Array(markers), async () => {
    await store.client.putObject(bucket, 'k', 'x');
    await store.client.removeObject(bucket, 'k');
  });
  await run({ mode: 'observe' });
  const [newest] = await store.client
    .listObjects(bucket, '', true, { IncludeVersion: true })
    .filter(({ isLatest }) => isLatest)
    .toArray();
  await store.client.removeObject(bucket, 'k', { versionId: newest.versionId });

  calls.length = 0;
  expect(await run()).toMatchObject({ sent: 2 * markers - 1, superseded: 1 });
  expect(calls.filter(({ query }) => query?.get('prefix') === 'k').length).toBeLessThan(8);
});
