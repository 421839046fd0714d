import { findPipeline } from '../db/pipelines.js';
import { readSplitPoints, type SplitPoint } from '../db/split-points.js';
import type { KeySpan, PlannedSpan } from '../model/keys.js';
import { commonFolder, foldersOf } from '../model/keys.js';
import type { TimeRange } from '../model/layout.js';
import { periodsSince } from '../model/rules.js';
import { canaryPlace, prefixToList } from '../model/scope.js';
import type { Write } from '../model/types.js';
import { type PlannedRun, rulesSince } from '../model/window.js';
import { exploreSplitPoints, spreadOf } from '../store/folders.js';
import { PAGE_SIZE } from '../store/listing-page.js';
import { endsWithin } from '../support/concurrency.js';
import { Failure } from '../support/errors.js';
import type { Job, Lister } from './job.js';
import { planTimeSpans } from './time-ranges.js';

const MAX_POINTS_PER_RANGE = 64;
/**
 * MinIO takes as long to read a directory of this many entries as to list a page, and reads it again for every listing
 * that starts inside it.
 */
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
export class SplitPointSampler {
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
 * Chooses the keys at which to split a listing. Each range may list one page past its end, but pods need more ranges than
 * workers to finish together. About 3 * sqrt(pages) ranges balances the two at any size.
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

/** The first range starts where the span does and the last has no end, so they hold all its keys, whatever the hints. */
function splitAt({ prefix, after: start }: KeySpan, hints: readonly string[]): KeySpan[] {
  const keys = hints.filter((key) => key.startsWith(prefix));
  return [start, ...keys].map((after, index) => ({ prefix, after, until: keys[index] }));
}

/** Ranges of about equal size that together hold every key of a prefix, in key order. */
export async function rangesOfPrefix(job: Job, prefix: string): Promise<KeySpan[]> {
  const { db, pipelineId, store } = job;
  if (!store.traits.listsInOrder) return [{ prefix }];
  const [points = []] = await readSplitPoints(db, pipelineId, [{ prefix }]);
  if (points.length === 0) return guessRanges(job, prefix);
  return splitAt({ prefix }, chooseSplitKeys(points, store.traits.keepsDirectories));
}

/**
 * Ranges that together hold the keys of a time. A span that earlier runs found to be large is split.
 * Undefined if listing every key is cheaper.
 */
export async function rangesOfTime(job: Job, timeRange: TimeRange): Promise<PlannedSpan[] | undefined> {
  const { db, pipeline, pipelineId, store } = job;
  const spans = await planTimeSpans(job, timeRange, (await findPipeline(db, pipeline))?.lastFullRun?.listed);
  if (!spans || !store.traits.listsInOrder) return spans;
  const listable = spans.filter(({ isFolder }) => !isFolder);
  const points = await readSplitPoints(db, pipelineId, listable);
  const split = (span: KeySpan, index: number) =>
    splitAt(span, chooseSplitKeys(points[index] ?? [], store.traits.keepsDirectories));
  return [...listable.flatMap(split), ...spans.filter(({ isFolder }) => isFolder)];
}

/** Guesses the ranges of a prefix that no run has listed, by exploring the store. */
export async function guessRanges(job: Lister, prefix: string, perLister = 4): Promise<KeySpan[]> {
  if (!job.store.traits.listsInOrder) return [{ prefix }];
  // A failure or hang is ignored here, because the listing will meet it too and record it.
  const { listConcurrency } = job.pipeline;
  const guessing = exploreSplitPoints(job.store, prefix, listConcurrency, perLister * listConcurrency).catch((error) =>
    error instanceof Failure ? [] : Promise.reject(error),
  );
  return splitAt({ prefix }, (await endsWithin(job.patienceMs, guessing)) ? await guessing : []);
}

/** The spans that together hold every key that a run must list. */
export async function planRanges(job: Job, { plan }: PlannedRun): Promise<PlannedSpan[]> {
  const { pipeline, scope } = job;
  const ranges = plan.timeRange && (await rangesOfTime(job, plan.timeRange));
  if (!ranges)
    return rangesOfPrefix(job, prefixToList(scope, periodsSince(scope.rules.periods, rulesSince(plan, pipeline))));
  const canaries = canaryPlace(scope.filter, scope.rules)?.folder;
  return [...(canaries ? [{ prefix: canaries }] : []), ...ranges];
}
