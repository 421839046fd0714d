import { afterAll, beforeAll, expect, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { knowable } from '../harness/records.js';
import { startGateway } from '../services/gateway.js';
import { startMinio } from '../services/minio.js';

const cliFixture = useCliFixtures();
let webhook;
let store;

beforeAll(async () => {
  webhook = await startGateway();
  store = await startMinio({ webhook: { endpoint: `${webhook.url}/events` } });
});
afterAll(async () => {
  await store.stop();
  await webhook.stop();
});

test.each([false, true])(
  'a re-emit equals the real event in all that can be known (versioned: %s)',
  async (versioned) => {
    const { bucket, queue, put, reconcile } = await cliFixture({ store, versioned });
    await store.subscribe(bucket);
    await put("reports/Q1 é~*!'()+.csv", 'a,b', {
      'Content-Type': 'text/csv',
      'Cache-Control': 'no-cache',
      'Content-Disposition': 'inline',
      'x-amz-meta-cost-centre': 'north 7',
      'x-amz-storage-class': 'REDUCED_REDUNDANCY',
    });
    await put('empty', '');
    await put('folder/', '');
    const captured = () =>
      webhook.requests.filter(({ body }) => body.includes(bucket)).map(({ body }) => JSON.parse(body));
    await expect.poll(captured).toHaveLength(3);

    expect(await reconcile()).toMatchObject({ code: 0, sent: 3 });
    const reemits = await queue.bodies();
    for (const original of captured()) {
      const reemit = reemits.find(({ Key }) => Key === original.Key);
      expect(knowable(reemit)).toEqual(knowable(original));
      const [{ eventTime, responseElements, s3 }] = reemit.Records;
      expect(BigInt(Date.parse(eventTime)) * 1_000_000n).toBe(BigInt(`0x${s3.object.sequencer}`));
      expect(responseElements).toEqual({
        'x-amz-request-id': expect.stringMatching(/^[\dA-F]{16}$/),
        'x-amz-id-2': expect.any(String),
        'x-minio-deployment-id': expect.any(String),
        'x-minio-origin-endpoint': expect.any(String),
        'x-reconciler-gap': expect.stringMatching(/^\d+$/),
      });
    }
  },
);
