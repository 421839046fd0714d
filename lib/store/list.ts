import { compareKeys, type KeySpan } from '../events/keys.js';
import type { Write } from '../events/types.js';
import { StoreError } from './errors.js';
import { commonFolder } from './folders.js';
import { type Listing, parseListing } from './listing-parser.js';
import { MinioPaging } from './minio-paging.js';
import { PAGE_SIZE, type Query, requestListing, startAfter } from './request-listing.js';
import type { Store } from './store.js';

export interface Page {
  writes: Write[];
  /** The keys that this page lists to their last version. A listing can be resumed after its `until`. */
  span: KeySpan;
  last: boolean;
}

const TOKENS_REMEMBERED = 1000;

/** Only such a store can be listed in ranges. AWS's directory buckets promise no order. */
export function listsInByteOrder({ type, bucket }: Store): boolean {
  return type === 'minio' || (type === 'aws' && !bucket.endsWith('--x-s3'));
}

function pagingOf(store: Store, span: KeySpan, pageSize: number): Pick<MinioPaging, 'first' | 'next'> {
  const { after = '', until = '' } = span;
  if (store.type === 'minio') {
    // It holds all of the span, and MinIO need not look outside it.
    const folder = commonFolder(after, until);
    return new MinioPaging(store, folder.startsWith(span.prefix) ? folder : span.prefix, pageSize, until !== '');
  }
  const { prefix } = span;
  return {
    first: async (key) => ({ prefix, ...startAfter(store, key) }),
    next: ({ next }) => next && { ...next, prefix },
  };
}

/** Throws when a store hands out a token again, which would be a loop without end. */
function pageFetcher(store: Store, pageSize: number): (query: Query | Promise<Query>) => Promise<string> {
  const seen = new Set<string>();
  return async (planned) => {
    const query = await planned;
    const token = JSON.stringify(query);
    if (seen.has(token)) {
      throw new StoreError(
        "the store's listing repeats a continuation token: check the store, and any cache before it",
      );
    }
    if (seen.size >= TOKENS_REMEMBERED) seen.delete(seen.values().next().value as string);
    seen.add(token);
    return requestListing(store, { 'max-keys': String(pageSize), ...query });
  };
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
  const fetchPage = pageFetcher(store, pageSize);
  const paging = pagingOf(store, span, pageSize);
  const isRange = listsInByteOrder(store) && (span.after ?? until) !== undefined;
  const isInside = ({ key }: Write) =>
    (until === undefined || compareKeys(key, until) <= 0) && (!isRange || compareKeys(key, span.after ?? '') > 0);
  let { after } = span;
  let lastKey: string | undefined;
  // MinIO answers a start outside the prefix with an empty listing.
  const start = after && compareKeys(after, prefix) >= 0 ? after : undefined;
  let pending = fetchPage(paging.first(start));

  for (;;) {
    const listing = parseListing(await pending);
    if (isRange) requireOrder(lastKey, listing);
    lastKey = listing.writes.at(-1)?.key ?? lastKey;
    const writes = listing.writes.filter(isInside);
    const pastEnd = until === undefined || lastKey === undefined ? -1 : compareKeys(lastKey, until);
    // The last key's older versions may be on the next page.
    const oneVersionEach = store.versioning === 'off';
    const next = pastEnd > 0 || (pastEnd === 0 && oneVersionEach) ? undefined : paging.next(listing);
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
