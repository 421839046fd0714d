import type { IncomingHttpHeaders } from 'node:http';
import { bareEtag, isSameWrite, type ObjectDetails, realVersionId, type Write } from '../model/types.js';
import { patientLimit } from '../support/concurrency.js';
import { listPages, listVersions } from './list.js';
import { fuller, maySkipKeys } from './minio/skipped-keys.js';
import { canStartWith, type Store } from './store.js';
import { errorCodeOf, ignoreRefusal, isUnanswered, refusal, StoreError, UNPARSABLE } from './store-error.js';
import { textOf } from './xml.js';

interface Head extends ObjectDetails {
  /** NaN if a proxy has dropped it. */
  size: number;
  etag: string;
  versionId: string;
  /** In milliseconds, but HEAD gives whole seconds only. */
  modifiedAt: number;
  replica: boolean;
}

export const HEAD_CONCURRENCY = 16;
const SLOW_HEAD_MS = 250;
/** How many times HEAD is repeated for an object that it may find only by chance. */
export const HEAD_REPEATS = 8;

/** Runs look-ups of objects side by side. A look-up that is slow, or waits for a retry, does not hold up the others. */
export const lookUpLimit = () => patientLimit(HEAD_CONCURRENCY, SLOW_HEAD_MS);

/** The headers that MinIO repeats in an event's user metadata, beside `X-Amz-Meta-*`. */
const STORED_HEADERS = /^(content-(type|encoding|language|disposition)|cache-control|expires|x-amz-storage-class)$/;

/** Non-ASCII values come as raw UTF-8, which Node reads as Latin-1, or as RFC 2047 words. */
function headerText(value: string): string {
  const bytes = value.replace(/=\?UTF-8\?([bq])\?([^?]*)\?=(?: (?==\?))?/gi, (_word, encoding: string, text: string) =>
    encoding.toLowerCase() === 'b'
      ? Buffer.from(text, 'base64').toString('latin1')
      : text
          .replaceAll('_', ' ')
          .replace(/=([\da-f]{2})/gi, (_byte, hex) => String.fromCharCode(Number.parseInt(hex, 16))),
  );
  return Buffer.from(bytes, 'latin1').toString();
}

export function userMetadataOf(headers: IncomingHttpHeaders): Record<string, string> {
  const metadata: Record<string, string> = {};
  for (const [name, value] of Object.entries(headers)) {
    if (STORED_HEADERS.test(name)) metadata[name] = headerText(String(value));
    if (!name.startsWith('x-amz-meta-')) continue;
    metadata[name.replace(/(^|-)[a-z]/g, (initial) => initial.toUpperCase())] = headerText(String(value));
  }
  return metadata;
}

/** The `versionId` parameter for a HEAD of a listed version. */
function headVersion({ versioning }: Store, versionId: string): string | undefined {
  return versionId || (versioning === 'off' ? undefined : 'null');
}

const EMPTY_ETAG = 'd41d8cd98f00b204e9800998ecf8427e';

/** Undefined only when the store confirms that the object is absent. Any other failure is thrown. */
async function headObject(store: Store, key: string, versionId?: string): Promise<Head | undefined> {
  const action = versionId ? 's3:GetObjectVersion' : 's3:GetObject';
  // 405 says that the version is a delete marker.
  const accept = versionId ? [404, 405] : [404];
  const ask = (method: 'HEAD' | 'GET') =>
    store.http.request({
      method,
      path: `/${store.bucket}/${key}`,
      query: { versionId },
      action,
      key,
      accept,
      enoughBytes: method === 'GET' ? 4096 : undefined,
    });
  let reply = await ask('HEAD').catch(async (error) => {
    if (!(error instanceof StoreError && error.status === 403 && error.code === '')) throw error;
    // A refused HEAD has no body to give the reason. A GET has one, or shows that the access key is not at fault.
    await ask('GET').catch((reason) => Promise.reject(isUnanswered(reason) ? error : reason));
    throw new StoreError(
      `the store at ${store.http.endpoint} refuses a HEAD of ${JSON.stringify(key)} but allows its GET, so a proxy probably ` +
        'turns HEAD into GET, which breaks the signature: stop that, in nginx with "proxy_cache_convert_head off"',
      { key, status: 403 },
    );
  });
  if (reply.status === 404 && store.traits.foldsIntoFolders) {
    const got = await ask('GET');
    // GET also finds a folder that never was an object.
    const isFolder = !bareEtag(got.headers.etag ?? '') || got.headers['content-type'] === 'httpd/unix-directory';
    if (!isFolder) reply = got;
  }
  const { headers, status } = reply;
  if (status >= 300) {
    const code = errorCodeOf(reply);
    const fromStore = !store.traits.hasRequestIds || headers['x-amz-request-id'];
    if (fromStore && code !== 'NoSuchBucket') return undefined;
    throw refusal(status, code, { endpoint: store.http.endpoint, bucket: store.bucket, action, key });
  }
  const modifiedAt = Date.parse(headers['last-modified'] ?? '');
  if (Number.isNaN(modifiedAt))
    throw new StoreError(`the store's HEAD of ${JSON.stringify(key)} has no Last-Modified`, { key });
  return {
    etag: bareEtag(headers.etag ?? ''),
    versionId: realVersionId(headers['x-amz-version-id']?.toString()),
    modifiedAt,
    size: Number(headers['content-length']),
    contentType: headers['content-type'],
    userMetadata: userMetadataOf(headers),
    hasTags: Number(headers['x-amz-tagging-count']) > 0,
    replica: headers['x-amz-replication-status'] === 'REPLICA',
  };
}

