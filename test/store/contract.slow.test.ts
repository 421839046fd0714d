import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import { describe, expect, test } from 'vitest';
import { parseNotification } from '../../lib/messages/parse.js';
import { TRAITS } from '../../lib/model/traits.js';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { numbered } from '../harness/copied-objects.js';
import { stateAfter } from '../harness/ordering-consumer.js';
import { SERVERS, uploadByForm, uploadInParts, useServer } from './servers.js';

// What holds on every store: a delivered write is never sent again, and a lost one is sent once.

const cliFixture = useCliFixtures();

const ODD_KEYS = ['007', 'a b+c', '100% é😀', 'sub/<&>', 'x=1&y?#'];
const eventsIn = (Records) => parseNotification({ Records });
const summed = (records) => eventsIn(records).map(({ kind, key }) => `${kind} ${key}`);

describe.each(SERVERS)('$type', (kind) => {
  const server = useServer(kind);

  async function setUp(env = {}) {
    const { store } = server;
    const feed = kind.hasEvents ? 'push' : 'none';
    const fixture = await cliFixture({
      store,
      env: { RECONCILER_FEED: feed, RECONCILER_EVENTS: 'created,removed', ...env },
    });
    const { bucket, cli, reconcile } = fixture;
    if (kind.hasEvents) await store.subscribe(bucket);
    const delivered = [];
    let settled = 0;
    /** The events since the last call. */
    function takeOriginals() {
      const taken = server.originals(bucket).slice(settled);
      settled += taken.length;
      return taken;
    }
    /** A removal takes two runs, and a third shows that nothing is sent twice. */
    async function repair() {
      for (let run = 0; run < 3; run++) expect(await reconcile()).toMatchObject({ code: 0 });
    }
    return {
      ...fixture,
      delivered,
      repair,
      lose: takeOriginals,
      /** Where the store sends no events, the job's own announcements are the delivery. */
      async deliver() {
        if (!kind.hasEvents) return repair();
        const Records = takeOriginals();
        delivered.push(...Records);
        expect(await cli(['record', '-'], {}, JSON.stringify({ Records }))).toMatchObject({ code: 0 });
      },
      enableVersioning: () => store.client.setBucketVersioning(bucket, { Status: 'Enabled' }),
    };
  }

  /** Gives the events that a consumer must get, where each is lost. */
  async function writeAllKinds({ bucket, put, remove }, folder: string, versioned: boolean) {
    const { store } = server;
    for (const key of ODD_KEYS) await put(folder + key);
    await store.request('PUT', `/${bucket}/${folder}copy`, {
      headers: { 'x-amz-copy-source': `/${bucket}/${folder}007` },
    });
    await uploadInParts(store, bucket, `${folder}parts`);
    await uploadByForm(store, bucket, `${folder}form`);
    await put(`${folder}empty`, '');
    for (const content of ['second', 'third']) await put(`${folder}overwritten`, content);
    await put(`${folder}same bytes`);
    await remove(`${folder}deleted`);
    await remove(`${folder}back`);
    await put(`${folder}back`, 'again');
    const created = [...ODD_KEYS, 'copy', 'parts', 'form', 'empty', 'overwritten', 'same bytes', 'back'];
    return [
      ...[...created, ...(versioned ? ['overwritten'] : [])].map((key) => `created ${folder}${key}`),
      ...['deleted', ...(versioned ? ['back'] : [])].map((key) => `removed ${folder}${key}`),
    ];
  }

  test.each(kind.hasVersions ? [false, true] : [false])('each kind of write; versioned: %s', async (versioned) => {
    const fixture = await setUp();
    const { bucket, put, deliver, lose, repair, queue, delivered, cli } = fixture;
    // In a versioned bucket, these are from before versioning.
    for (const folder of ['delivered/', 'lost/'])
      for (const key of ['overwritten', 'same bytes', 'deleted', 'back']) await put(folder + key);
    await deliver();
    await repair();
    await sleep(2 * TRAITS[kind.type].precision + 100);
    if (versioned) await fixture.enableVersioning();
    await writeAllKinds(fixture, 'delivered/', versioned);
    await deliver();
    const before = kind.hasEvents ? 0 : (await queue.records()).length;
    const expected = await writeAllKinds(fixture, 'lost/', versioned);
    lose();

    await repair();
    const received = await queue.records();
    expect(summed(received.slice(before)).sort()).toEqual(expected.sort());
    const state = {};
    for (const { name } of await server.store.client.listObjectsV2(bucket, '', true).toArray()) {
      // SeaweedFS still lists an object from before versioning after its deletion.
      const found = await server.store.client.statObject(bucket, name).catch(() => undefined);
      if (found) state[name] = found.etag;
    }
    expect(stateAfter([...delivered, ...received])).toEqual(state);

    const pruning = ['prune', '--set', 'keepLedger=0s'];
    for (const command of [pruning, pruning, ['status'], ['doctor']])
      expect(await cli(command)).toMatchObject({ code: 0 });
    await repair();
    expect(await queue.records()).toHaveLength(received.length);
  });

  test.each(kind.hasVersions ? [false, true] : [false])(
    'keys around the end of a page; versioned: %s',
    async (versioned) => {
      const { put, repair, queue, enableVersioning } = await setUp();
      if (versioned) await enableVersioning();
      const keys = [...numbered(1005, 'logs/'), 'logs.txt', 'logs-old/1', 'logs 2', 'logsa', 'm'];
      await pLimit(8).map(keys, (key) => put(key));
      await repair();
      expect(summed(await queue.records()).sort()).toEqual(keys.map((key) => `created ${key}`).sort());
    },
  );

  test('a multipart upload that ends after a run has passed its start is sent', async () => {
    const { bucket, repair, queue } = await setUp();
    await uploadInParts(server.store, bucket, 'slow', repair);
    await repair();
    expect(summed(await queue.records())).toEqual(['created slow']);
  });

  test.each(['text', ''])(
    'an object is not announced as removed when a key below it is written: "%s"',
    async (content) => {
      const { put, remove, deliver, repair, queue } = await setUp();
      await put('file', content);
      await put('gone', content);
      await deliver();
      await repair();
      const before = (await queue.records()).length;
      await remove('gone');
      for (const key of ['file/child', 'gone/child']) await put(key);
      await deliver();
      await repair();
      const announced = kind.hasEvents ? [] : ['created file/child', 'created gone/child', 'removed gone'];
      expect(summed((await queue.records()).slice(before)).sort()).toEqual(announced);
    },
  );

  if (!kind.hasEvents) return;

  test('of several versions with the same content, exactly those whose events were lost are sent', async () => {
    const { bucket, put, remove, deliver, lose, repair, queue, enableVersioning } = await setUp();
    await enableVersioning();
    await put('source');
    await deliver();
    const lost = [];
    for (const isLost of [false, true, false, true, false]) {
      const headers = { 'x-amz-copy-source': `/${bucket}/source` };
      await server.store.request('PUT', `/${bucket}/key`, { headers });
      await remove('key');
      const versions = (await server.store.request('GET', `/${bucket}?prefix=key&versions=`)).body.matchAll(
        /<VersionId>(.+?)</g,
      );
      if (isLost) lost.push(...[...versions].slice(0, 2).map(([, id]) => id));
      await (isLost ? lose() : deliver());
    }
    await repair();
    expect(
      eventsIn(await queue.records())
        .map(({ versionId }) => versionId)
        .sort(),
    ).toEqual(lost.sort());
  });

  test.each([false, true])("a re-emit has the fields of the store's own event; versioned: %s", async (versioned) => {
    const { bucket, put, remove, deliver, lose, repair, queue, enableVersioning } = await setUp();
    if (versioned) await enableVersioning();
    await put('deleted');
    await deliver();
    await repair();
    const headers = { 'content-type': 'text/plain', 'x-amz-meta-album': 'pets', 'x-amz-tagging': 'a=1&b=2' };
    await server.store.request('PUT', `/${bucket}/photos/a%20cat`, { headers, body: 'cat' });
    await remove('deleted');
    const originals = lose();
    await repair();
    const reemits = await queue.records();
    expect(reemits).toHaveLength(2);

    for (const original of originals) {
      const [own, ours] = [original, reemits.find(({ s3 }) => s3.object.key === original.s3.object.key)].map((record) =>
        flattened(record),
      );
      const differing = [...new Set([...Object.keys(own), ...Object.keys(ours)])].filter(
        (name) => own[name] !== ours[name],
      );
      const mayDiffer = original.eventName.includes('Removed') ? [...UNKNOWABLE, ...OF_THE_DELETION] : UNKNOWABLE;
      expect(differing.filter((name) => !mayDiffer.some((pattern) => pattern.test(name)))).toEqual([]);
      const isRequired = (name: string) => !OF_THE_DELETION.some((pattern) => pattern.test(name));
      expect(Object.keys(ours)).toEqual(expect.arrayContaining(Object.keys(own).filter(isRequired)));
    }
    const [own, ours] = eventsIn([originals[0], reemits.find(({ eventName }) => eventName.includes('Created:'))]);
    expect(Math.abs(Number(BigInt(`0x${own.sequencer}`) - BigInt(`0x${ours.sequencer}`)))).toBeLessThan(5e9);
  });
});

/** Who wrote, from where, in which request, and exactly when the event was made. MinIO names the writer as the bucket's owner. */
const UNKNOWABLE = [
  /^(userIdentity|source)\./,
  /principalId$/,
  /sourceIPAddress$/,
  /x-amz-(request-id|id-2)$/,
  /x-reconciler-/,
  /^event(Time|Id)$/,
  /sequencer$/,
];
/** What a deletion's event says of the request, and of the object that is gone. Ceph leaves out a marker's version id. */
const OF_THE_DELETION = [/content-length$/, /^s3\.object\.(size|eTag|metadata|versionId)/];

function flattened(value, path = ''): Record<string, unknown> {
  if (typeof value !== 'object' || Object.keys(value).length === 0) return { [path]: JSON.stringify(value) };
  return Object.assign(
    {},
    ...Object.entries(value).map(([name, part]) => flattened(part, path ? `${path}.${name}` : name)),
  );
}
