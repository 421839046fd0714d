import { describe, expect, onTestFinished, test } from 'vitest';
import { routeMessage } from '../../lib/feed/route.js';
import { parseNotification, recordDelivery } from '../../lib/index.js';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { minioRecord } from '../harness/records.js';
import { startGateway } from '../services/gateway.js';
import { sharedMinio } from '../services/minio.js';

const engineFixture = useEngineFixtures();
const cliFixture = useCliFixtures();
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

test('once one pipeline has met a raw key, the events of all in its bucket are read as raw', () => {
  const pipelines = ['a/', 'b/'].map((prefix) => ({ bucket: 'data', prefix, suffix: '' }));
  function keyOf(key: string) {
    const record = { ...minioRecord('data', 'any', { object: { key } }), eventSource: 'noobaa:s3' };
    return routeMessage({ Records: [record] }, pipelines, 'all').routed[0].event.key;
  }
  expect(['b/x+y', 'a/x y', 'b/x+y'].map(keyOf)).toEqual(['b/x y', 'a/x y', 'b/x+y']);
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

describe('a store that does not escape keys, with no setting', () => {
  /** MinIO behind a gateway that hides what it is, and events as NooBaa sends them. */
  async function setUp() {
    const gateway = await startGateway(sharedMinio().endpoint);
    onTestFinished(gateway.stop);
    gateway.behave(async (_, forward) => {
      const reply = await forward();
      const { server: _server, 'x-amz-id-2': _id, ...headers } = reply.headers;
      return { ...reply, headers };
    });
    const fixture = await cliFixture({ env: { S3_ENDPOINT: gateway.url } });
    async function write(key: string) {
      const { etag } = await fixture.put(key);
      const eventTime = new Date().toISOString();
      const s3 = { bucket: { name: fixture.bucket }, object: { key, eTag: etag } };
      return { eventVersion: '2.3', eventSource: 'node-1:s3', eventName: 'ObjectCreated:Put', eventTime, s3 };
    }
    return { ...fixture, write };
  }

  const recorders = {
    async file({ cli }) {
      return (record) => cli(['record', '-'], {}, JSON.stringify(record));
    },
    async relay({ startRelay }) {
      const { url } = await startRelay();
      return (record) => fetch(`${url}/events`, { method: 'POST', body: JSON.stringify({ Records: [record] }) });
    },
    async consumer({ db, bucket }) {
      return (record) => db.query('SELECT reconciler.record_delivery($1, $2)', [bucket, JSON.stringify(record)]);
    },
  };

  test.each(Object.keys(recorders))('is told by a bare space, which a %s shows', async (recorder) => {
    const fixture = await setUp();
    const { write, reconcile, queue, cli, db } = fixture;
    const record = await recorders[recorder](fixture);
    for (const key of ['100% sure', 'c++.txt']) await record(await write(key));
    // Another process must know it too.
    await cli(['record', '-'], {}, JSON.stringify(await write('5%3A00')));
    await write('lost a+b');
    const forwarded = (await queue.records()).length;
    expect(await reconcile()).toMatchObject({ code: 0, checked: 4, sent: 1 });
    expect((await queue.records()).slice(forwarded)).toMatchObject([{ s3: { object: { key: 'lost a+b' } } }]);
    expect(await db.query('SELECT FROM reconciler.quarantined_message')).toEqual([]);
  });

  test('a misread key is not announced as removed, since that would name the object', async () => {
    const { write, reconcile, queue, cli } = await setUp();
    const env = { RECONCILER_EVENTS: 'created,removed' };
    await reconcile([], env);
    await cli(['record', '-'], env, JSON.stringify(await write('c++.txt')));
    for (let run = 0; run < 3; run++) expect(await reconcile([], env)).toMatchObject({ code: 0 });
    expect(await queue.records()).toMatchObject([{ eventName: 'ObjectCreated:Put' }]);
  });

  test('is not remembered against the setting, or for MinIO', async () => {
    const { write, reconcile, queue, cli } = await setUp();
    await cli(['record', '-'], {}, JSON.stringify(await write('a b')));
    await write('lost 1');
    await reconcile([], { RECONCILER_EVENT_KEYS: 'encoded' });
    await write('lost 2');
    await reconcile([], { S3_ENDPOINT: sharedMinio().endpoint });
    expect((await queue.records()).map(({ s3 }) => s3.object.key)).toEqual(['lost+1', 'lost+2']);
  });
});
