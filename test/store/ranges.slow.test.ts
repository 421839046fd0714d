import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { loadConfig, onePipeline } from '../../lib/config/load.js';
import { compareKeys, type KeySpan } from '../../lib/model/keys.js';
import { listPages } from '../../lib/store/list.js';
import { openStore } from '../../lib/store/open-store.js';
import { numbered, putMany } from '../harness/copied-objects.js';
import { startSyntheticStore } from '../harness/synthetic-store.js';
import { startGateway } from '../services/gateway.js';
import { type Minio, startMinio } from '../services/minio.js';

let minio: Minio;
beforeAll(async () => {
  minio = await startMinio();
});
afterAll(() => minio.stop());

async function lister({ endpoint, accessKey, secretKey, bucket }) {
  const store = await openStore(
    onePipeline(await loadConfig({ overrides: { endpoint, accessKey, secretKey, bucket } })),
  );
  onTestFinished(store.close);
  return async (span: KeySpan, pageSize?: number) => {
    const keys: string[] = [];
    for await (const { writes } of listPages(store, span, pageSize)) keys.push(...writes.map(({ key }) => key));
    return keys;
  };
}

/** MinIO stores these as directories whose names sort otherwise than the keys do. */
const NEIGHBOURS = [
  ...['a', 'a/', 'a.b', 'a-b/c', 'a0', 'b/', 'b/c', 'b.c', 'b/d/', 'b/d/e', 'b/d-e/', 'b/d.e', 'c/x', 'c.d/x'],
  ...['c d/x', 'd/', 'd_x', 'dA', 'z[1]', 'z[minio_cache:v2,id:x]', 'zz', '\uffee', '😀'],
].sort(compareKeys);

test.each([false, true])(
  'a split at any key or folder loses and repeats nothing (versioned: %s)',
  async (versioned) => {
    const bucket = await minio.createBucket(undefined, { versioned });
    for (const key of [...NEIGHBOURS, 'b/c', 'b/c', 'b/c']) await minio.client.putObject(bucket, key, '');
    const list = await lister({ ...minio, bucket });
    const all = [...NEIGHBOURS, ...(versioned ? ['b/c', 'b/c', 'b/c'] : [])].sort(compareKeys);

    for (const [index, point] of [...NEIGHBOURS, 'c/', 'c.d/', 'a-b/'].entries()) {
      const halves = [
        await list({ prefix: '', until: point }, index % 2 ? 2 : undefined),
        await list({ prefix: '', after: point }),
      ];
      expect(halves.flat(), `split at ${point}`).toEqual(all);
    }
  },
);

test.each([false, true])(
  'a range that starts in logs/ is whole, though MinIO first spends its page on logs-old/ (versioned: %s)',
  async (versioned) => {
    const bucket = await minio.createBucket(undefined, { versioned });
    const keys = [...numbered(1200, 'logs-old/'), ...numbered(1500, 'logs/'), ...numbered(600, 'm/'), 'z'];
    await putMany(minio, bucket, keys);
    const list = await lister({ ...minio, bucket });

    expect(await list({ prefix: '', until: 'y' })).toEqual(keys.slice(0, -1));
    expect(await list({ prefix: '', after: 'logs/00099' })).toEqual(keys.slice(1300));
    expect(await list({ prefix: '', after: 'logs/00099', until: 'y' })).toEqual(keys.slice(1300, -1));
    expect(await list({ prefix: '', after: 'logs/00099', until: 'logs/01399' })).toEqual(keys.slice(1300, 2600));
    // MinIO's own answer, which is why all that takes care.
    if (!versioned) expect(await minio.client.listObjectsV2(bucket, '', true, 'logs/00099').toArray()).toEqual([]);
  },
);

test("a key's versions are all listed when a page ends among them", async () => {
  const bucket = await minio.createBucket(undefined, { versioned: true });
  await putMany(minio, bucket, numbered(998, 'a/'));
  for (const key of ['b/x', 'b/x', 'b/x', 'b/x', 'c']) await minio.client.putObject(bucket, key, 'x');
  const list = await lister({ ...minio, bucket });
  expect((await list({ prefix: '', until: 'b/x' })).slice(998)).toEqual(['b/x', 'b/x', 'b/x', 'b/x']);
});

test('a range on MinIO walks only a large folder and its own last page', async () => {
  const bucket = await minio.createBucket();
  const keys = ['a', ...numbered(7100, 'large/'), 'large0', 'more/a', 'z'];
  await putMany(minio, bucket, keys);
  const gateway = await startGateway(minio.endpoint);
  onTestFinished(gateway.stop);
  const list = await lister({ ...minio, endpoint: gateway.url, bucket });

  expect(await list({ prefix: '', until: 'more/a' })).toEqual(keys.slice(0, -1));
  const withTokens = gateway.requests.filter(({ path }) => /continuation-token|minio_cache/.test(path));
  const walks = withTokens.map(({ path }) => new URLSearchParams(path.split('?')[1]));
  const outside = walks.filter((query) => query.get('prefix') !== 'large/').map((query) => query.get('start-after'));
  expect(outside).toEqual(['large/07099[minio_cache:v2,return:]']);
  expect(walks.length).toBeGreaterThan(outside.length);
  expect(await list({ prefix: 'large/0', until: 'z' })).toEqual(keys.slice(1, -3));
});

test('a range fails when the store lists out of order, within a page or across two', async () => {
  const store = await startSyntheticStore(['a', 'c', 'b', 'd']);
  onTestFinished(store.gateway.stop);
  const list = await lister(store);

  for (const pageSize of [2, 1000])
    await expect(list({ prefix: '', until: 'd' }, pageSize)).rejects.toThrow(
      'lists "b" after "c", which is not byte order',
    );
  expect(await list({ prefix: '' })).toEqual(['a', 'c', 'b', 'd']);
});
