import { describe, expect, test } from 'vitest';
import { recordDelivery } from '../../lib/index.js';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { stateAfter } from '../harness/ordering-consumer.js';
import { startCeph } from '../services/ceph.js';
import { uploadInParts, useServer } from './servers.js';

const cliFixture = useCliFixtures();
const server = useServer({ start: startCeph });

/** As the manual tells a consumer of Ceph's events to read them. */
function timeIn(sequencer: string) {
  const bytes = Buffer.from(sequencer, 'hex');
  return bytes.readUInt32LE(0) * 1000 + bytes.readUInt32LE(4) / 1e6;
}

describe('the relay', () => {
  test("takes its token as the password of a topic's URL, and no other password", async () => {
    const { store } = server;
    const { bucket, put, startRelay, queue, reconcile } = await cliFixture({ store, env: { RELAY_TOKEN: 'to:ken' } });
    const { url } = await startRelay();
    const authorization = `Basic ${btoa('to:ken')}`;
    expect(await fetch(`${url}/events`, { method: 'POST', headers: { authorization }, body: '{}' })).toMatchObject({
      status: 401,
    });
    await store.subscribe(bucket, `${url.replace('//', '//ceph:to%3Aken@')}/events`);
    await put('a b+c');
    expect(await queue.records()).toMatchObject([{ eventSource: 'ceph:s3', s3: { object: { key: 'a b+c' } } }]);
    expect(await reconcile()).toMatchObject({ code: 0, checked: 1, gaps: 0 });
  });

  test("gives sequencers that sort as numbers when it converts events to AWS's form", async () => {
    const { store } = server;
    const { bucket, put, startRelay, queue } = await cliFixture({ store, env: { RECONCILER_DIALECT: 'aws' } });
    await store.subscribe(bucket, `${(await startRelay()).url}/events`);
    for (let write = 0; write < 12; write++) await put('key', String(write));
    const sequencers = (await queue.records()).map(({ s3 }) => s3.object.sequencer);
    expect(sequencers).toHaveLength(12);
    expect(sequencers.toSorted()).toEqual(sequencers);
  });
});

test("a re-emit's sequencer has Ceph's form, and lies between those of the writes around it", async () => {
  const { store, tap, originals } = server;
  const { bucket, put, db, reconcile, queue } = await cliFixture({ store, env: { RECONCILER_CONFIRM: 'consumer' } });
  await store.subscribe(bucket, tap.url);
  await put('key', 'delivered');
  expect(
    await recordDelivery(
      { query: async (text, values) => ({ rows: await db.query(text, values) }) },
      bucket,
      originals(bucket)[0],
    ),
  ).toBe(true);
  await put('key', 'lost');
  expect(await reconcile()).toMatchObject({ code: 0, sent: 1 });
  const { etag } = await put('key', 'newest');
  const [before, , after] = originals(bucket);
  const [reemit] = await queue.records();
  const times = [before, reemit, after].map(({ s3 }) => timeIn(s3.object.sequencer));
  expect(times.toSorted()).toEqual(times);
  expect(stateAfter([after, reemit, before])).toEqual({ key: etag });
  // The consumer's record alone has told us the bucket's id.
  expect(reemit.s3.bucket).toEqual(before.s3.bucket);
});

test("a tenant's bucket passes doctor and a drill", async () => {
  const tenant = await server.store.addTenant('acme');
  const name = await tenant.createBucket();
  const env = { S3_BUCKET: `acme:${name}`, RECONCILER_NAME: 'acme' };
  const { cli, launch, startRelay } = await cliFixture({ store: tenant, env });
  await tenant.subscribe(name, `${(await startRelay()).url}/events`);
  await launch(['reconcile', '--every', '1s']).waitForOutput(/acme/);
  expect(await cli(['drill'])).toMatchObject({ code: 0 });
  const doctor = await cli(['doctor']);
  expect(doctor).toMatchObject({ code: 0 });
  expect(doctor.stdout).toContain('only MinIO has one');
  expect(doctor.stdout).not.toContain('S3_SECRET_KEY');
});

test('new tags move the time of an object without a version id, which costs one duplicate', async () => {
  const { store, tap, originals } = server;
  const { bucket, put, cli, reconcile } = await cliFixture({ store });
  await store.subscribe(bucket, tap.url);
  await put('key');
  await cli(['record', '-'], {}, JSON.stringify(originals(bucket)));
  expect(await reconcile()).toMatchObject({ sent: 0 });
  await store.client.setObjectTagging(bucket, 'key', { seen: 'yes' });
  expect([await reconcile(), await reconcile()]).toMatchObject([{ sent: 1 }, { sent: 0 }]);
});

test('a late event that is stamped after its write closes the gap', async () => {
  const { store, tap, originals } = server;
  const { bucket, cli, reconcile, gaps } = await cliFixture({ store });
  await store.subscribe(bucket, tap.url);
  await uploadInParts(store, bucket, 'key');
  await reconcile([], { RECONCILER_MODE: 'observe' });
  await cli(['record', '-'], {}, JSON.stringify(originals(bucket)));
  expect(await reconcile()).toMatchObject({ code: 0, sent: 0 });
  expect(await gaps()).toMatchObject([{ state: 'late' }]);
});
