import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import { describe, expect, onTestFinished, test } from 'vitest';
import { loadConfig, onePipeline } from '../../lib/config/load.js';
import { parseNotification } from '../../lib/messages/parse.js';
import { compareKeys } from '../../lib/model/keys.js';
import { timeOf } from '../../lib/model/order.js';
import { TRAITS } from '../../lib/model/traits.js';
import { listPages } from '../../lib/store/list.js';
import { parseListing } from '../../lib/store/listing-page.js';
import { openStore } from '../../lib/store/open-store.js';
import { SERVERS, uploadInParts, useServer } from './servers.js';

const succeeds = (request: Promise<unknown>) =>
  request.then(
    () => true,
    () => false,
  );

/** Each probe finds out one trait from a server. Those under `events` need a store that sends some. */
function probesOf({ store, originals }, bucket: string, opened) {
  const put = (key: string, headers = {}) => store.request('PUT', `/${bucket}/${key}`, { body: 'x', headers });
  const list = async (query = '') => (await store.request('GET', `/${bucket}?list-type=2${query}`)).body;
  const ask = (path: string, query = {}, more = {}) =>
    opened.http.request({ method: 'GET', path, query, action: 'a probe', accept: [400, 403, 404, 405, 501], ...more });
  const rule = async () => (await store.request('GET', `/${bucket}?notification=`)).body;
  const setRule = async (change: (xml: string) => string) =>
    store.request('PUT', `/${bucket}?notification=`, { body: change(await rule()) });
  async function announcesUnder(prefix: string, key: string) {
    const filter = `<Filter><S3Key><FilterRule><Name>prefix</Name><Value>${prefix}</Value></FilterRule></S3Key></Filter>`;
    await setRule((xml) => xml.replace('</Id>', `</Id>${filter}`));
    await put(key);
    return originals(bucket).length > 0;
  }
  return {
    objects: {
      async precision() {
        for (const key of 'abcde') await put(key).then(() => sleep(3));
        return parseListing(await list()).writes.some(({ writtenAt }) => writtenAt % 1000 > 0) ? 0 : 1000;
      },
      async listsInOrder() {
        for (const key of ['a/b', 'a%20b.txt', 'a0', '%EF%BF%AE', '%F0%9F%98%80']) await put(key);
        const keys = parseListing(await list('&encoding-type=url')).writes.map(({ key }) => key);
        return String(keys) === String(keys.toSorted(compareKeys));
      },
      async keepsDirectories() {
        for (const key of 'abc') await put(key);
        const token = parseListing(await list('&max-keys=2')).next['continuation-token'];
        return Buffer.from(token, 'base64').includes('[minio_cache:');
      },
      hasRequestIds: async () => 'x-amz-request-id' in (await ask(`/${bucket}/absent`, {}, { method: 'HEAD' })).headers,
      async listsMetadata() {
        await put('a', { 'x-amz-meta-album': 'pets' });
        return (await list('&metadata=true')).includes('pets');
      },
      // A store that names its region in every reply has none to give when a reply names none.
      async namesRegion() {
        const { headers, body } = await ask(`/${bucket}`, { location: '' });
        return (
          (headers['x-amz-bucket-region'] ?? '') === (/Constraint[^>]*>([\w-]+)</.exec(body)?.[1] ?? '') &&
          opened.type !== 'seaweedfs'
        );
      },
      hasAdminApi: async () => (await ask('/minio/admin/v3/info')).status === 200,
      async mayStream() {
        const reply = await ask(`/${bucket}`, { events: 's3:ObjectCreated:*', ping: '1' }, { streamsWithin: 30_000 });
        reply.stream?.destroy();
        return reply.headers['content-type'] === 'text/event-stream';
      },
      async foldsIntoFolders() {
        for (const key of ['a', 'a/b']) await put(key);
        return (await list()).includes('<Key>a/</Key>');
      },
    },
    events: {
      async dialect() {
        await put('a');
        return originals(bucket)[0].eventSource.replace(':s3', '');
      },
      async sequencers() {
        for (let write = 0; write < 10; write++) await put('a');
        const events = parseNotification({ Records: originals(bucket) });
        const isItsTime = (event) => Math.abs(timeOf(event, 'minio') - event.eventTime) < 5000;
        const sequencers = events.map(({ sequencer }) => sequencer);
        return events.every(isItsTime) && String(sequencers) === String(sequencers.toSorted()) ? 'time' : 'opaque';
      },
      async omitsVersionIds() {
        await store.client.setBucketVersioning(bucket, { Status: 'Enabled' });
        await uploadInParts(store, bucket, 'a');
        return !originals(bucket)[0].s3.object.versionId;
      },
      async announcesReplicas() {
        await put('a', { 'x-amz-replication-status': 'REPLICA', 'x-minio-source-replication-request': 'true' });
        return originals(bucket).length > 0;
      },
      globsRules: () => announcesUnder('a*c', 'abc'),
      encodesRules: () => announcesUnder('a%3Db', 'a%3Db'),
      async namesExpiryApart() {
        const name = 's3:LifecycleExpiration:*';
        return (
          (await succeeds(setRule((xml) => xml.replace('s3:ObjectRemoved:*', name)))) && (await rule()).includes(name)
        );
      },
    },
  };
}