/** Whether a key has no object, or lacks a version. Throws while the store is degraded, since its 404 may be wrong. */
export async function isGone(store: Store, key: string, versionId?: string): Promise<boolean> {
  if (await headObject(store, key, versionId)) return false;
  await store.requireHealthy(key);
  return true;
}

async function isStillListed(store: Store, write: Write): Promise<boolean> {
  for (let listings = maySkipKeys(store) ? 2 : 1; listings > 0; listings--)
    for await (const listed of listVersions(store, write.key)) if (isSameWrite(listed, write)) return true;
  return false;
}

/** Whether HEAD can never show the object: SSE-C encryption gives 400, and a control character in metadata breaks HTTP. */
const isHeadUnusable = (error: unknown) =>
  error instanceof StoreError && (error.status === 400 || error.code === UNPARSABLE);

export interface LookUp {
  exists: boolean;
  /** Set only for a creation. */
  details?: ObjectDetails;
  replica?: boolean;
  /** The write that has replaced the one looked up, with its time in whole seconds. `details` then describe the new write. */
  replacedBy?: Write;
}

/**
 * Confirms a write by a listing, for an object that HEAD can never show. If the key is not listed either, this throws,
 * because the key may be hidden and not gone.
 */
async function confirmByListing(store: Store, write: Write, headFailure: unknown): Promise<LookUp> {
  let isListed = false;
  for await (const listed of listVersions(store, write.key)) {
    if (isSameWrite(listed, write))
      return { exists: true, details: { size: listed.size ?? 0, contentType: undefined, userMetadata: {} } };
    isListed = true;
  }
  if (!isListed) throw headFailure;
  return { exists: false };
}

/** True only when HEAD proves a delete marker, which spares a listing of all the key's versions. */
async function isMarker({ http, bucket }: Store, { key, versionId }: Write): Promise<boolean> {
  if (!versionId) return false;
  const { status, headers } = await http.request({
    method: 'HEAD',
    path: `/${bucket}/${key}`,
    query: { versionId },
    action: 's3:GetObjectVersion',
    key,
    accept: [400, 403, 404, 405],
  });
  // MinIO gives the same answer for a deleted marker, until the marker's replica is deleted too.
  return status === 405 && headers['x-amz-delete-marker'] === 'true' && !headers['x-minio-replication-delete-status'];
}

/** A CDN may drop an object's length from HEAD, or give that of its own empty reply. A listing then has it. */
async function sizeOf(store: Store, key: string, { versionId, etag, size }: Head): Promise<number> {
  if (size > 0 || etag === EMPTY_ETAG) return size || 0;
  for await (const listed of listedVersions(store, key))
    if (versionId ? listed.versionId === versionId : listed.etag === etag) return listed.size ?? 0;
  if (size === 0) return 0;
  throw new StoreError(
    `the store gives no size of ${JSON.stringify(key)}, in its HEAD or in a listing: check any proxy before it`,
    { key },
  );
}

/** Whether a listed write is still there. */
export async function lookUpWrite(store: Store, write: Write): Promise<LookUp> {
  if (write.kind === 'removed')
    return { exists: (await isMarker(store, write)) || (await isStillListed(store, write)) };
  let head: Head | undefined;
  try {
    head = await headObject(store, write.key, headVersion(store, write.versionId));
  } catch (error) {
    if (isHeadUnusable(error)) return confirmByListing(store, write, error);
    throw error;
  }
  if (!head) return { exists: false };
  const found = { details: { ...head, size: await sizeOf(store, write.key, head) }, replica: head.replica };
  // A real version cannot change, so its presence is enough.
  if (write.versionId) return { exists: true, ...found };
  const sameEtag = head.etag === write.etag;
  const sameTime = Math.abs(Math.floor(write.writtenAt / 1000) * 1000 - head.modifiedAt) <= store.traits.precision;
  // If only the etag or only the time differs, a listing decides. A store or proxy may give either differently in HEAD
  // than in listings, and every gap would then be superseded.
  const exists = sameEtag === sameTime ? sameEtag : await isStillListed(store, write);
  return exists
    ? { exists, ...found }
    : { exists, ...found, replacedBy: { ...write, etag: head.etag, writtenAt: head.modifiedAt } };
}

