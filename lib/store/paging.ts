import type { KeySpan } from '../events/keys.js';
import { StoreError } from './errors.js';
import { spreadOf } from './folders.js';
import type { Listing } from './listing-parser.js';
import type { Store } from './store.js';

export type Query = Record<string, string | undefined>;

/** Gives the query for the page after this one, or nothing at the end of the prefix. */
export type Paging = (listing: Listing) => Query | undefined;

const TOKENS_REMEMBERED = 1000;
/** From this many entries on, reading a folder again for each page costs more than a token does. */
const TOKEN_FOLDER_ENTRIES = 4000;

export function startAfter({ versioning }: Store, key: string | undefined): Query {
  return { [versioning === 'off' ? 'start-after' : 'key-marker']: key };
}

/** MinIO reads such a key as one of its own tokens, and starts too early. */
export const looksLikeToken = (key: string) => key.includes('[minio_cache:');

/**
 * A token makes MinIO walk all the rest of the prefix in the background, which every range would pay for again. So a
 * range with an end asks for each page by its key, and uses tokens only within a large folder, as their prefix.
 */
function pagingByKey(store: Store): Paging {
  const entriesSeen = new Map<string, number>();
  let largeFolder: string | undefined;
  let lastKey: string | undefined;

  return ({ writes, next }) => {
    const { folder, entries } = spreadOf(lastKey, writes);
    const key = writes.at(-1)?.key ?? lastKey;
    lastKey = key;
    if (largeFolder !== undefined) {
      if (next) return { ...next, prefix: largeFolder };
      largeFolder = undefined;
      entriesSeen.clear();
      return startAfter(store, key);
    }
    if (!next || key === undefined || writes.length === 0 || looksLikeToken(key)) return next;

    for (const passed of entriesSeen.keys()) if (!key.startsWith(passed)) entriesSeen.delete(passed);
    const total = entries + (entriesSeen.get(folder) ?? 0);
    entriesSeen.set(folder, total);
    if (total >= TOKEN_FOLDER_ENTRIES) largeFolder = folder;
    return { ...startAfter(store, key), 'version-id-marker': next['version-id-marker'], prefix: largeFolder };
  };
}

/** Throws when a store hands out a token again, which would be a loop without end. */
export function pagingOf(store: Store, span: KeySpan): Paging {
  const follow: Paging = store.type === 'minio' && span.until !== undefined ? pagingByKey(store) : ({ next }) => next;
  const seen = new Set<string>();
  return (listing) => {
    const next = follow(listing);
    if (!next) return undefined;
    const query = { ...next, prefix: next.prefix?.startsWith(span.prefix) ? next.prefix : span.prefix };
    const token = JSON.stringify([listing.next, query]);
    if (seen.has(token)) {
      throw new StoreError(
        "the store's listing repeats a continuation token: check the store, and any cache before it",
      );
    }
    if (seen.size >= TOKENS_REMEMBERED) seen.delete(seen.values().next().value as string);
    seen.add(token);
    return query;
  };
}
