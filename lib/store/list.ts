import { compareKeys, type KeySpan } from '../model/keys.js';
import type { Write } from '../model/types.js';
import {
  type Listing,
  PAGE_SIZE,
  parseFolders,
  parseListing,
  type Query,
  requestListing,
  startAfter,
} from './listing-page.js';
import { type AskListing, type Batch, minioBatches, minioFolderBatches } from './minio/paging.js';
import { listedTwice, maySkipKeys } from './minio/skipped-keys.js';
import type { Store } from './store.js';
import { StoreError } from './store-error.js';
import { type FetchPage, orderedVersions } from './unordered-versions.js';

export interface Page {
  writes: Write[];
  /** The keys whose versions are all listed by the end of this page. A listing can be resumed after `span.until`. */
  span: KeySpan;
  last: boolean;
}

export interface ListOptions {
  /** The prefix without its last character may be listed too. A policy may forbid that for a pipeline's own prefix. */
  mayListBeside?: boolean | undefined;
  /** No later listing will make up for a key that this one skips. A store that may skip keys is then listed twice. */
  isFinal?: boolean | undefined;
}

type SpanToList = KeySpan & ListOptions;

const TOKENS_REMEMBERED = 1000;

async function* tokenBatches(store: Store, ask: AskListing, { prefix, after }: KeySpan): AsyncGenerator<Batch, never> {
  let query: Query | undefined = startAfter(store, after);
  for (;;) {
    const { writes, next }: Listing = await ask({ ...query, prefix });
    yield { writes, more: next !== undefined };
    query = next;
  }
}

async function* versionBatches(newFetcher: () => FetchPage, span: KeySpan): AsyncGenerator<Batch, never> {
  // Each batch is held until the next has come, so that a small listing is one page.
  let held: Write[] | undefined;
  for await (const writes of orderedVersions(newFetcher, span)) {
    if (held) yield { writes: held, more: true };
    held = writes;
  }
  for (;;) yield { writes: held ?? [], more: false };
}

function batchesOf(store: Store, span: SpanToList, pageSize: number): AsyncGenerator<Batch, never> {
  const fetchPage = pageFetcher(store, pageSize);
  const ask: AskListing = async (query) => parseListing(await fetchPage(query));
  if (store.traits.keepsDirectories) {
    const isWholeFolder = span.prefix.endsWith('/') && (span.after ?? span.until) === undefined;
    return isWholeFolder && span.mayListBeside
      ? minioFolderBatches(store, ask, span.prefix, pageSize)
      : minioBatches(store, ask, span, pageSize);
  }
  if (store.traits.listsInOrder || store.versioning === 'off') return tokenBatches(store, ask, span);
  return versionBatches(() => pageFetcher(store, pageSize), span);
}

/** Gives a function that sets `repeatedAt` on each write of a listing, which has each key's newest write first. */
function repetitionMarker(): (write: Write) => void {
  let key: string | undefined;
  const later = new Map<string, number>();
  return (write) => {
    if (write.key !== key) later.clear();
    key = write.key;
    write.repeatedAt = later.get(write.etag) ?? Infinity;
    later.set(write.etag, write.writtenAt);
  };
}

/** Gives back its own key to each object that is listed as a folder, which its size shows. Returns those objects. */
function unfold(writes: Write[]): Set<Write> {
  const folded = writes.filter(({ key, size }) => size && key.endsWith('/'));
  for (const write of folded) write.key = write.key.slice(0, -1);
  return new Set(folded);
}

/** Throws when a store hands out a token again, which would be a loop without end. */
function pageFetcher(store: Store, pageSize: number): FetchPage {
  const seen = new Set<string>();
  return async (query) => {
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
function requireOrder(previous: string | undefined, { writes }: Batch): void {
  let before = previous ?? '';
  for (const { key } of writes) {
    if (compareKeys(before, key) > 0) {
      throw new StoreError(
        `the store lists ${JSON.stringify(key)} after ${JSON.stringify(before)}, which is not byte order: ` +
          'if it is not of the type that "doctor" names, set RECONCILER_STORE_TYPE=other',
      );
    }
    before = key;
  }
}

/** Every version in a span, a page at a time. The next page is in flight while the caller works on this one. */
export async function* listPages(store: Store, span: SpanToList, pageSize = PAGE_SIZE): AsyncGenerator<Page> {
  const { prefix, until } = span;
  const isRange = store.traits.listsInOrder && (span.after ?? until) !== undefined;
  const isInside = ({ key }: Write) =>
    (until === undefined || compareKeys(key, until) <= 0) && (!isRange || compareKeys(key, span.after ?? '') > 0);
  let { after } = span;
  let lastKey: string | undefined;
  // MinIO answers a start outside the prefix with an empty listing.
  const start = after && compareKeys(after, prefix) >= 0 ? after : undefined;
  const list = () => batchesOf(store, { ...span, after: start }, pageSize);
  const batches = span.isFinal && maySkipKeys(store) ? listedTwice(list, until, pageSize) : list();
  const { listsInOrder, keepsDirectories, omitsVersionIds, foldsIntoFolders } = store.traits;
  const oneVersionEach = store.versioning === 'off';
  // Versions are paged by key, so they too would be skipped in any other order. MinIO's paging makes sure of itself.
  const pagesByOrder = listsInOrder && !oneVersionEach && !keepsDirectories;
  const markRepetition = repetitionMarker();
  let pending = batches.next();

  for (;;) {
    const listing = (await pending).value;
    if (isRange || (pagesByOrder && listing.more)) requireOrder(lastKey, listing);
    if (omitsVersionIds) listing.writes.forEach(markRepetition);
    const unfolded = foldsIntoFolders && oneVersionEach ? unfold(listing.writes) : undefined;
    lastKey = listing.writes.at(-1)?.key ?? lastKey;
    const endsAreInside = isRange && [listing.writes[0], listing.writes.at(-1)].every((end) => !end || isInside(end));
    const writes = endsAreInside ? listing.writes : listing.writes.filter(isInside);
    const pastEnd = until === undefined || lastKey === undefined ? -1 : compareKeys(lastKey, until);
    // The last key's older versions may be on the next page.
    if (!listing.more || pastEnd > 0 || (pastEnd === 0 && oneVersionEach))
      return yield { writes, span: { prefix, after, until }, last: true };

    pending = batches.next();
    // The caller may stop before it awaits this page.
    pending.catch(() => {});
    // A listing that went on after an unfolded key would skip that key's folder.
    const complete = writes.findLast(
      (write) => (oneVersionEach || write.key !== lastKey) && !unfolded?.has(write),
    )?.key;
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

/** The folders whose names start with `prefix`, and have no further slash but their last, a page at a time. */
export async function* listFolders(store: Store, prefix: string): AsyncGenerator<string[]> {
  const fetchPage = pageFetcher(store, PAGE_SIZE);
  for (let query: Query | undefined = {}; query; ) {
    const xml: string = await fetchPage({ ...query, prefix, delimiter: '/' });
    query = parseListing(xml).next;
    // A parsed name is a view of its page's XML, which it would keep in memory.
    yield structuredClone(parseFolders(xml));
  }
}
