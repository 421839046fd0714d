import { createHash } from 'node:crypto';
import { expect, test } from 'vitest';
import { numbered } from '../harness/copied-objects.js';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { useFaultyFixtures } from '../harness/faulty-fixture.js';
import { sharedMinio } from '../services/minio.js';

const faultyFixture = useFaultyFixtures();
const engineFixture = useEngineFixtures();

test('objects whose HEAD hangs hold up none behind them', async () => {
  const { put, meddle, turnUntil, accepted } = await faultyFixture();
  await put(...numbered(40, 'bad-'));
  await put('fresh');
  meddle(({ key }) => (key?.startsWith('bad-') ? 'hang' : undefined));
  await turnUntil(() => accepted.length > 0, { storeTimeout: '1h' });
  expect(accepted).toEqual(['fresh']);
});

test('a webhook that answers 500 to 40 messages gets a later one, and each of the 40 once in every turn', async () => {
  const { put, meddleWithSink, tryRun, accepted, sentKeys, sink, gaps } = await faultyFixture();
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

test("a key's versions keep their order through an outage, and one that never passes holds up the next for one turn", async () => {
  const { put, sink, tryRun, sent } = await faultyFixture({}, { versioned: true });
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
  const { run, sent } = await engineFixture({ ...store, bucket });
  const request = { method: 'PUT', bucketName: bucket, objectName: 'odd', query: 'x-amz-meta-title=a%0Bb' };
  await store.client.makeRequestAsyncOmit(request, 'seven b');
  for (const key of numbered(20)) await store.client.putObject(bucket, key, 'x');

  expect(await run()).toMatchObject({ gaps: 21, sent: 21 });
  expect(sent().find(({ s3 }) => s3.object.key === 'odd').s3.object).toMatchObject({
    size: 7,
    eTag: createHash('md5').update('seven b').digest('hex'),
  });
});
