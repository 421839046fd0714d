import type { Write } from '../events/types.js';
import { foldersOf, spreadOf } from './folders.js';
import { parseListing } from './listing-parser.js';
import { requestListing } from './request-listing.js';
import type { Store } from './store.js';

/** MinIO reads 66 objects more than a full page. */
const SPARE_OBJECTS = 48;
/** A folder's own marker object is passed more than once. */
const PASSED_PER_FOLDER = 3;
/** From this many entries on, reading a directory again for each page costs more than a walk of that folder does. */
const LARGE_FOLDER_ENTRIES = 4000;

/** What a listing of a MinIO prefix has learned of the folders that it is in. */
export class FolderSurvey {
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
