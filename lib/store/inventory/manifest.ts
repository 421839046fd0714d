import { createHash } from 'node:crypto';
import { createReadStream, existsSync } from 'node:fs';
import { basename, dirname, resolve } from 'node:path';
import * as z from 'zod';
import { errorCode, Failure, UsageError } from '../../support/errors.js';
import { isTooDeep, TOO_DEEP, tryParseJson } from '../../support/json.js';
import { cannotRead, decodeText } from '../../support/text-file.js';
import type { Store } from '../store.js';
import { errorCodeOf, refusal } from '../store-error.js';

/** Each part is a request of its own, with its own time limit and retries. */
const PART_BYTES = 4 * 2 ** 20;

const isInStore = (location: string) => location.startsWith('s3://');

async function* objectParts({ http }: Store, location: string): AsyncGenerator<Buffer> {
  const path = location.slice('s3:/'.length);
  for (let from = 0, size = Infinity; from < size; from += PART_BYTES) {
    const headers = { range: `bytes=${from}-${from + PART_BYTES - 1}` };
    // 416 says that the object is empty.
    const reply = await http.request({ method: 'GET', path, headers, action: 's3:GetObject', accept: [403, 404, 416] });
    if (reply.status === 416) return;
    if (reply.status === 404) throw Object.assign(new Error(), { code: 'ENOENT' });
    if (reply.status === 403) {
      const attempted = { endpoint: http.endpoint, bucket: path.split('/')[1] ?? '', action: 's3:GetObject' };
      throw refusal(reply.status, errorCodeOf(reply), attempted);
    }
    size = Number(reply.headers['content-range']?.split('/')[1] ?? 0);
    yield reply.body;
  }
}

/** Streams a local file, or `s3://bucket/key` from the pipeline's store. A missing `optional` file reads as empty. */
export async function* bytesOf(store: Store, location: string, { optional = false } = {}): AsyncGenerator<Buffer> {
  try {
    yield* isInStore(location) ? objectParts(store, location) : createReadStream(location);
  } catch (error) {
    if (optional && errorCode(error) === 'ENOENT') return;
    throw error instanceof Failure ? error : cannotRead(location, error);
  }
}

/** All that is needed to read an S3 Inventory. */
export interface Inventory {
  columns: string[];
  files: { location: string; md5: string }[];
}

const MAX_MEBIBYTES = 16;

const manifestShape = z.object({
  sourceBucket: z.string(),
  destinationBucket: z.string(),
  fileFormat: z.string(),
  fileSchema: z.string(),
  files: z.array(z.object({ key: z.string().min(1), MD5checksum: z.string().regex(/^[\da-f]{32}$/i) })),
});

async function readWhole(store: Store, location: string, optional = false): Promise<Buffer> {
  const parts: Buffer[] = [];
  let size = 0;
  for await (const part of bytesOf(store, location, { optional })) {
    parts.push(part);
    size += part.length;
    if (size > MAX_MEBIBYTES * 2 ** 20)
      throw new UsageError(`${location} is over the limit of ${MAX_MEBIBYTES} MiB: give the inventory's manifest.json`);
  }
  return Buffer.concat(parts);
}

function parseManifest(location: string, bytes: Buffer): z.infer<typeof manifestShape> {
  const refuse = (problem: string) =>
    new UsageError(`${location} is no S3 Inventory manifest (${problem}): give the manifest.json that S3 wrote`);
  const text = decodeText(bytes);
  if (isTooDeep(text)) throw refuse(TOO_DEEP);
  const json = tryParseJson(text);
  if (!json) throw refuse('it is not JSON');
  const { data, error } = manifestShape.safeParse(json.value);
  if (!data) throw refuse(`it has no valid ${error.issues[0]?.path.join('.') || 'content'}`);
  return data;
}

async function verifyManifest(store: Store, location: string, bytes: Buffer): Promise<void> {
  if (!location.endsWith('manifest.json')) return;
  const checksumFile = location.replace(/json$/, 'checksum');
  const stated = decodeText(await readWhole(store, checksumFile, true)).trim();
  if (stated && !stated.toLowerCase().startsWith(createHash('md5').update(bytes).digest('hex')))
    throw new UsageError(`${location} does not match ${checksumFile}: fetch both again, and edit neither`);
}

/** S3 puts the manifest in a dated folder beside `data/`. People also put all files in one folder. */
function localCopy(manifest: string, key: string): string {
  const places = ['../data', 'data', '.'].map((folder) => resolve(dirname(manifest), folder, basename(key)));
  return places.find(existsSync) ?? (places[0] as string);
}

/** Reads a manifest from a path or `s3://bucket/key`, and refuses an inventory that cannot stand in for a listing. */
export async function readManifest(store: Store, location: string): Promise<Inventory> {
  const bytes = await readWhole(store, location);
  const { sourceBucket, destinationBucket, fileFormat, fileSchema, files } = parseManifest(location, bytes);
  await verifyManifest(store, location, bytes);
  const refuse = (problem: string) => new UsageError(`the inventory ${location} ${problem}`);

  if (fileFormat.toUpperCase() !== 'CSV')
    throw refuse(`has the format ${fileFormat}, and only CSV can be read: set the inventory's output format to CSV`);
  if (sourceBucket !== store.bucket)
    throw refuse(`is of bucket ${sourceBucket}, not ${store.bucket}: give that bucket's inventory`);
  const columns = fileSchema.split(',').map((name) => name.trim());
  const lacking = ['Key', 'LastModifiedDate', 'ETag'].filter((name) => !columns.includes(name));
  if (lacking.length > 0) throw refuse(`lacks ${lacking.join(' and ')}: add that to the inventory's fields`);
  if (store.versioning !== 'off' && !columns.includes('VersionId'))
    throw refuse('has current versions only, but the bucket is versioned: set it to include all versions');

  const inStore = (key: string) => `s3://${destinationBucket.replace(/^arn:.*:/, '')}/${key}`;
  return {
    columns,
    files: files.map(({ key, MD5checksum }) => ({
      location: isInStore(location) ? inStore(key) : localCopy(location, key),
      md5: MD5checksum.toLowerCase(),
    })),
  };
}
