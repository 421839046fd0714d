import pLimit from 'p-limit';
import type { Layout } from '../config/layout.js';
import { globsOf } from '../model/filter.js';
import { compareKeys, type KeySpan, type PlannedSpan } from '../model/keys.js';
import { inFolder, spansInFolder, type TimeRange } from '../model/layout.js';
import { listFolders } from '../store/list.js';
import { PAGE_SIZE } from '../store/listing-page.js';
import { canStartWith } from '../store/store.js';
import { endsWithin } from '../support/concurrency.js';
import { Failure } from '../support/errors.js';
import { contains, headOf, matchesGlob, parseGlob } from '../support/glob.js';
import type { Lister } from './job.js';

// Works out the spans of keys that hold a period's writes, from the layout and the folders that the bucket has now.

/** Beyond this, a run gets one range for each folder, and each worker finds the spans in its own folder. */
const MOST_RANGES = 50_000;
/** So many requests are made for a layout even if the whole bucket has fewer pages. */
const FEW_REQUESTS = 2000;

const depthOf = (folder: string) => folder.split('/').length - 1;

const isInnermost = (folder: string, layout: Layout) => depthOf(folder) >= layout.folders.length;

/** The layout has so many folders that listing every key takes fewer requests. */
class TooManyFolders extends Error {}

/** The folders directly in this one that fit the layout, in key order. Those that the filter excludes are left out. */
async function subfolders(
  { store, pipeline }: Lister,
  layout: Layout,
  folder: string,
  onPage?: (found: number) => void,
): Promise<string[]> {
  const name = layout.folders[depthOf(folder)] ?? '';
  if (!name.includes('*')) return [folder + name];
  const glob = parseGlob(name);
  const { excluded } = globsOf(pipeline);
  const found = new Set<string>();
  for await (const page of listFolders(store, folder + headOf(glob))) {
    const fitting = page
      .filter((each) => matchesGlob(each.slice(folder.length), glob) && canStartWith(store, each))
      .filter((each) => !excluded.some((pattern) => contains(pattern, parseGlob(`${each}*`))));
    for (const each of fitting) found.add(each);
    onPage?.(fitting.length);
  }
  return [...found].sort(compareKeys);
}

/** A store that does not list in key order cannot be trusted to start after a key. */
function spansFor({ store }: Lister, range: TimeRange): KeySpan[] {
  const spans = spansInFolder(range) ?? [{ prefix: '' }];
  return store.traits.listsInOrder ? spans : spans.map(({ prefix }) => ({ prefix }));
}

/** The spans of the period under a folder, in key order. It lists the folders on the way, one at a time. */
export async function* spansUnder(job: Lister, range: TimeRange, folder: string): AsyncGenerator<KeySpan> {
  const spans = spansFor(job, range);
  async function* under(outer: string): AsyncGenerator<KeySpan> {
    if (isInnermost(outer, range.layout)) yield* spans.map((span) => inFolder(outer, span));
    else for (const inner of await subfolders(job, range.layout, outer)) yield* under(inner);
  }
  yield* under(folder);
}

/**
 * Lists the subfolders of these folders, for as long as answers keep coming. A folder that has failed or was not reached is
 * absent from the result.
 */
async function listLevel(job: Lister, layout: Layout, folders: string[], most: number): Promise<Map<string, string[]>> {
  const found = new Map<string, string[]>();
  const limit = pLimit(job.pipeline.listConcurrency);
  let total = 0;
  let pages = 0;
  function onPage(more: number): void {
    pages++;
    total += more;
    if (total > most) throw new TooManyFolders();
  }
  const listing = limit.map(folders, async (folder) => {
    try {
      found.set(folder, await subfolders(job, layout, folder, onPage));
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
    }
  });
  try {
    for (let before = 0; !(await endsWithin(job.patienceMs, listing)); before = pages)
      if (pages === before) return new Map(found);
    await listing;
    return found;
  } finally {
    limit.clearQueue();
  }
}

/**
 * The spans that hold a period's writes. A folder that fails or hangs here becomes a range of its own, so that it delays no
 * other. Undefined if listing all `objects` of the bucket is cheaper, or if they are not counted yet and the folders are very many.
 */
export async function planTimeSpans(
  job: Lister,
  range: TimeRange,
  objects: number | undefined,
): Promise<PlannedSpan[] | undefined> {
  const spans = spansFor(job, range);
  const mostRequests = objects === undefined ? MOST_RANGES : Math.max(FEW_REQUESTS, objects / PAGE_SIZE);
  let leftForLater: string[] = [];
  let level = [''];
  try {
    for (const _ of range.layout.folders) {
      const found = await listLevel(job, range.layout, level, Math.max(1, mostRequests / spans.length));
      leftForLater = leftForLater.concat(level.filter((folder) => !found.has(folder)));
      level = level.flatMap((folder) => found.get(folder) ?? []);
    }
  } catch (error) {
    if (error instanceof TooManyFolders) return undefined;
    throw error;
  }
  const asFolder = (prefix: string) => ({ prefix, isFolder: true });
  const innermost =
    level.length * spans.length > MOST_RANGES
      ? level.map(asFolder)
      : level.flatMap((folder) => spans.map((span) => inFolder(folder, span)));
  return [...innermost, ...leftForLater.map(asFolder)];
}
