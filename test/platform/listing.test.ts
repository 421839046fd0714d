import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { loadConfig, onePipeline } from '../../lib/config/load.js';
import { compareKeys } from '../../lib/model/keys.js';
import { listPages, listVersions } from '../../lib/store/list.js';
import { openStore } from '../../lib/store/open-store.js';
import { numbered, putMany, whileRewriting } from '../harness/copied-objects.js';
import { faultyStore } from '../harness/store-faults.js';
import { type Minio, startMinio } from '../services/minio.js';
import { MINIO_RELEASES } from '../services/programs.js';

const SERVERS = [...MINIO_RELEASES.map((release) => ({ release })), { driveCount: 4 }];
const LONG_AGO = { 'X-Minio-Source-Mtime': '2020-01-01T00:00:00Z' };

describe.each(SERVERS)('MinIO %j', (options) => {
  let minio: Minio;
  beforeAll(async () => {
    minio = await startMinio({ ...options, env: { MINIO_SCANNER_SPEED: 'slowest' } });
  });
  afterAll(() => minio.stop());

  /** `between` runs before each request but the first. */
  async function open(bucket: string, between?: (request: number) => unknown, endpoint = minio.endpoint) {
    const { accessKey, secretKey } = minio;
    const opened = await openStore(
      onePipeline(await loadConfig({ overrides: { endpoint, accessKey, secretKey, bucket } })),
    );
    onTestFinished(opened.close);
    let requests = 0;
    const store = { ...opened, paceListing: async () => void (requests++ && (await between?.(requests))) };
    async function list(span, pageSize?: number, isWanted = (_write) => true) {
      const keys: string[] = [];
      for await (const { writes } of listPages(store, { prefix: '', ...span }, pageSize))
        keys.push(...writes.filter(isWanted).map(({ key }) => key));
      return keys;
    }
    return { store, list };
  }

  const expire = (bucket: string) =>
    minio.client.setBucketLifecycle(bucket, {
      Rule: [{ ID: 'old', Status: 'Enabled', Filter: { Prefix: '' }, Expiration: { Days: 30 } }],
    });

  test.each([{}, { until: 'y' }])('expired objects do not end a listing of %j', async (span) => {
    const bucket = await minio.createBucket();
    const live = [...numbered(20, 'b/'), 'c'];
    await putMany(minio, bucket, numbered(1100, 'a/'), LONG_AGO);
    await putMany(minio, bucket, live);
    await expire(bucket);
    const { list } = await open(bucket);
    expect(await list(span)).toEqual(live);
  });

  test.each([false, true])('a folder that is listed by its name is whole (versioned: %s)', async (versioned) => {
    const bucket = await minio.createBucket(undefined, { versioned });
    const live = ['d/01/', ...numbered(25, 'd/01/b/'), 'd/01/c'];
    const expired = numbered(1100, 'd/01/a/');
    await putMany(minio, bucket, expired, LONG_AGO);
    await putMany(minio, bucket, [...live.slice(1), 'd/00/a', 'd/01-old/a', ...numbered(12, 'd/01.old/'), 'd/010/a']);
    await minio.client.putObject(bucket, live[0], '');
    // Older releases leave out a key while it gets a delete marker, so there the rule must have no markers left to add.
    if (versioned && 'release' in options && options.release <= '2024.02.06')
      await minio.client.removeObjects(bucket, expired);
    await expire(bucket);
    const { list } = await open(bucket, (request) => request === 4 && minio.restart());
    for (const pageSize of [10, undefined]) {
      const listed = await list({ prefix: 'd/01/', mayListBeside: true }, pageSize, ({ kind }) => kind === 'created');
      // With versions, the rule hides nothing, and adds markers at any time. Without, some releases show a few expired objects.
      const shown = versioned ? expired : expired.filter((key) => listed.includes(key));
      expect(listed).toEqual([...live, ...shown].sort(compareKeys));
    }
    expect(await list({ prefix: 'd/02/', mayListBeside: true })).toEqual([]);
  });

  test.each([{}, { after: 'a', until: 'c' }, { prefix: 'b', until: 'b' }])(
    'a final listing of %j has every version, whichever request meets a key that is being rewritten',
    async (span) => {
      const bucket = await minio.createBucket(undefined, { versioned: true });
      for (const key of 'aabbbbbcd') await minio.client.putObject(bucket, key, 'x');
      const front = await faultyStore(minio.endpoint);
      onTestFinished(front.stop);
      const { list } = await open(bucket, undefined, front.url);
      const whole = await list(span, 2);
      expect(whole.join('')).toContain('bbbbb');
      const skips = { once: 0, final: 0 };
      for (let skipped = 1, requests = 1; skipped <= requests; skipped++) {
        front.meddle((_, forward) =>
          ++requests === skipped ? whileRewriting(minio, bucket, 'b', forward) : undefined,
        );
        for (const kind of ['once', 'final']) {
          requests = 0;
          const listed = await list({ ...span, isFinal: kind === 'final' }, 2);
          if (listed.join() !== whole.join()) skips[kind]++;
        }
      }
      expect(skips.once).toBeGreaterThan(0);
      expect(skips.final).toBe(0);
    },
  );

  test('keys of outer folders that fill up a page do not hide the rest of an inner one', async () => {
    const bucket = await minio.createBucket();
    const live = [...numbered(1010, 'a/b/new-'), 'a/c', 'd'];
    // One more than MinIO has to spare.
    await putMany(minio, bucket, numbered(67, 'a/b/gone-'), LONG_AGO);
    await putMany(minio, bucket, live);
    await expire(bucket);
    const { list } = await open(bucket);
    expect(await list({ until: 'y' })).toEqual(live);
  });

  test('an expired object does not take the key before it along', async () => {
    const bucket = await minio.createBucket();
    const live = ['b', 'c', 'd', 'f', 'g'];
    await putMany(minio, bucket, live);
    await putMany(minio, bucket, ['e'], LONG_AGO);
    await expire(bucket);
    const { list } = await open(bucket);
    expect((await list({ after: 'a' }, 2)).filter((key) => key !== 'e')).toEqual(live);
  });

  test('a restart between pages loses nothing beside a namesake folder', async () => {
    const bucket = await minio.createBucket();
    const keys = [...numbered(30, 'logs-old/'), ...numbered(50, 'logs/'), 'm'];
    await putMany(minio, bucket, keys);
    const { list } = await open(bucket, (request) => request === 6 && minio.restart());
    expect(await list({}, 10)).toEqual(keys);
  });

  test('removing the null version that ends a page does not hide the next key', async () => {
    const bucket = await minio.createBucket();
    const keys = numbered(1003, 'a/');
    await putMany(minio, bucket, keys);
    await minio.client.setBucketVersioning(bucket, { Status: 'Enabled' });
    const { list } = await open(bucket, () => minio.client.removeObject(bucket, keys[999], { versionId: 'null' }));
    expect(await list({ until: 'z' })).toEqual(keys);
  });

  test('ranges are whole beside namesakes at two depths', async () => {
    const bucket = await minio.createBucket(undefined, { versioned: true });
    const keys = [...numbered(40, 'a-/'), ...numbered(40, 'a/b-/'), ...numbered(1100, 'a/b/'), 'a/c', 'a/d', 'z'];
    await putMany(minio, bucket, keys);
    const { list } = await open(bucket);
    expect(await list({ after: 'a/b/00000-gone', until: 'y' })).toEqual(keys.slice(81, -1));
  });

  test('any split, prefix or key of a suspended bucket lists every version and marker', async () => {
    const bucket = await minio.createBucket(undefined, { versioned: true });
    const folders = ['b/', 'b/d/', 'b/d-e/', 'd/'];
    const objects = ['a', 'a.b', 'a-b/c', 'b/c', 'b.c', 'b/d/e', 'b/d.e', 'd_x', 'z[1]', 'z[minio_cache:v2', '😀'];
    const put = (keys: string[]) => Promise.all(keys.map((key) => minio.client.putObject(bucket, key, '')));
    await put([...folders, ...objects]);
    for (const key of objects) await minio.client.removeObject(bucket, key);
    await minio.client.setBucketVersioning(bucket, { Status: 'Suspended' });
    await put(objects);
    const all = [...folders, ...objects, ...objects, ...objects].sort(compareKeys);
    const { list, store } = await open(bucket);

    for (const [index, point] of [...folders, ...objects, 'b', 'b/d', 'c/gone'].entries()) {
      const size = [2, 5, undefined][index % 3];
      for (const isFinal of [false, true]) {
        const halves = [await list({ until: point, isFinal }, size), await list({ after: point, isFinal }, size)];
        expect(halves.flat(), `split at ${point}`).toEqual(all);
        expect(await list({ prefix: point, isFinal }, size), `prefix ${point}`).toEqual(
          all.filter((key) => key.startsWith(point)),
        );
      }
      const versions: string[] = [];
      for await (const { key } of listVersions(store, point)) versions.push(key);
      expect(versions).toEqual(all.filter((key) => key === point));
    }
  });
});
