import { createHash, randomBytes } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { formEncode } from '../../lib/model/keys.js';
import { readManifest } from '../../lib/store/inventory/manifest.js';
import { readInventoryFile } from '../../lib/store/inventory/rows.js';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { sharedMinio } from '../services/minio.js';
import { temporaryDirectory } from '../services/process.js';

const cliFixture = useCliFixtures();
const engineFixture = useEngineFixtures();
const md5 = (content: string | Buffer) => createHash('md5').update(content).digest('hex');
const MANIFEST = 'daily/2026-01-01T01-00Z/manifest.json';
const TIME = '2026-01-01T00:00:00.000Z';

/** The files of an inventory, by key, as S3 lays them out. */
function inventory(sourceBucket: string, lists: string[][][], changes = {}): Record<string, string | Buffer> {
  const data = lists.map((rows, number) => {
    const lines = rows.map((cells) => `${[sourceBucket, ...cells].map((cell) => `"${cell}"`).join(',')}\n`);
    return [`daily/data/${number}.csv.gz`, gzipSync(lines.join(''))] as const;
  });
  const manifest = JSON.stringify({
    sourceBucket,
    destinationBucket: 'arn:aws:s3:::reports',
    version: '2016-11-30',
    fileFormat: 'CSV',
    fileSchema: 'Bucket, Key, LastModifiedDate, ETag',
    files: data.map(([key, content]) => ({ key, size: content.length, MD5checksum: md5(content) })),
    ...changes,
  });
  return { ...Object.fromEntries(data), [MANIFEST]: manifest, [MANIFEST.replace('json', 'checksum')]: md5(manifest) };
}

function saved(files: Record<string, string | Buffer>): string {
  const root = temporaryDirectory();
  for (const [key, content] of Object.entries(files)) {
    mkdirSync(dirname(join(root, key)), { recursive: true });
    writeFileSync(join(root, key), content);
  }
  return join(root, MANIFEST);
}

async function reader(versioned = false) {
  const store = sharedMinio();
  const bucket = await store.createBucket(undefined, { versioned });
  const { withJob } = await engineFixture({ ...store, bucket });
  const read = (location: string, rowsDone = 0) =>
    withJob(async (job) => {
      const pages = [];
      const inventory = await readManifest(job.store, location);
      for (const file of inventory.files.keys())
        for await (const page of readInventoryFile(job.store, inventory, file, file === 0 ? rowsDone : 0))
          pages.push(page);
      return pages;
    });
  return { store, bucket, read };
}

test('a backfill sends what the inventory names and HEAD confirms, and nothing from a damaged one', async () => {
  const { store, bucket, put, remove, cli, queue, gaps } = await cliFixture();
  for (const key of ['a b+é', 'changed', 'gone']) await put(key);
  const listed = await store.client.listObjectsV2(bucket).toArray();
  const rows = listed.map(({ name, lastModified, etag }) => [formEncode(name), lastModified.toISOString(), etag]);
  await Promise.all([put('changed', 'again'), put('newer'), remove('gone')]);
  const files = inventory(bucket, [rows.slice(0, 1), rows.slice(1)]);

  const damaged = saved({ ...files, 'daily/data/1.csv.gz': gzipSync('') });
  expect(await cli(['backfill', '--inventory', damaged, '--yes'])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("1.csv.gz does not match the manifest's checksum"),
  });
  expect(await queue.keys()).toEqual([]);

  expect(await cli(['backfill', '--inventory', saved(files), '--yes'])).toMatchObject({ code: 0 });
  expect(await queue.keys()).toEqual(['a b+é']);
  expect((await gaps()).map(({ state }) => state)).toEqual(['repaired', 'superseded', 'superseded']);
});

test('an inventory in the store is read in parts, and from any place', async () => {
  const { store, bucket, read } = await reader();
  const reports = await store.createBucket();
  const rows = Array.from({ length: 9500 }, () => [randomBytes(450).toString('hex'), TIME, 'e']);
  const files = inventory(bucket, [rows, rows.slice(0, 1)], { destinationBucket: `arn:aws:s3:::${reports}` });
  expect(files['daily/data/0.csv.gz'].length).toBeGreaterThan(4 * 2 ** 20);
  for (const [key, content] of Object.entries(files)) await store.client.putObject(reports, key, content);

  const pages = await read(`s3://${reports}/${MANIFEST}`, 8000);
  expect(pages.map(({ rowsDone }) => rowsDone)).toEqual([9000, undefined, undefined]);
  expect(pages.flatMap(({ writes }) => writes.map(({ key }) => key))).toEqual(
    [...rows.slice(8000), rows[0]].map(([key]) => key),
  );
  await expect(read(`s3://${reports}/other.json`)).rejects.toThrow('other.json: no such file');
});

