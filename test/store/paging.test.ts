import { Readable } from 'node:stream';
import { describe, expect, onTestFinished, test } from 'vitest';
import { loadConfig, onePipeline } from '../../lib/config/load.js';
import { compareKeys } from '../../lib/model/keys.js';
import { listPages } from '../../lib/store/list.js';
import { parseFolders, parseListing } from '../../lib/store/listing-page.js';
import { openStore } from '../../lib/store/open-store.js';
import { orderedVersions } from '../../lib/store/unordered-versions.js';
import { startFakeAws } from '../harness/fake-aws.js';
import { sharedMinio } from '../services/minio.js';

const KEYS = ['100%', 'a b', 'a!', 'a%20b', 'a%2Bb', 'a%41', 'a&b', 'a+b', 'a0', 'aA', 'aB', 'é +%'].sort(compareKeys);

async function listed({ endpoint, accessKey, secretKey, bucket }, after?: string, pageSize?: number) {
  const store = await openStore(
    onePipeline(await loadConfig({ overrides: { endpoint, accessKey, secretKey, bucket } })),
  );
  onTestFinished(store.close);
  const found = [];
  for await (const { writes } of listPages(store, { prefix: '', after }, pageSize)) found.push(...writes);
  return found;
}

test("versions are paged by key and version id, also in the middle of a key's versions", async () => {
  const aws = await startFakeAws({ versioned: true, pageSize: 2 });
  for (const key of 'abbbbc') aws.put(key);
  const markers = [];
  aws.meddle(({ url: { searchParams: query }, isListing }) => {
    if (isListing)
      markers.push(['key-marker', 'version-id-marker', 'continuation-token'].map((name) => query.get(name)));
  });

  const spelt = ({ key, versionId, current }) => `${key} ${versionId}${current ? ' latest' : ''}`;
  expect((await listed(aws)).map(spelt)).toEqual(['a v0 latest', 'b v4 latest', 'b v3', 'b v2', 'b v1', 'c v5 latest']);
  expect(markers).toEqual([
    [null, null, null],
    ['b', 'v4', null],
    ['b', 'v2', null],
  ]);
  expect((await listed(aws, 'b')).map(spelt)).toEqual(['c v5 latest']);
});

describe.each([
  ['encoded, as on AWS', false],
  ['not encoded, as on older Ceph', true],
])('with a next marker that is %s', (_name, rawMarker) => {
  test.each([1, 2, 3])('every version is listed once, in pages of %i', async (pageSize) => {
    const aws = await startFakeAws({ versioned: true, pageSize, rawMarker });
    for (const key of [...KEYS, ...KEYS]) aws.put(key);
    expect((await listed(aws)).map(({ key }) => key)).toEqual(KEYS.flatMap((key) => [key, key]));
  });
});

test("MinIO's markers, which are encoded and tagged, lead past the same keys", async () => {
  const minio = sharedMinio();
  const bucket = await minio.createBucket(undefined, { versioned: true });
  for (const key of [...KEYS, ...KEYS]) await minio.client.putObject(bucket, key, 'x');
  const found = await listed({ ...minio, bucket }, undefined, 3);
  expect(found.map(({ key }) => key)).toEqual(KEYS.flatMap((key) => [key, key]));
});

test.each([
  ['reads only one way', 'a', 'b', ['b', 'next']],
  ['reads two ways', 'a', 'a%7A', ['a', 'v']],
  ['reads two ways, and follows no entry', undefined, 'a%7A', ['a%7A', 'next']],
  ['reads two ways, of which the decoded is the earlier', undefined, 'a+b', ['a b', 'next']],
  ['cannot be decoded', 'a', 'b%', ['b%', 'next']],
  ["has MinIO's tag", 'a', 'a%5Bminio_cache%3Av2%2Creturn%3A%5D', ['a[minio_cache:v2,return:]', 'next']],
])('no key is skipped after a marker that is not the last key and %s', (_name, key, marker, expected) => {
  const entry = `<Version><Key>${key}</Key><VersionId>v</VersionId><LastModified>2030-01-01</LastModified></Version>`;
  const { next } = parseListing(
    `<ListVersionsResult><EncodingType>url</EncodingType><IsTruncated>true</IsTruncated>${key ? entry : ''}` +
      `<NextKeyMarker>${marker}</NextKeyMarker><NextVersionIdMarker>next</NextVersionIdMarker></ListVersionsResult>`,
  );
  expect([next['key-marker'], next['version-id-marker']]).toEqual(expected);
});

test('a folder whose name is left unencoded does not fail the search for ranges', () => {
  const folders = ['100%/', 'a+b/'].map((name) => `<CommonPrefixes><Prefix>${name}</Prefix></CommonPrefixes>`);
  expect(parseFolders(`<EncodingType>url</EncodingType>${folders.join('')}`)).toEqual(['100%/', 'a b/']);
});

test('versions in an order that ignores case are refused, and not listed in part', async () => {
  const keys = ['a.txt', 'b.txt', 'C.txt', 'd.txt', 'E.txt'];
  async function fetchPage({ prefix = '', 'key-marker': marker = '' }) {
    const rest = keys.filter((key) => key.startsWith(prefix) && key.toLowerCase() > marker.toLowerCase());
    const entries = rest
      .slice(0, 2)
      .map((key) => `<Version><Key>${key}</Key><LastModified>2026-01-01</LastModified></Version>`);
    const end = `<IsTruncated>${rest.length > 2}</IsTruncated><NextKeyMarker>${rest[1]}</NextKeyMarker>`;
    return `<ListVersionsResult>${entries.join('')}${end}</ListVersionsResult>`;
  }
  await expect(Readable.from(orderedVersions(() => fetchPage, { prefix: '' })).toArray()).rejects.toThrow(
    'cannot be trusted',
  );
});
