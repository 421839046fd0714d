import { commonFolder, compareKeys, endOfPrefix, foldersOf, type KeySpan } from '../../model/keys.js';
import type { Write } from '../../model/types.js';
import { spreadOf } from '../folders.js';
import { type Listing, PAGE_SIZE, parseListing, type Query, requestListing, startAfter } from '../listing-page.js';
import type { Store } from '../store.js';

/** MinIO reads 66 objects more than a full page. We rely on no more than this many of them. */
const SPARE_OBJECTS = 48;
/** What each folder is assumed to use up of SPARE_OBJECTS, since MinIO passes its marker object more than once. */
const PASSED_PER_FOLDER = 3;
/** From this many entries on, reading a directory again for each page costs more than a walk of that folder does. */
const LARGE_FOLDER_ENTRIES = 4000;

/** What a listing of a MinIO prefix has learned of the folders that it is in. */
class FolderSizes {
  readonly #store: Store;
  readonly #prefix: string;
  #lastKey: string | undefined;
  /** Both maps are kept only for the folders of the last key. */
  readonly #entriesSeen = new Map<string, number>();
  readonly #namesakes = new Map<string, number>();

  constructor(store: Store, prefix: string, after: string | undefined) {
    this.#store = store;
    this.#prefix = prefix;
    this.#lastKey = after;
  }

  /** Takes note of a page, and returns the folder that the page lies in if that folder has proved large. */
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

  /**
   * Whether MinIO can still read a full page once it has reached `key`. What it passes on the way counts against its
   * limit: to start in `logs/`, it first reads `logs-old/`.
   */
  async isNear(key = ''): Promise<boolean> {
    const passed = await Promise.all(foldersOf(key, this.#prefix).map((folder) => this.#countNamesakes(folder)));
    return passed.reduce((sum, each) => sum + each + PASSED_PER_FOLDER, 0) < SPARE_OBJECTS;
  }

  /** Counts the objects that begin with a folder's name and sort before the folder, up to SPARE_OBJECTS. */
  async #countNamesakes(folder: string): Promise<number> {
    let count = this.#namesakes.get(folder) ?? 0;
    if (!this.#namesakes.has(folder)) {
      // Nearly every folder has no such objects, and a page of two is enough to show that.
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

// MinIO continues a listing after a key in one of three ways, chosen by a tag at the end of that key.
//
// - The tag NEW_WALK starts a walk, which reads all the rest of the prefix in the background. A walk misses nothing,
//   but every range would pay for reading all the ranges after it.
// - With no tag, each drive reads one page and a little more. Objects passed on the way to the key count against that
//   limit, as do those that a lifecycle rule hides. At the limit MinIO leaves keys out, usually reports that the
//   listing is over, and may still add a few later keys.
// - A tag with a walk's id continues that walk. If MinIO has lost the walk, as in a restart, it silently acts as if
//   there were no tag.
//
// So only a new walk is trusted to end a listing, and that walk starts where the doubtful page started.

const NEW_WALK = '[minio_cache:v2,return:]';
const NO_SUCH_VERSION = '00000000-0000-4000-8000-000000000000';

export type AskListing = (query: Query) => Promise<Listing>;

export interface Batch {
  writes: Write[];
  more: boolean;
}

/** The tag in a page's continuation token. Empty if the tokens are not MinIO's usual ones, as in its gateway mode. */
export function tagOf({ next }: Listing): string {
  const token = next?.['key-marker'] ?? Buffer.from(next?.['continuation-token'] ?? '', 'base64').toString();
  return /\[minio_cache:v2,[^[]*\]$/.exec(token)?.[0] ?? '';
}

/**
 * Adds the doubtful page's earlier keys to the walk's page. A walk leaves out a key equal to the prefix, and a server
 * that does not know tags leaves out the keys that sort before the tagged key.
 */
function corrected(doubtful: Listing, walked: Listing): Listing {
  const first = walked.writes[0]?.key;
  const earlier = doubtful.writes.filter(({ key }) => first === undefined || compareKeys(key, first) < 0);
  return { ...walked, writes: [...earlier, ...walked.writes] };
}

/**
 * After MinIO has left keys out, each outer folder may still add one later key, and so fill the page. Such keys are
 * dropped here, and left to the next page.
 */
function withoutLateKeys(listing: Listing): Listing {
  const { writes } = listing;
  const folderAt = (index: number) => foldersOf(writes[index]?.key ?? '').at(-1) ?? '';
  let last = writes.length - 1;
  while (last > 0 && folderAt(last - 1) !== folderAt(last) && folderAt(last - 1).startsWith(folderAt(last))) last--;
  return { ...listing, writes: writes.slice(0, last + 1) };
}

/**
 * The version id to continue after. It is never `null`, because if the key has gone meanwhile, MinIO skips the next
 * key's null version instead. The version listed before the null one is used, so the null version is listed again.
 */
function versionMarker(writes: readonly Write[]): string {
  const key = writes.at(-1)?.key;
  return writes.findLast((write) => write.key === key && write.versionId)?.versionId ?? NO_SUCH_VERSION;
}

/**
 * Lists a span of a MinIO bucket, perhaps with keys past its end. Untagged pages are relied on only by a listing that
 * will stop before the end of its prefix.
 */
export async function* minioBatches(
  store: Store,
  ask: AskListing,
  span: KeySpan,
  pageSize: number,
  tag = '',
): AsyncGenerator<Batch, never> {
  // This folder holds the whole span, so MinIO need not look outside it.
  const folder = commonFolder(span.after ?? '', span.until ?? '');
  const prefix = folder.startsWith(span.prefix) ? folder : span.prefix;
  const stopsEarly = span.until !== undefined && pageSize === PAGE_SIZE;
  const folders = new FolderSizes(store, prefix, span.after);
  let key = span.after;
  let version: string | undefined;
  let repeatsNull = false;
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
    // If the key itself contains text like a tag, MinIO would read that text as the tag unless we append our own.
    if (!tag && key?.includes('[minio_cache:')) tag = NEW_WALK;
    let [listing, isNear] = await Promise.all([
      askWith(tag),
      !tag && stopsEarly && span.until !== prefix && folders.isNear(key),
    ]);
    if (!isWhole(listing, isNear)) {
      tag = NEW_WALK;
      // A walk from the start uses the prefix as its marker, which would skip the versions of a key equal to the prefix.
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

    // Continue after the last listed key. Near expired objects, the key in MinIO's token can lie past an unlisted key.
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

/**
 * Lists a whole folder. It starts with a new walk, which saves the untagged page that a walk would have to confirm anyway.
 * A walk leaves out a key equal to its prefix, and a server that does not know tags leaves out keys before the tagged one.
 * So it asks for the folder's name without the slash, and starts just before that slash.
 */
export async function* minioFolderBatches(
  store: Store,
  ask: AskListing,
  folder: string,
  pageSize: number,
): AsyncGenerator<Batch, never> {
  const name = folder.slice(0, -1);
  const batches = minioBatches(store, ask, { prefix: name, after: `${name}.` }, pageSize, NEW_WALK);
  for (;;) {
    const { writes, more } = (await batches.next()).value;
    const isPast = compareKeys(writes.at(-1)?.key ?? '', endOfPrefix(folder)) > 0;
    yield { writes: writes.filter(({ key }) => key.startsWith(folder)), more: more && !isPast };
  }
}
