import { createHash, randomBytes } from 'node:crypto';
import { expect, onTestFinished, test } from 'vitest';
import { useBadDays } from '../harness/bad-day.js';
import { numbered } from '../harness/copied-objects.js';
import { useRigs } from '../harness/rig.js';
import { storeError } from '../harness/store-faults.js';
import { createCertificates } from '../services/certificates.js';
import { sharedMinio, startMinio } from '../services/minio.js';

const badDay = useBadDays();
const rig = useRigs();

test('210 gaps whose HEAD gets SlowDownRead block no fresh loss, and each keeps its own error', async () => {
  const { put, meddle, turnUntil, tryRun, run, accepted, gaps, calls } = await badDay();
  await put(...numbered(210, 'bad-'));
  meddle(({ key }) => (key?.startsWith('bad-') ? storeError(503, 'SlowDownRead') : undefined));
  expect(await tryRun()).toMatchObject({ exitCode: 1, error: expect.stringContaining('210 gaps could not be sent') });
  for (const { key, state, attempts, last_error } of await gaps())
    expect([state, attempts, last_error]).toEqual(['open', 0, expect.stringMatching(`"${key}" with 503 SlowDownRead`)]);

  await put('fresh');
  calls.length = 0;
  await turnUntil(() => accepted.length > 0);
  expect(accepted).toEqual(['fresh']);
  expect(calls.filter(({ key }) => key).length, 'HEADs until then').toBeLessThan(4 * 210);
  meddle();
  expect(await run()).toMatchObject({ sent: 210 });
});

test('objects whose HEAD hangs hold up none behind them', async () => {
  const { put, meddle, turnUntil, accepted } = await badDay();
  await put(...numbered(40, 'bad-'));
  await put('fresh');
  meddle(({ key }) => (key?.startsWith('bad-') ? 'hang' : undefined));
  await turnUntil(() => accepted.length > 0, { storeTimeout: '1h' });
  expect(accepted).toEqual(['fresh']);
});

test('a webhook that answers 500 to 40 messages gets a later one, and each of the 40 once in every turn', async () => {
  const { put, meddleWithSink, tryRun, accepted, sentKeys, sink, gaps } = await badDay();
  const bad = numbered(40, 'bad-');
  await put(...bad);
  await put('later');
  meddleWithSink((key) => (bad.includes(key) ? { status: 500 } : undefined));
  expect(await tryRun()).toMatchObject({ exitCode: 1, sent: 1 });
  expect(accepted).toEqual(['later']);

  const healed = bad.pop();
  sink.requests.length = 0;
  expect(await tryRun()).toMatchObject({ exitCode: 1, sent: 1 });
  expect(sentKeys().sort()).toEqual([...bad, healed]);
  expect((await gaps()).filter(({ state }) => state === 'open')).toMatchObject(
    bad.map((key) => ({ key, attempts: 0, last_error: expect.stringContaining('HTTP 500') })),
  );
});

test('messages on which the sink hangs go to the back of the line, even when a stop cuts them short', async () => {
  const { put, meddleWithSink, turnUntil, accepted, sink } = await badDay({ sinkTimeout: '1h' });
  await put(...numbered(16, 'bad-'));
  meddleWithSink((key) => (key.startsWith('bad-') ? 'hang' : undefined));
  await put('later');
  await turnUntil(() => sink.requests.length >= 16);
  await turnUntil(() => accepted.length > 0 && !meddleWithSink(() => ({ status: 500 })), { sinkTimeout: '500ms' });
  expect(accepted).toEqual(['later']);
});

test('a sink that gives no answer is given up for the turn, and what was not tried goes first in the next', async () => {
  const { put, meddleWithSink, tryRun, sink, sentKeys } = await badDay({ sinkTimeout: '50ms' });
  await put(...numbered(200));
  meddleWithSink(() => 'hang');
  expect(await tryRun()).toMatchObject({ exitCode: 1, error: expect.stringContaining('200 gaps could not be sent') });
  const tried = sentKeys();
  expect(tried.length).toBeLessThanOrEqual(64 + 16);

  meddleWithSink();
  sink.requests.length = 0;
  expect(await tryRun({ sinkTimeout: '1m' })).toMatchObject({ ok: true, sent: 200 });
  expect(
    sentKeys()
      .slice(0, 20)
      .filter((key) => tried.includes(key)).length,
  ).toBeLessThan(10);
});

test("a key's versions keep their order through an outage, and one that never passes holds up the next for one turn", async () => {
  const { put, sink, tryRun, sent } = await badDay({}, { versioned: true });
  const versionsSent = () => sent().map(({ s3 }) => s3.object.versionId);
  await put('k');
  await put('k');
  sink.behave(() => ({ status: 503 }));
  await tryRun();
  const [first, ...others] = versionsSent();
  expect(others).toEqual([]);

  sink.behave(({ body }) => ({ status: body.includes(first) ? 500 : 200 }));
  expect(await tryRun()).toMatchObject({ sent: 1 });
  expect(versionsSent()).toEqual([first, first, expect.not.stringContaining(first)]);
});

test('an object with a control character in its metadata is sent on the word of the listing, and blocks no other', async () => {
  const store = sharedMinio();
  const bucket = await store.createBucket();
  const { run, sent } = await rig({ ...store, bucket });
  const request = { method: 'PUT', bucketName: bucket, objectName: 'odd', query: 'x-amz-meta-title=a%0Bb' };
  await store.client.makeRequestAsyncOmit(request, 'seven b');
  for (const key of numbered(20)) await store.client.putObject(bucket, key, 'x');

  expect(await run()).toMatchObject({ gaps: 21, sent: 21 });
  expect(sent().find(({ s3 }) => s3.object.key === 'odd').s3.object).toMatchObject({
    size: 7,
    eTag: createHash('md5').update('seven b').digest('hex'),
  });
});

test("an object under a customer's key (SSE-C) is sent on the word of the listing, once", async () => {
  const tls = await createCertificates();
  const store = await startMinio({ tls });
  onTestFinished(store.stop);
  const bucket = await store.createBucket();
  const { run, sent } = await rig({ ...store, bucket }, { storeCaFile: tls.caFile });
  const secret = randomBytes(32);
  await store.client.putObject(bucket, 'secret', 'seven b', 7, {
    'x-amz-server-side-encryption-customer-algorithm': 'AES256',
    'x-amz-server-side-encryption-customer-key': secret.toString('base64'),
    'x-amz-server-side-encryption-customer-key-md5': createHash('md5').update(secret).digest('base64'),
  });
  await expect(store.client.statObject(bucket, 'secret')).rejects.toThrow();

  expect(await run()).toMatchObject({ gaps: 1, sent: 1 });
  expect(sent()).toMatchObject([{ eventName: 's3:ObjectCreated:Put', s3: { object: { key: 'secret', size: 7 } } }]);
  expect(await run()).toMatchObject({ checked: 1, gaps: 0, sent: 0 });
});

test('messages that are answered with a long Retry-After do not push one that was never tried behind them', async () => {
  const { put, meddleWithSink, tryRun, accepted } = await badDay();
  await put(...numbered(40, 'bad-'));
  meddleWithSink(() => ({ status: 503 }));
  await tryRun();
  meddleWithSink((key) => (key.startsWith('bad-') ? { status: 503, headers: { 'retry-after': '120' } } : undefined));
  await put('fresh');
  for (let turn = 0; turn < 8 && accepted.length === 0; turn++) await tryRun();
  expect(accepted).toEqual(['fresh']);
});
