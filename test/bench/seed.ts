import assert from 'node:assert/strict';
import { existsSync, linkSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';
import pLimit from 'p-limit';
import { objectFile } from '../harness/copied-objects.js';
import { dateFolder, ID_MAKERS } from '../harness/timed-keys.js';
import { cacheDirectory } from '../services/conda.js';
import { type Minio, startMinio } from '../services/minio.js';
import { temporaryDirectory } from '../services/process.js';
import { IS_TINY, sized } from './measure.js';

/** Seeded objects stay here between runs. */
const HOME = IS_TINY ? temporaryDirectory('bench') : (process.env.BENCH_DATA ?? join(cacheDirectory(), 'bench'));
const ORIGINALS = 'originals';
const BATCH = 1000;

export const padded = (number: number, width = 4) => String(number).padStart(width, '0');
const nameOf = (index: number) => `object-${padded(index)}.json`;
export const keysOf = (prefix: string) => Array.from({ length: BATCH }, (_, index) => prefix + nameOf(index));
const contentOf = (index: number) => JSON.stringify({ index });

/** The scanner would walk the seeded objects in the background, on the cores that are being measured. */
export const startSeededMinio = () =>
  startMinio({ drive: join(HOME, 'drive'), env: { MINIO_SCANNER_SPEED: 'slowest' } });

async function originals(minio: Minio): Promise<string[]> {
  const indexes = Array.from({ length: BATCH }, (_, index) => index);
  const fileOf = (index: number) => objectFile(minio, ORIGINALS, nameOf(index));
  if (!(await minio.client.bucketExists(ORIGINALS))) await minio.createBucket(ORIGINALS);
  const lacking = indexes.filter((index) => !existsSync(fileOf(index)));
  await pLimit(8).map(lacking, (index) => minio.client.putObject(ORIGINALS, nameOf(index), contentOf(index)));
  return indexes.map(fileOf);
}

/** Gives a bucket, under each prefix, hard links to 1,000 objects that were really PUT. One of each lot is read back. */
export async function seed(minio: Minio, bucket: string, prefixes: string[]): Promise<void> {
  const receipt = join(HOME, `${bucket}.json`);
  if (existsSync(receipt) && readFileSync(receipt, 'utf8') === JSON.stringify(prefixes)) return;
  console.error(`Seeding ${prefixes.length * BATCH} objects into ${join(minio.dataDir, bucket)}`);
  const files = await originals(minio);
  if (!(await minio.client.bucketExists(bucket))) await minio.createBucket(bucket);
  const root = join(minio.dataDir, bucket);
  rmSync(receipt, { force: true });
  for (const entry of readdirSync(root)) rmSync(join(root, entry), { recursive: true });

  for (const [turn, prefix] of prefixes.entries()) {
    for (const [index, file] of files.entries()) {
      const copy = objectFile(minio, bucket, prefix + nameOf(index));
      mkdirSync(dirname(copy), { recursive: true });
      linkSync(file, copy);
    }
    const sample = turn % BATCH;
    assert.equal(await text(await minio.client.getObject(bucket, prefix + nameOf(sample))), contentOf(sample));
  }
  writeFileSync(receipt, JSON.stringify(prefixes));
}

const numbered = (amount: number, prefixOf: (number: string) => string) =>
  Array.from({ length: amount }, (_, number) => prefixOf(padded(number)));

const DAY = 86_400_000;
const dayFolder = (ago: number) => `events/${dateFolder(Date.now() - ago * DAY)}/`;

export const TENANTS = sized(100, 2);

/** For each tenant, that many lots of objects from past days. */
const ofTenants = (lots: number, nameOf: (time: number) => string) =>
  numbered(TENANTS, (tenant) => `tenants/${tenant}/`).flatMap((folder) =>
    Array.from({ length: lots }, (_, day) => folder + nameOf(Date.UTC(2025, 0, 1 + day))),
  );
const underDate = (time: number) => `${dateFolder(time)}/`;
const afterId = (time: number) => `${ID_MAKERS.ulid(time)}-`;

/** Each bucket's prefixes. */
export const BUCKETS = {
  'folders-20k': numbered(sized(20, 1), (number) => `folder-${number}/`),
  'folders-100k': numbered(sized(100, 2), (number) => `folder-${number}/`),
  'folders-1m': numbered(sized(1000, 3), (number) => `folder-${number}/`),
  'flat-100k': numbered(sized(100, 2), (number) => `${number}-`),
  'dated-100k': ofTenants(1, underDate),
  'dated-1m': ofTenants(sized(10, 1), underDate),
  'ids-100k': ofTenants(1, afterId),
  'ids-1m': ofTenants(sized(10, 1), afterId),
  'days-365': Array.from({ length: sized(365, 3) }, (_, ago) => dayFolder(ago)),
};

export const objectsIn = (bucket: string): number => BUCKETS[bucket].length * BATCH;
