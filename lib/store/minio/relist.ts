import { compareKeys } from '../../model/keys.js';
import { isSameWrite, type Write } from '../../model/types.js';
import { batched, endsWithin } from '../../support/concurrency.js';
import { type LookUp, userMetadataOf } from '../head.js';
import { PAGE_SIZE, parseListing, requestListing, startAfter } from '../listing-page.js';
import type { Store } from '../store.js';
import { ignoreStoreError, isUnanswered, StoreError } from '../store-error.js';
import { decodeEntities } from '../xml.js';

// MinIO can list objects with their metadata, at a fifth of the cost of a HEAD for each. Any write that such a listing
// does not show is left to HEAD, so an incomplete or failed listing does no harm.

/** A smaller batch of writes is checked quickly enough by HEAD. */
const LEAST_WRITES = 256;
const FIRST_PAGE = 100;
/** Beyond this many entries or milliseconds per wanted write, as in a huge directory, listing is not worth its cost. */
const MOST_ENTRIES_EACH = 4;
const MOST_MS_EACH = 4;
const MOST_BATCHES_SKIPPED = 64;

/**
 * Matches only clean metadata: MinIO does not escape names, and garbles values that XML cannot hold. Without
 * s3:GetObject it lists no metadata.
 */
const METADATA = /<UserMetadata>((?:<([\w.-]+)>[^<\ufffd]*<\/\2>)*)<\/UserMetadata>/;

function sightOf({ kind, size = 0 }: Write, entry: string): LookUp | undefined {
  if (kind === 'removed') return { exists: true };
  const fields = METADATA.exec(entry)?.[1];
  if (fields === undefined) return undefined;
  const headers: Record<string, string> = {};
  for (const [, name = '', value = ''] of fields.matchAll(/<([\w.-]+)>([^<]*)/g))
    headers[name.toLowerCase()] = Buffer.from(decodeEntities(value)).toString('latin1');
  const details = { size, contentType: headers['content-type'], userMetadata: userMetadataOf(headers) };
  return { exists: true, details, replica: headers['x-amz-replication-status'] === 'REPLICA' };
}

const inListingOrder = (a: Write, b: Write) => compareKeys(a.key, b.key) || b.writtenAt - a.writtenAt;
const nameOf = ({ key, versionId }: Write) => `${versionId}\n${key}`;

/**
 * Returns a function that looks for a write in a listing made after the call. It lists only when enough calls come
 * together, and otherwise gives undefined.
 */
export function relister(store: Store, prefix: string): (write: Write) => Promise<LookUp | undefined> {
  let pageSize = FIRST_PAGE;
  let skips = 0;
  let penalty = 1;

  /**
   * Lists a page that starts just after the first of `wanted`. Returns its last entry, or undefined if the page was too
   * slow or had too few wanted writes.
   */
  async function listFrom(wanted: Write[], seen: Map<Write, LookUp>): Promise<Write | undefined> {
    const [{ key, versionId }] = wanted as [Write];
    const most = Math.min(pageSize, wanted.length - 1);
    const start = { ...startAfter(store, key), 'version-id-marker': versionId || undefined };
    const asking = requestListing(store, { prefix, metadata: 'true', 'max-keys': String(most), ...start });
    if (!(await endsWithin(Math.max(most, FIRST_PAGE) * MOST_MS_EACH, asking))) return undefined;
    const byName = new Map(wanted.map((write) => [nameOf(write), write]));
    const before = seen.size;
    const { writes } = parseListing(await asking, (listed, entry) => {
      const write = byName.get(nameOf(listed));
      const lookUp = write && isSameWrite(listed, write) && sightOf(listed, entry);
      if (lookUp) seen.set(write, lookUp);
    });
    return (seen.size - before) * MOST_ENTRIES_EACH >= writes.length ? writes.at(-1) : undefined;
  }

  return batched(async (writes: Write[]) => {
    if (!store.traits.listsMetadata || writes.length < LEAST_WRITES || skips-- > 0) return [];
    const seen = new Map<Write, LookUp>();
    for (let wanted = writes.toSorted(inListingOrder); wanted.length > FIRST_PAGE / 10; ) {
      const last = await listFrom(wanted, seen).catch(ignoreStoreError);
      if (!last) {
        pageSize = FIRST_PAGE;
        skips = penalty - 1;
        penalty = Math.min(2 * penalty, MOST_BATCHES_SKIPPED);
        break;
      }
      pageSize = PAGE_SIZE;
      penalty = 1;
      wanted = wanted.filter((write, index) => index > 0 && !seen.has(write) && inListingOrder(write, last) > 0);
    }
    return writes.map((write) => seen.get(write));
  });
}

/** Looks for one write in a listing of its key. Unlike a HEAD, that makes MinIO send no `ObjectAccessed:Head`. */
export async function relistOne(store: Store, write: Write): Promise<LookUp | undefined> {
  if (!store.traits.listsMetadata) return undefined;
  const query = {
    prefix: write.key,
    metadata: 'true',
    'max-keys': store.versioning === 'off' ? '1' : String(FIRST_PAGE),
  };
  let lookUp: LookUp | undefined;
  try {
    parseListing(await requestListing(store, query), (listed, entry) => {
      if (listed.key === write.key && isSameWrite(listed, write)) lookUp = sightOf(listed, entry);
    });
  } catch (error) {
    if (!(error instanceof StoreError) || isUnanswered(error)) throw error;
  }
  return lookUp;
}
