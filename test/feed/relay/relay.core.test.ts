import { readFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../../harness/cli-fixture.js';
import { startGateway } from '../../services/gateway.js';
import { startMinio } from '../../services/minio.js';
import { freePort } from '../../services/process.js';

const cliFixture = useCliFixtures();

function notification(bucket: string, key: string, eventName = 's3:ObjectCreated:Put') {
  const s3 = { bucket: { name: bucket }, object: { key, eTag: 'e', sequencer: '18F4724758400647' } };
  const record = { eventVersion: '2.0', eventSource: 'minio:s3', eventTime: '2026-03-10T14:00:00.000Z', eventName, s3 };
  return JSON.stringify({ EventName: eventName, Key: `${bucket}/${key}`, Records: [record] });
}

async function post(url: string, body: BodyInit, token?: string) {
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  const response = await fetch(`${url}/events`, { method: 'POST', body, headers, duplex: 'half' });
  await response.text();
  return response.status;
}

test('it demands one of its tokens, and refuses a body over 1 MiB', async () => {
  const { bucket, queue, startRelay } = await cliFixture({ env: { RELAY_TOKEN: 'old-token, new-token' } });
  const { url } = await startRelay();
  expect(await post(url, notification(bucket, 'none'))).toBe(401);
  expect(await post(url, notification(bucket, 'wrong'), 'old-toke')).toBe(401);
  const tooLarge = notification(bucket, 'large').padEnd(2 ** 20 + 1);
  expect(await post(url, tooLarge, 'new-token')).toBe(413);
  expect(await post(url, new Blob([tooLarge]).stream(), 'new-token')).toBe(413);
  expect(await post(url, notification(bucket, 'at-the-limit').padEnd(2 ** 20), 'old-token')).toBe(200);
  expect(await post(url, notification(bucket, 'small'), 'new-token')).toBe(200);
  expect(await queue.keys()).toEqual(['at-the-limit', 'small']);
  expect((await fetch(`${url}/healthz`)).status).toBe(200);
});

test('it will not listen beyond loopback without a token', async () => {
  const { cli } = await cliFixture({ register: false });
  for (const listen of ['0.0.0.0:0', ':0', '[::]:0']) {
    expect(await cli(['relay', '--listen', listen])).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('RELAY_TOKEN'),
    });
  }
});

test('every event is forwarded as it came, and only what covers a write is recorded', async () => {
  const { bucket, db, queue, startRelay } = await cliFixture();
  const { url } = await startRelay();
  const sent = ['s3:ObjectCreated:PutTagging', 's3:ObjectCreated:Put', 's3:ObjectRemoved:Delete'].map((name) =>
    notification(bucket, 'a', name),
  );
  for (const body of sent) expect(await post(url, body)).toBe(200);
  expect((await queue.drain()).map(({ Body }) => Body)).toEqual(sent);
  await expect
    .poll(() => db.query('SELECT kind, source FROM reconciler.deliveries ORDER BY kind'))
    .toEqual([
      { kind: 'created', source: 'sink' },
      { kind: 'removed', source: 'sink' },
    ]);
  expect(await (await fetch(`${url}/metrics`)).text()).toMatch(/^reconciler_relay_forwarded_total\{.*\} 3$/m);
});

test("other stores' events are forwarded, a test event is no error, and deep nesting is quarantined", async () => {
  const { db, queue, startRelay } = await cliFixture({ register: false, env: { S3_BUCKET: 'data' } });
  const { url } = await startRelay();
  const deep = notification('data', 'deep').replace('"s3":', `"x":${'['.repeat(400_000)}${']'.repeat(400_000)},"s3":`);
  expect(await post(url, deep)).toBe(202);
  for (const name of ['ceph-no-time', 'versitygw', 'test-event-in-records'])
    expect(await post(url, readFileSync(`test/messages/samples/${name}.json`))).toBe(200);
  expect((await queue.records()).map(({ s3 }) => s3.object.key)).toEqual(['in/big.bin', 'in/q1%20report.csv']);
  expect(await db.query('SELECT reason FROM reconciler.quarantined_message')).toEqual([
    { reason: expect.stringContaining('more than 64 levels deep') },
  ]);
});

test('a failure of the sink is answered 5xx and recorded nowhere', async () => {
  const { bucket, db, queue, startRelay } = await cliFixture();
  const { url } = await startRelay(undefined, { QUEUE_URL: `${queue.url}-absent` });
  expect(await post(url, notification(bucket, 'a'))).toBe(503);
  expect(await db.query('SELECT FROM reconciler.deliveries')).toEqual([]);
});

test('an outage is 5xx however long it lasts, but a message that the sink keeps refusing is quarantined', async () => {
  const consumer = await startGateway();
  onTestFinished(consumer.stop);
  const env = { QUEUE_URL: undefined, RECONCILER_WEBHOOK_URL: consumer.url, RECONCILER_SINK_RETRIES: '0' };
  const { bucket, db, startRelay } = await cliFixture({ env });
  const { url } = await startRelay();
  async function answersWhen(status: number, times: number) {
    consumer.behave(() => ({ status }));
    const answers = [];
    while (answers.length < times) answers.push(await post(url, notification(bucket, 'a')));
    return answers;
  }

  expect(await answersWhen(401, 12)).toEqual(Array(12).fill(503));
  expect(await answersWhen(400, 10)).toEqual([...Array(9).fill(503), 202]);
  await expect
    .poll(() => db.query('SELECT reason FROM reconciler.quarantined_message'))
    .toEqual([{ reason: expect.stringContaining('400') }]);
  expect(await db.query('SELECT FROM reconciler.deliveries')).toEqual([]);
});

test('what is malformed or of an unknown bucket is quarantined, and holds up nothing behind it', async () => {
  const listen = `127.0.0.1:${await freePort()}`;
  const store = await startMinio({ webhook: { endpoint: `http://${listen}/events`, queueDir: true } });
  onTestFinished(store.stop);
  const { bucket, db, queue, put, startRelay } = await cliFixture({ store });
  const stranger = await store.createBucket();
  for (const each of [bucket, stranger]) await store.subscribe(each);
  await store.client.putObject(stranger, 'first', 'x');
  await expect.poll(store.queuedEvents).toBe(1);
  await put('behind it');

  const { url } = await startRelay(listen);
  await expect.poll(queue.keys).toEqual(['behind it']);
  await expect.poll(store.queuedEvents).toBe(0);
  const garbage = Buffer.from([0x7b, 0x00, 0xff]);
  expect(await post(url, garbage)).toBe(202);
  const [good] = JSON.parse(notification(bucket, 'beside-a-bad-one')).Records;
  expect(await post(url, JSON.stringify({ Records: [{}, good] }))).toBe(202);

  expect(await queue.keys()).toEqual(['behind it', 'beside-a-bad-one']);
  await expect
    .poll(() => db.query('SELECT reason, body FROM reconciler.quarantined_message ORDER BY id'))
    .toMatchObject([
      { reason: `no pipeline takes key "first" of bucket "${stranger}"` },
      { reason: 'the message is not valid JSON', body: garbage },
      { reason: expect.stringContaining('no S3 event record was found in it') },
    ]);
});
