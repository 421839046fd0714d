import { compareKeys, type KeySpan } from '../model/keys.js';
import type { Write } from '../model/types.js';
import { type Listing, parseFolders, parseListing, type Query } from './listing-page.js';
import { StoreError } from './store-error.js';

// Lists the versions of a store that may not list in byte order.
//
// SeaweedFS fills a page in the order of its directories, but starts the next page after the last key in byte order. So it
// skips every key that comes later in the first order and earlier in the second. Nothing in the pages shows that.
//
// The two orders differ only where one name continues another with a character up to `/`. Call the part of a key before
// such a character a stem: `logs` and `logs/a` are the stems of `logs/a.txt`. Every key that is skipped after a page
// starts with a stem of the page's last key. So that stem is listed on its own, and the listing goes on after it.

export type FetchPage = (query: Query) => Promise<string>;

const BEFORE_SLASH = Array.from({ length: '/'.charCodeAt(0) - 1 }, (_, index) => String.fromCharCode(index + 1));

/** The key's shortest stem of at least this length. */
function stemOf(key: string, length: number): string | undefined {
  for (let at = Math.max(length, 1); at < key.length; at++) if (key.charAt(at) <= '/') return key.slice(0, at);
  return undefined;
}

/** In any third order, such as one that ignores case, keys would be skipped. It shows in a key before the page's marker. */
function requireKnownOrder(writes: Write[], marker: string, prefix: string): void {
  const stem = stemOf(marker, prefix.length) ?? marker;
  const early = writes.find(({ key }) => key.startsWith(prefix) && compareKeys(key, stem) < 0);
  if (!early) return;
  throw new StoreError(
    `the store lists the versions of ${JSON.stringify(early.key)} after those of ${JSON.stringify(marker)}, an order in which ` +
      'a listing of several pages cannot be trusted: give each pipeline a prefix with under 1,000 versions',
  );
}

const inByteOrder = (writes: Write[]) => writes.toSorted((a, b) => compareKeys(a.key, b.key));

/** Every version under the prefix and after `after`, in byte order. A fetcher refuses to repeat a query, so each loop has its own. */
export async function* orderedVersions(
  newFetcher: () => FetchPage,
  { prefix, after }: KeySpan,
): AsyncGenerator<Write[]> {
  /** The key that was given last. */
  let last = after ?? '';
  const afterLast = (under: string): Query => ({ 'key-marker': compareKeys(last, under) >= 0 ? last : undefined });
  function* give(writes: Write[]): Generator<Write[]> {
    last = writes.at(-1)?.key ?? last;
    if (writes.length > 0) yield writes;
  }

  /**
   * The versions of the key `stem`. SeaweedFS keeps them in the directory `stem.versions`, where any number of longer keys
   * may come before them, and it matches a prefix against that name.
   */
  async function* ownVersions(stem: string, page: Write[]): AsyncGenerator<Write[]> {
    if (compareKeys(last, stem) >= 0) return;
    const fetchPage = newFetcher();
    const given = new Set<string>();
    const isNew = ({ key, versionId }: Write) => key === stem && !given.has(versionId);
    for (let query: Query | undefined = {}; query; ) {
      const { writes, next }: Listing = parseListing(await fetchPage({ ...query, prefix: `${stem}.versions` }));
      const own = writes.filter(isNew);
      for (const { versionId } of own) given.add(versionId);
      yield* give(own);
      query = next?.['key-marker'] === stem ? next : undefined;
    }
    yield* give(page.filter(isNew));
  }

  /** The characters before `/` with which other names may continue the name of a folder. */
  async function continuationsOf(folder: string): Promise<string[]> {
    const xml = await newFetcher()({ prefix: folder, delimiter: '/' });
    const { writes, next } = parseListing(xml);
    const names = [...writes.map(({ key }) => key), ...parseFolders(xml)];
    return BEFORE_SLASH.filter((character) => next || names.some((name) => name.startsWith(folder + character)));
  }

  async function* under(start: string): AsyncGenerator<Write[]> {
    const fetchPage = newFetcher();
    for (let query = afterLast(start), done = last; ; ) {
      const listing = parseListing(await fetchPage({ ...query, prefix: start }));
      requireKnownOrder(listing.writes, query['key-marker'] ?? '', start);
      // Some stores list the marker's own key again.
      const writes = inByteOrder(listing.writes).filter(
        ({ key }) => key.startsWith(start) && compareKeys(key, done) > 0,
      );
      if (!listing.next) return yield* give(writes);
      const end = writes.at(-1)?.key ?? '';
      const stem = stemOf(end, start.length);
      if (stem === undefined) {
        yield* give(writes);
        query = listing.next;
        continue;
      }
      yield* give(writes.filter(({ key }) => compareKeys(key, stem) < 0 || (key === stem && key === last)));
      if (stem !== start) yield* under(stem);
      else {
        yield* ownVersions(stem, writes);
        const character = end.charAt(stem.length);
        // A folder fills the pages before the names that continue its name get their turn.
        if (character === '/') for (const each of await continuationsOf(stem)) yield* under(stem + each);
        else yield* give(writes.filter(({ key }) => key !== stem && compareKeys(key, stem + character) < 0));
        yield* under(stem + character);
      }
      query = afterLast(start);
      done = last;
    }
  }
  yield* under(prefix);
}
