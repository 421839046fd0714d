import { foldersOf, spreadOf } from './folders.js';
import { type Listing, parseListing } from './listing-parser.js';
import { PAGE_SIZE, type Query, requestListing, startAfter } from './request-listing.js';
import type { Store } from './store.js';

// MinIO has two ways to go on after a key, and a range needs both.
//
// By token, it walks all the rest of the prefix in the background. That is always right, but every range would pay
// for all the ranges after it.
//
// By key, it reads one page and 66 objects to spare. But it spends them on what it passes on its way to the key:
// to start in `logs/` it first reads `logs-old/`. When they run out, it drops keys and says that the listing is over.

/** What MinIO adds to a key to make a token of it. */
const TOKEN_TAG = '[minio_cache:v2,return:]';
const SPARE_OBJECTS = 48;
/** A folder's own marker object is passed more than once. */
const PASSED_PER_FOLDER = 3;
/** From this many entries on, reading a directory again for each page costs more than a token for that folder does. */
const TOKEN_FOLDER_ENTRIES = 4000;

/**
 * Asked to go on after the null version, releases up to early 2024 start that key again. Where one key fills the page
 * that would never end, so go on after the version before it.
 */
function avoidingNullMarker({ next, writes }: Listing): Listing['next'] {
  const fillsPage = writes.length > 1 && writes[0]?.key === writes.at(-1)?.key;
  if (!fillsPage || next?.['version-id-marker'] !== 'null') return next;
  return { ...next, 'version-id-marker': writes.at(-2)?.versionId };
}

/** The queries that list a prefix of a MinIO bucket. Only a listing that will stop early goes by key. */
export class MinioPaging {
  readonly #store: Store;
  readonly #prefix: string;
  readonly #byKey: boolean;
  /** The folder that is being listed by tokens. */
  #tokenPrefix: string | undefined;
  #lastKey: string | undefined;
  /** Both are kept for the last key's folders only. */
  readonly #entriesSeen = new Map<string, number>();
  readonly #namesakes = new Map<string, number>();

  constructor(store: Store, prefix: string, pageSize: number, stopsEarly: boolean) {
    this.#store = store;
    this.#prefix = prefix;
    this.#byKey = stopsEarly && pageSize === PAGE_SIZE;
  }

  async first(after: string | undefined): Promise<Query> {
    this.#lastKey = after;
    if (!this.#byKey) this.#tokenPrefix = this.#prefix;
    if (after === undefined) return { prefix: this.#prefix };
    return this.#byKey ? this.#after(after) : this.#byToken(after, this.#prefix);
  }

  /** Undefined at the end of the prefix. */
  next(listing: Listing): Promise<Query> | Query | undefined {
    const next = avoidingNullMarker(listing);
    const largeFolder = this.#observe(listing);
    const [key, tokenPrefix] = [this.#lastKey, this.#tokenPrefix];
    if (!next) {
      if (key === undefined || tokenPrefix === undefined || tokenPrefix === this.#prefix) return undefined;
      this.#tokenPrefix = undefined;
      return this.#after(key);
    }
    if (tokenPrefix !== undefined) return { ...next, prefix: tokenPrefix };
    if (key === undefined || listing.writes.length === 0) return { ...next, prefix: this.#prefix };
    const version = { 'version-id-marker': next['version-id-marker'] };
    if (largeFolder !== undefined) return { ...this.#byToken(key, largeFolder), ...version };
    return this.#after(key).then((query) => ({ ...query, ...version }));
  }

  /** Gives the folder that the page lies in, if that has proved large. */
  #observe({ writes }: Listing): string | undefined {
    const [previous, key] = [this.#lastKey, writes.at(-1)?.key];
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
    if (total < TOKEN_FOLDER_ENTRIES) return undefined;
    return folder.startsWith(this.#prefix) ? folder : this.#prefix;
  }

  #byToken(key: string, prefix: string): Query {
    this.#tokenPrefix = prefix;
    return { prefix, ...startAfter(this.#store, key + TOKEN_TAG) };
  }

  async #after(key: string): Promise<Query> {
    const folders = foldersOf(key, this.#prefix);
    const passed = await Promise.all(folders.map((folder) => this.#countNamesakes(folder)));
    const isSafe = passed.reduce((sum, each) => sum + each + PASSED_PER_FOLDER, 0) < SPARE_OBJECTS;
    // Without a tag of ours, MinIO would take the key's own for one.
    if (!isSafe || key.includes('[minio_cache:')) return this.#byToken(key, this.#prefix);
    return { prefix: this.#prefix, ...startAfter(this.#store, key) };
  }

  /** The objects that begin with a folder's name and sort before it, as far as they matter. */
  async #countNamesakes(folder: string): Promise<number> {
    let count = this.#namesakes.get(folder);
    if (count === undefined) {
      const query = { prefix: folder.slice(0, -1), 'max-keys': String(SPARE_OBJECTS) };
      const { writes } = parseListing(await requestListing(this.#store, query));
      count = writes.filter(({ key }) => key < folder).length;
      this.#namesakes.set(folder, count);
    }
    return count;
  }
}
