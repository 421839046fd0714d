import type { KeySpan } from '../events/keys.js';
import type { Write } from '../events/types.js';
import type { SplitPoint } from '../ledger/split-points.js';
import { commonFolder, foldersOf, spreadOf } from '../store/folders.js';
import { PAGE_SIZE } from '../store/request-listing.js';

const MAX_POINTS_PER_RANGE = 64;
/** MinIO takes as long to read a directory of this many entries as to list a page, and reads it for every start. */
const UNSPLIT_FOLDER_ENTRIES = 20_000;

function merged(first: SplitPoint, second: SplitPoint): SplitPoint {
  const folder = commonFolder(first.folder, second.folder);
  const entriesOf = (point: SplitPoint) => (point.folder === folder ? point.entries : 0);
  return {
    key: second.key,
    writes: first.writes + second.writes,
    folder,
    entries: entriesOf(first) + entriesOf(second),
  };
}

/** Notes evenly spaced points while a range is listed, in bounded memory however long it is. */
export class SplitPointSurvey {
  points: SplitPoint[] = [];
  #spacing = 1;
  readonly #start: string | undefined;

  constructor({ after }: KeySpan) {
    this.#start = after;
  }

  add(writes: readonly Write[]): void {
    const key = writes.at(-1)?.key;
    if (key === undefined) return;
    const spread = spreadOf(this.points.at(-1)?.key ?? this.#start, writes);
    // A parsed key is a view of its page's XML, which it would keep in memory.
    this.#append(structuredClone({ key, writes: writes.length, ...spread }));
    while (this.points.length > MAX_POINTS_PER_RANGE) {
      this.#spacing *= 2;
      for (const point of this.points.splice(0)) this.#append(point);
    }
  }

  #append(point: SplitPoint): void {
    const last = this.points.at(-1);
    if (last && last.writes < this.#spacing) this.points.splice(-1, 1, merged(last, point));
    else this.points.push(point);
  }
}

/** Gives the outermost folder of a key that is too large for MinIO to start in cheaply, if there is one. */
function largeFolders(points: readonly SplitPoint[]): (key: string) => string | undefined {
  const sizes = new Map<string, number>();
  for (const { folder, entries } of points) sizes.set(folder, entries + (sizes.get(folder) ?? 0));
  return (key) => ['', ...foldersOf(key)].find((folder) => (sizes.get(folder) ?? 0) > UNSPLIT_FOLDER_ENTRIES);
}

/**
 * The keys at which to split what the points describe. Each range may list one page past its end, and pods need more
 * ranges than workers to end together. Three times the root of the number of pages serves both, at any size.
 */
export function chooseSplitKeys(points: readonly SplitPoint[], keepLargeFoldersWhole: boolean): string[] {
  const pages = points.reduce((sum, { writes }) => sum + writes, 0) / PAGE_SIZE;
  const rangeSize = PAGE_SIZE * Math.max(2, Math.round(Math.sqrt(pages) / 3));
  const largeFolderOf = largeFolders(keepLargeFoldersWhole ? points : []);
  const keys: string[] = [];
  let size = 0;
  for (const [index, { key, writes }] of points.slice(0, -1).entries()) {
    size += writes;
    const folder = largeFolderOf(key);
    if (size < rangeSize || (folder !== undefined && points[index + 1]?.key.startsWith(folder))) continue;
    keys.push(key);
    size = 0;
  }
  return keys;
}
