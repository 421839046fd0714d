import { compareKeys, type KeySpan } from '../events/keys.js';
import type { Write } from '../events/types.js';
import { StoreError } from './errors.js';
import { type Listing, parseListing } from './listing-parser.js';
import { pagingOf, type Query, startAfter } from './paging.js';
import type { Store } from './store.js';

export interface Page {
  writes: Write[];
  /** The keys that this page lists to their last version. A listing can be resumed after its `until`. */
  span: KeySpan;
  last: boolean;
}

export const PAGE_SIZE = 1000;

/** Only such a store can be listed in ranges. AWS's directory buckets promise no order. */
export function listsInByteOrder({ type, bucket }: Store): boolean {
  return type === 'minio' || (type === 'aws' && !bucket.endsWith('--x-s3'));
}

/** The XML of one page. */
export async function requestListing(store: Store, query: Query): Promise<string> {
  await store.paceListing();
  const versioned = store.versioning !== 'off';
  const reply = await store.http.request({
    method: 'GET',
    path: `/${store.bucket}`,
    query: { ...(versioned ? { versions: '' } : { 'list-type': '2' }), 'encoding-type': 'url', ...query },
    action: versioned ? 's3:ListBucketVersions' : 's3:ListBucket',
  });
  return reply.body.toString();
}

/** A range stops at the first key past its end, so any other order would lose keys in silence. */
function requireOrder(previous: string | undefined, { writes }: Listing): void {
  let before = previous ?? '';
  for (const { key } of writes) {
    if (compareKeys(before, key) > 0) {
      throw new StoreError(
        `the store lists ${JSON.stringify(key)} after ${JSON.stringify(before)}, which is not byte order: ` +
          'if it is neither MinIO nor AWS, set RECONCILER_STORE_TYPE=other',
      );
    }
    before = key;
  }
}

/** Every version in a span, a page at a time. The next page is in flight while the caller works on this one. */
export async function* listPages(store: Store, span: KeySpan, pageSize = PAGE_SIZE): AsyncGenerator<Page> {
  const { prefix, until } = span;
  const fetchPage = (query: Query) => requestListing(store, { 'max-keys': String(pageSize), ...query });
  const follow = pagingOf(store, span);
  const isRange = listsInByteOrder(store) && (span.after ?? until) !== undefined;
  const isInside = ({ key }: Write) =>
    (until === undefined || compareKeys(key, until) <= 0) && (!isRange || compareKeys(key, span.after ?? '') > 0);
  let { after } = span;
  let lastKey: string | undefined;
  // MinIO answers a start outside the prefix with an empty listing.
  const start = after !== undefined && compareKeys(after, prefix) >= 0 ? after : undefined;
  let pending = fetchPage({ prefix, ...startAfter(store, start) });

  for (;;) {
    const listing = parseListing(await pending);
    if (isRange) requireOrder(lastKey, listing);
    lastKey = listing.writes.at(-1)?.key ?? lastKey;
    const writes = listing.writes.filter(isInside);
    const pastEnd = until === undefined || lastKey === undefined ? -1 : compareKeys(lastKey, until);
    // The last key's older versions may be on the next page.
    const oneVersionEach = store.versioning === 'off';
    const next = pastEnd > 0 || (pastEnd === 0 && oneVersionEach) ? undefined : follow(listing);
    if (!next) return yield { writes, span: { prefix, after, until }, last: true };

    pending = fetchPage(next);
    // The caller may stop before it awaits this page.
    pending.catch(() => {});
    const complete = writes.findLast(({ key }) => oneVersionEach || key !== lastKey)?.key;
    const through = complete ?? after ?? '';
    yield { writes, span: { prefix, after, until: through }, last: false };
    after = through;
  }
}

/** Every version of one key that a listing shows, newest first. */
export async function* listVersions(store: Store, key: string): AsyncGenerator<Write> {
  // Small pages, since other keys that start with this one are listed too.
  for await (const page of listPages(store, { prefix: key, until: key }, 100)) yield* page.writes;
}