test('a versioned bucket needs all versions, and its delete markers are removals', async () => {
  const { bucket, read } = await reader(true);
  await expect(read(saved(inventory(bucket, [])))).rejects.toThrow('set it to include all versions');
  const fileSchema = 'Bucket, Key, VersionId, IsLatest, IsDeleteMarker, LastModifiedDate, ETag';
  const rows = [
    ['007', 'v2', 'true', 'true', TIME, ''],
    ['007', '', 'false', 'false', TIME, 'e'],
  ];
  expect((await read(saved(inventory(bucket, [rows], { fileSchema }))))[0].writes).toEqual([
    { key: '007', versionId: 'v2', kind: 'removed', etag: '', writtenAt: Date.parse(TIME), current: true },
    { key: '007', versionId: '', kind: 'created', etag: 'e', writtenAt: Date.parse(TIME), current: false },
  ]);
});

test('what cannot stand in for a listing is refused, with the cause', async () => {
  const { bucket, read } = await reader();
  const good = inventory(bucket, [[['key', TIME, 'e']]]);
  const cases = {
    'has the format Parquet, and only CSV can be read': inventory(bucket, [], { fileFormat: 'Parquet' }),
    'is of bucket another': inventory('another', []),
    'lacks LastModifiedDate and ETag': inventory(bucket, [], { fileSchema: 'Bucket, Key' }),
    'it has no valid files.0.MD5checksum': inventory(bucket, [], { files: [{ key: 'a' }] }),
    'it is not JSON': { [MANIFEST]: 'key,etag' },
    'manifest.json does not match': { ...good, [MANIFEST]: `${good[MANIFEST]} ` },
    '0.csv.gz: no such file': { [MANIFEST]: good[MANIFEST] },
    'it holds a NUL': inventory(bucket, [[['key', TIME, 'e\0']]]),
    'it has no valid LastModifiedDate': inventory(bucket, [[['key', '1/2/2026', 'e']]]),
    "it has 2 cells, not the manifest's 4": inventory(bucket, [[['key']]]),
  };
  for (const [cause, files] of Object.entries(cases)) await expect(read(saved(files))).rejects.toThrow(cause);

  const resaved = Buffer.from(`\uFEFF${good[MANIFEST]}\r\n`, 'utf16le');
  const [page] = await read(saved({ 'daily/data/0.csv.gz': good['daily/data/0.csv.gz'], [MANIFEST]: resaved }));
  expect(page.writes).toMatchObject([{ key: 'key' }]);
});

test.each([
  [
    'yandex-plain-csv',
    'files',
    [{ key: 'in/plain.csv', writtenAt: Date.parse('2026-12-20T10:00:00.123Z') }, { key: 'plain.csv' }],
  ],
  [
    't-f-flags',
    'vinv',
    [
      { key: 'vi/gone', kind: 'created', current: false },
      { key: 'vi/gone', kind: 'removed', current: true },
    ],
  ],
])('the inventory %s is read', async (name, bucket, writes) => {
  expect(await localWrites(bucket, `test/engine/samples/inventories/${name}/manifest.json`)).toMatchObject(writes);
});

/** Local files need nothing of a store but its bucket. */
async function localWrites(bucket: string, manifest: string) {
  const store = { bucket, versioning: 'off' };
  return (await readInventoryFile(store, await readManifest(store, manifest), 0, 0).next()).value.writes;
}

test.each([
  '2026-01-01 00:00:00',
  '2026-01-01 00:00:00.000 UTC',
  '2026-01-01T03:00:00+03:00',
  '2025-12-31 14:30:00-0930',
])('the time %s is read', async (time) => {
  const manifest = saved(inventory('b', [[['key', time, 'e']]]));
  expect(await localWrites('b', manifest)).toMatchObject([{ writtenAt: Date.parse(TIME) }]);
});

test.each([
  ['maybe', 'false', 'IsLatest'],
  ['TRUE', '', 'IsDeleteMarker'],
])('of the flags %j and %j, %s is an error', async (latest, marker, wrong) => {
  const fileSchema = 'Bucket, Key, IsLatest, IsDeleteMarker, LastModifiedDate, ETag';
  const manifest = saved(inventory('b', [[['key', latest, marker, TIME, 'e']]], { fileSchema }));
  await expect(localWrites('b', manifest)).rejects.toThrow(new RegExp(`its ${wrong} .* neither true nor false`));
});
