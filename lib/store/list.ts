import { compareKeys, type KeySpan } from '../events/keys.js';
import type { Write } from '../events/types.js';
import { StoreError } from './errors.js';
import { type Listing, parseListing } from './listing-parser.js';
import type { Store } from './store.js';

export interface Page {
  writes: Write[];
  /** The keys that this page lists to their last version. A listing can be resumed after its `until`. */
  span: KeySpan;
  last: boolean;
}

type Query = Record<string, string | undefined>;

const PAGE_SIZE = 1000;
const TOKENS_REMEMBERED = 1000;

async function fetchListing(store: Store, query: Query): Promise<Listing> {
  await store.paceListing();
  const versioned = store.versioning !== 'off';
  const reply = await store.http.request({
    method: 'GET',
    path: `/${store.bucket}`,
    query: { ...(versioned ? { versions: '' } : { 'list-type': '2' }), 'encoding-type': 'url', ...query },
    action: versioned ? 's3:ListBucketVersions' : 's3:ListBucket',
  });
  return parseListing(reply.body.toString());
}

/** Throws when a store hands out a token again, which would be a loop without end. */
function loopGuard(): (next: Query) => void {
  const seen = new Set<string>();
  return (next) => {
    const token = JSON.stringify(next);
    if (seen.has(token)) {
      throw new StoreError(
        "the store's listing repeats a continuation token: check the store, and any cache before it",
      );
    }
    if (seen.size >= TOKENS_REMEMBERED) seen.delete(seen.values().next().value as string);
    seen.add(token);
  };
}

/** Every version in a span, a page at a time. The next page is in flight while the caller works on this one. */
export async function* listPages(store: Store, span: KeySpan, pageSize = PAGE_SIZE): AsyncGenerator<Page> {
  const { prefix, until } = span;
  const base = { prefix, 'max-keys': String(pageSize) };
  const checkProgress = loopGuard();
  let { after } = span;
  // MinIO answers a start outside the prefix with an empty listing.
  const start = after !== undefined && compareKeys(after, prefix) >= 0 ? after : undefined;
  let pending = fetchListing(store, { ...base, [store.versioning === 'off' ? 'start-after' : 'key-marker']: start });

  for (;;) {
    const { writes: listed, next } = await pending;
    const lastKey = listed.at(-1)?.key;
    const passedEnd = until !== undefined && lastKey !== undefined && compareKeys(lastKey, until) > 0;
    const writes = passedEnd ? listed.filter(({ key }) => compareKeys(key, until) <= 0) : listed;
    if (!next || passedEnd) return yield { writes, span: { prefix, after, until }, last: true };

    checkProgress(next);
    pending = fetchListing(store, { ...base, ...next });
    // The caller may stop before it awaits this page.
    pending.catch(() => {});
    // The last key's older versions may be on the next page.
    const complete = store.versioning === 'off' ? lastKey : writes.findLast(({ key }) => key !== lastKey)?.key;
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
