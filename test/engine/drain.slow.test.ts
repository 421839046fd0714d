import { createHash, randomBytes } from 'node:crypto';
import { expect, onTestFinished, test } from 'vitest';
import { numbered } from '../harness/copied-objects.js';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { useFaultyFixtures } from '../harness/faulty-fixture.js';
import { storeError } from '../harness/store-faults.js';
import { createCertificates } from '../services/certificates.js';
import { startMinio } from '../services/minio.js';

const faultyFixture = useFaultyFixtures();
const engineFixture = useEngineFixtures();

test('210 gaps whose HEAD gets SlowDownRead block no fresh loss, and each keeps its own error', async () => {
  const { put, meddle, turnUntil, tryRun, run, accepted, gaps, calls } = await faultyFixture();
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

test('messages on which the sink hangs go to the back of the line, even when a stop cuts them short', async () => {
  const { put, meddleWithSink, turnUntil, accepted, sink } = await faultyFixture({ sinkTimeout: '1h' });
  await put(...numbered(16, 'bad-'));
  meddleWithSink((key) => (key.startsWith('bad-') ? 'hang' : undefined));
  await put('later');
  await turnUntil(() => sink.requests.length >= 16);
  await turnUntil(() => accepted.length > 0 && !meddleWithSink(() => ({ status: 500 })), { sinkTimeout: '500ms' });
  expect(accepted).toEqual(['later']);
});

test('a sink that gives no answer is given up for the turn, and what was not tried goes first in the next', async () => {
  const { put, meddleWithSink, tryRun, sink, sentKeys } = await faultyFixture({ sinkTimeout: '50ms' });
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

test("an object under a customer's key (SSE-C) is sent on the word of the listing, once", async () => {
  const tls = await createCertificates();
  const store = await startMinio({ tls });
  onTestFinished(store.stop);
  const bucket = await store.createBucket();
  const { run, sent } = await engineFixture({ ...store, bucket }, { storeCaFile: tls.caFile });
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
  const { put, meddleWithSink, tryRun, accepted } = await faultyFixture();
  await put(...numbered(40, 'bad-'));
  meddleWithSink(() => ({ status: 503 }));
  await tryRun();
  meddleWithSink((key) => (key.startsWith('bad-') ? { status: 503, headers: { 'retry-after': '120' } } : undefined));
  await put('fresh');
  for (let turn = 0; turn < 8 && accepted.length === 0; turn++) await tryRun();
  expect(accepted).toEqual(['fresh']);
});