const NAMES = probesOf({ store: undefined, originals: undefined }, '', undefined);

test('every trait has a probe', () => {
  expect(Object.keys({ ...NAMES.objects, ...NAMES.events }).sort()).toEqual(Object.keys(TRAITS.other).sort());
});

describe.each(SERVERS)('$type', (kind) => {
  const server = useServer(kind);

  async function open(versioned = false) {
    const bucket = await server.store.createBucket(undefined, { versioned });
    const opened = await openStore(onePipeline(await loadConfig({ env: { ...server.store.env, S3_BUCKET: bucket } })));
    onTestFinished(opened.close);
    return opened;
  }

  test('is recognised', async () => {
    expect(await open()).toMatchObject({ type: kind.type, traits: TRAITS[kind.type] });
  });

  test.each(Object.keys({ ...NAMES.objects, ...(kind.hasEvents && NAMES.events) }))('%s', async (trait) => {
    const opened = await open();
    if (kind.hasEvents) await server.store.subscribe(opened.bucket);
    const { objects, events } = probesOf(server, opened.bucket, opened);
    expect(await { ...objects, ...events }[trait]()).toBe(TRAITS[kind.type][trait]);
  });

  if (kind.type !== 'seaweedfs' && kind.type !== 'ceph') return;

  // Ceph stands for an unknown store that does list in byte order.
  test('versions are listed whole and in byte order at every page size, from every key on', async () => {
    const opened = await open(true);
    const store = { ...opened, traits: TRAITS.other };
    const names = ['a', 'a-', 'a-b', 'a.b', 'a.w', 'a b', 'ab', 'a-b-c'];
    const keys = [...names, ...names.flatMap((folder) => ['a', 'a-b', 'a/a'].map((name) => `${folder}/${name}`))];
    const written = [];
    for (const key of [...keys, 'a', 'a', 'a', 'a-b/a', 'a-b/a', 'a-b/a', 'a.b']) {
      const { versionId } = await server.store.client.putObject(store.bucket, key, 'x');
      written.unshift({ key, versionId });
    }
    written.sort((a, b) => compareKeys(a.key, b.key));
    async function listed(span, pageSize: number) {
      const all = [];
      for await (const { writes } of listPages(store, span, pageSize)) all.push(...writes);
      return all.map(({ key, versionId }) => ({ key, versionId }));
    }
    for (const pageSize of [1, 2, 3, 5, 8, 13, 1000])
      expect(await listed({ prefix: '' }, pageSize), `pages of ${pageSize}`).toEqual(written);
    await pLimit(8).map(keys, async (key) => {
      const later = written.filter((each) => compareKeys(each.key, key) > 0);
      expect(await listed({ prefix: '', after: key }, 3), `after ${key}`).toEqual(later);
      expect(await listed({ prefix: key, until: key }, 3), key).toEqual(written.filter((each) => each.key === key));
    });
  });
});
