import { expect, test } from 'vitest';
import { routeMessage } from '../../lib/feed/route.js';
import { parseNotification, recordDelivery } from '../../lib/index.js';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { minioRecord } from '../harness/records.js';
import { sharedMinio } from '../services/minio.js';

const engineFixture = useEngineFixtures();
const KEY = 'in/c++ 100% 5%3A00.txt';

test.each([
  ['none', (sent) => sent.Records[0].s3.object.key],
  ['sns', (sent) => JSON.parse(sent.Message).Records[0].s3.object.key],
  ['eventbridge', (sent) => sent.detail.object.key],
])('with raw keys and the envelope %s, a re-emit has the key as it is, and is recorded', async (envelope, keyIn) => {
  const store = sharedMinio();
  const bucket = await store.createBucket();
  const settings = { eventKeys: 'raw', dialect: 'aws', envelope, confirm: 'consumer' };
  const { run, sink, db, gaps } = await engineFixture({ ...store, bucket }, settings);
  await store.client.putObject(bucket, KEY, 'x');
  await expect.poll(() => run().then(() => sink.requests), { timeout: 10_000 }).toHaveLength(1);

  const [{ body }] = sink.requests;
  expect(keyIn(JSON.parse(body))).toBe(KEY);
  const [event] = parseNotification(body, { eventKeys: 'raw' });
  expect(await recordDelivery(db, bucket, event.record)).toBe(true);
  expect(await gaps()).toMatchObject([{ key: KEY, state: 'repaired' }]);
});

test("each bucket's events are read as its pipelines say, and not at all where they disagree", () => {
  const pipelines = [
    ['a', 'raw'],
    ['b', 'encoded'],
    ['c', 'raw'],
    ['c', 'encoded'],
  ].map(([bucket, eventKeys]) => ({ bucket, eventKeys, prefix: '', suffix: '' }));
  const Records = ['a', 'b', 'c'].map((bucket) => minioRecord(bucket, 'x y'));
  expect(routeMessage({ Records }, pipelines, 'all')).toMatchObject({
    routed: [{ event: { key: 'x+y' } }, { event: { key: 'x y' } }],
    problems: [expect.stringContaining('bucket c differ in eventKeys')],
  });
});