/**
 * Like `lookUpWrite`, for a write that will be given up if it is gone, so this throws when its absence is in doubt.
 * A HEAD that shows another write is believed the first time, since most such objects were just overwritten.
 */
export async function confirmWrite(store: Store, write: Write, wasDeniedBefore: boolean): Promise<LookUp> {
  const { key, kind } = write;
  const lookUp = await lookUpWrite(store, write);
  if (lookUp.exists) return lookUp;
  if (kind === 'created' && (!lookUp.details || wasDeniedBefore) && (await isStillListed(store, write))) {
    // A delete that MinIO refused can leave an object on half of its drives, and HEAD then finds it by chance.
    for (let asked = 0; asked < HEAD_REPEATS && !lookUp.details; asked++) {
      const again = await lookUpWrite(store, write);
      if (again.exists) return again;
    }
    throw new StoreError(
      `the store lists ${JSON.stringify(key)}, but its HEAD does not show that write: check the object, the store's drives, and any cache before the store`,
    );
  }
  if (!lookUp.details) await store.requireHealthy(key);
  return lookUp;
}

/** The store's ways to say that no object can have such a name. */
const isImpossibleKey = (error: unknown) =>
  error instanceof StoreError && /^(XMinioInvalid(Object|Resource)Name|KeyTooLongError)$/.test(error.code);

/** MinIO answers a request for one entry from the object itself, without reading its whole directory. */
async function* listedVersions(store: Store, key: string): AsyncGenerator<Write> {
  if (!store.traits.keepsDirectories || store.versioning !== 'off') return yield* listVersions(store, key);
  for await (const page of listPages(store, { prefix: key, until: key }, 1)) yield* page.writes;
}

/**
 * Like `isGone`, for a removal that is about to be sent and may rest on an old listing. On MinIO the key is also
 * listed, because HEAD usually misses an object that is left on half of the drives, while listings show it.
 */
export async function isStillGone(store: Store, key: string, versionId?: string): Promise<boolean> {
  if (!(await isGone(store, key, versionId))) return false;
  if (!store.traits.hasAdminApi || store.versioning !== 'off') return true;
  for await (const _ of listedVersions(store, key)) return false;
  return true;
}

/** The versions of one key, newest first. HEAD is the last resort, since its time has whole seconds only. */
export async function versionsOf(store: Store, key: string, most = Infinity): Promise<Write[]> {
  if (!canStartWith(store, key)) return [];
  async function list(): Promise<Write[]> {
    const listed: Write[] = [];
    for await (const write of listedVersions(store, key)) if (listed.push(write) >= most) break;
    return listed;
  }
  try {
    let writes = await list();
    if (writes.length < most && maySkipKeys(store)) writes = fuller(writes, await list());
    const head = writes.length === 0 && (await headObject(store, key));
    if (!head) return writes;
    const { versionId, etag, modifiedAt } = head;
    return [{ key, versionId, kind: 'created', etag, writtenAt: modifiedAt, current: true }];
  } catch (error) {
    if (isImpossibleKey(error)) return [];
    throw error;
  }
}

/** Gives a write from HEAD the exact time that only a listing has. If the key has changed since, returns it as it is. */
export async function asListed(store: Store, write: Write): Promise<Write> {
  const [listed] = await versionsOf(store, write.key, 1);
  const isSame = listed?.etag === write.etag && Math.abs(listed.writtenAt - write.writtenAt) < 1000;
  return isSame ? listed : write;
}

/** Whether ordinary listings leave out a key that exists, as MinIO does with `a/b` while an object `a` exists. */
export async function isHidden(store: Store, key: string): Promise<boolean> {
  for await (const _ of listVersions(store, key)) return false;
  return true;
}

/** Whether HEAD finds any of these versions of a key that a listing lacks. An empty id means the null version. */
export async function hasAnyVersion(store: Store, key: string, versionIds: Iterable<string>): Promise<boolean> {
  try {
    for (const id of versionIds) if (await headObject(store, key, headVersion(store, id))) return true;
  } catch (error) {
    if (!isImpossibleKey(error)) throw error;
  }
  return false;
}

/** An object's tags, as Ceph's events have them. Empty if the access key may not read them. */
export async function tagsOf(store: Store, { key, versionId }: Write): Promise<{ key: string; val: string }[]> {
  const query = { tagging: '', versionId: headVersion(store, versionId) };
  const reply = await store.http
    .request({ method: 'GET', path: `/${store.bucket}/${key}`, query, action: 's3:GetObjectTagging', key })
    .catch(ignoreRefusal);
  const tags = String(reply?.body).split('<Tag>').slice(1);
  return tags.map((tag) => ({ key: textOf(tag, 'Key') ?? '', val: textOf(tag, 'Value') ?? '' }));
}
