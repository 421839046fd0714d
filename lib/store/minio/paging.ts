import { compareKeys, type KeySpan } from '../../model/keys.js';
import type { Write } from '../../model/types.js';
import { commonFolder, foldersOf, spreadOf } from '../folders.js';
import { type Listing, PAGE_SIZE, parseListing, type Query, requestListing, startAfter } from '../listing-page.js';
import type { Store } from '../store.js';

/** MinIO reads 66 objects more than a full page. */
const SPARE_OBJECTS = 48;
/** A folder's own marker object is passed more than once. */
const PASSED_PER_FOLDER = 3;
/** From this many entries on, reading a directory again for each page costs more than a walk of that folder does. */
const LARGE_FOLDER_ENTRIES = 4000;

/** What a listing of a MinIO prefix has learned of the folders that it is in. */
class FolderSizes {
  readonly #store: Store;
  readonly #prefix: string;
  #lastKey: string | undefined;
  /** Both are kept for the last key's folders only. */
  readonly #entriesSeen = new Map<string, number>();
  readonly #namesakes = new Map<string, number>();

  constructor(store: Store, prefix: string, after: string | undefined) {
    this.#store = store;
    this.#prefix = prefix;
    this.#lastKey = after;
  }

  /** Gives the folder that a page lies in, if that has proved large. */
  observe(writes: readonly Write[]): string | undefined {
    const previous = this.#lastKey;
    const key = writes.at(-1)?.key;
    if (key === undefined) return undefined;
    this.#lastKey = key;
    for (const known of [this.#entriesSeen, this.#namesakes])
      for (const folder of known.keys()) if (!key.startsWith(folder)) known.delete(folder);
    for (const folder of foldersOf(key, this.#prefix)) {
      const before = writes.findLast((write) => !write.key.startsWith(folder))?.key ?? previous ?? '';
      if (!before.startsWith(folder.slice(0, -1))) this.#namesakes.set(folder, 0);
    }
    const { folder, entries } = spreadOf(previous, writes);
    const total = entries + (this.#entriesSeen.get(folder) ?? 0);
    this.#entriesSeen.set(folder, total);
    if (total < LARGE_FOLDER_ENTRIES) return undefined;
    return folder.startsWith(this.#prefix) ? folder : this.#prefix;
  }

  /** Whether MinIO gets to a key with a page still to read: to start in `logs/`, it first reads `logs-old/`. */
  async isNear(key = ''): Promise<boolean> {
    const passed = await Promise.all(foldersOf(key, this.#prefix).map((folder) => this.#countNamesakes(folder)));
    return passed.reduce((sum, each) => sum + each + PASSED_PER_FOLDER, 0) < SPARE_OBJECTS;
  }

  /** The objects that begin with a folder's name and sort before it, as far as they matter. */
  async #countNamesakes(folder: string): Promise<number> {
    let count = this.#namesakes.get(folder) ?? 0;
    if (!this.#namesakes.has(folder)) {
      // Nearly every folder has none, which the shortest page shows.
      for (const most of [2, SPARE_OBJECTS]) {
        const query = { prefix: folder.slice(0, -1), 'max-keys': String(most) };
        count = parseListing(await requestListing(this.#store, query)).writes.filter(({ key }) => key < folder).length;
        if (count === 0) break;
      }
      this.#namesakes.set(folder, count);
    }
    return count;
  }
}

// MinIO goes on after a key in one of three ways, chosen by a tag at the end of that key.
//
// - A new walk reads all the rest of the prefix, in the background. It misses nothing, but every range would pay for
//   all the ranges after it.
// - With no tag, each drive reads one page and a little more. Objects that it passes on its way to the key count, and
//   so do those that a lifecycle rule hides. When that runs out, it leaves keys out, mostly says that the listing is
//   over, and may still add a few later keys.
// - A walk's id goes on in that walk. If MinIO has lost it, as in a restart, this is silently the same as no tag.
//
// So only a new walk can end a listing, and it starts from where the doubtful page started.

const NEW_WALK = '[minio_cache:v2,return:]';
const NO_SUCH_VERSION = '00000000-0000-4000-8000-000000000000';

export type AskListing = (query: Query) => Promise<Listing>;

export interface Batch {
  writes: Write[];
  more: boolean;
}

/** Empty when the server's tokens are not MinIO's usual ones, as in its gateway mode. */
export function tagOf({ next }: Listing): string {
  const token = next?.['key-marker'] ?? Buffer.from(next?.['continuation-token'] ?? '', 'base64').toString();
  return /\[minio_cache:v2,[^[]*\]$/.exec(token)?.[0] ?? '';
}

/** A walk leaves out a key equal to the prefix, and a server that knows no tags leaves out those before the tagged key. */
function corrected(doubtful: Listing, walked: Listing): Listing {
  const first = walked.writes[0]?.key;
  const earlier = doubtful.writes.filter(({ key }) => first === undefined || compareKeys(key, first) < 0);
  return { ...walked, writes: [...earlier, ...walked.writes] };
}

/** Each outer folder may add one key after a gap, and so fill the page. Such keys are left to the next page. */
function withoutLateKeys(listing: Listing): Listing {
  const { writes } = listing;
  const folderAt = (index: number) => foldersOf(writes[index]?.key ?? '').at(-1) ?? '';
  let last = writes.length - 1;
  while (last > 0 && folderAt(last - 1) !== folderAt(last) && folderAt(last - 1).startsWith(folderAt(last))) last--;
  return { ...listing, writes: writes.slice(0, last + 1) };
}

/**
 * Never `null`: if the key has gone meanwhile, MinIO skips the null version of the next key instead.
 * This names the version before it, and so the null version is listed again.
 */
function versionMarker(writes: readonly Write[]): string {
  const key = writes.at(-1)?.key;
  return writes.findLast((write) => write.key === key && write.versionId)?.versionId ?? NO_SUCH_VERSION;
}

/** A span of a MinIO bucket, and perhaps keys past its end. Only a listing that will stop early goes without tags. */
export async function* minioBatches(
  store: Store,
  ask: AskListing,
  span: KeySpan,
  pageSize: number,
): AsyncGenerator<Batch, never> {
  // It holds all of the span, and MinIO need not look outside it.
  const folder = commonFolder(span.after ?? '', span.until ?? '');
  const prefix = folder.startsWith(span.prefix) ? folder : span.prefix;
  const stopsEarly = span.until !== undefined && pageSize === PAGE_SIZE;
  const folders = new FolderSizes(store, prefix, span.after);
  let key = span.after;
  let version: string | undefined;
  let repeatsNull = false;
  let tag = '';
  /** The prefix, or a large folder in it that has a walk of its own. */
  let scope = prefix;

  const askWith = (suffix: string) =>
    ask({ prefix: scope, ...startAfter(store, suffix ? (key ?? scope) + suffix : key), 'version-id-marker': version });

  function isWhole(listing: Listing, isNear: boolean): boolean {
    // Nothing is read before a key that is the prefix itself.
    if (tag === NEW_WALK || span.until === prefix) return true;
    if (!listing.next) return false;
    if (tag) return tagOf(listing) === tag;
    return !tagOf(listing) || isNear;
  }

  for (;;) {
    // Without a tag of ours, MinIO would take the key's own for one.
    if (!tag && key?.includes('[minio_cache:')) tag = NEW_WALK;
    let [listing, isNear] = await Promise.all([
      askWith(tag),
      !tag && stopsEarly && span.until !== prefix && folders.isNear(key),
    ]);
    if (!isWhole(listing, isNear)) {
      tag = NEW_WALK;
      // A walk from the start names the prefix as its key, whose versions would be skipped.
      if (key === undefined && store.versioning !== 'off') version = NO_SUCH_VERSION;
      listing = corrected(listing, await askWith(tag));
    } else if (!tag && tagOf(listing)) listing = withoutLateKeys(listing);
    const writes = repeatsNull
      ? listing.writes.filter((write) => write.key !== key || write.versionId)
      : listing.writes;
    yield { writes, more: listing.next !== undefined || scope !== prefix };

    while (listing.next && !tagOf(listing)) {
      listing = await ask({ ...listing.next, prefix: scope });
      yield { writes: listing.writes, more: listing.next !== undefined || scope !== prefix };
    }

    // Not the key in MinIO's token: beside expired objects, that can lie past a key that it has yet to list.
    const last = listing.writes.at(-1);
    key = last?.key ?? key;
    version = listing.next && store.versioning !== 'off' ? versionMarker(listing.writes) : undefined;
    repeatsNull = version !== undefined && !last?.versionId;
    const largeFolder = folders.observe(listing.writes);
    if (!listing.next) {
      tag = '';
      scope = prefix;
    } else if (tag) {
      tag = tagOf(listing);
    } else if (largeFolder !== undefined) {
      tag = NEW_WALK;
      scope = largeFolder;
    }
  }
}
