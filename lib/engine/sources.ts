import type { Partition } from '../db/ranges.js';
import type { SplitPoint } from '../db/split-points.js';
import { fixedPrefix, type KeyFilter, matchesFilter } from '../model/filter.js';
import { compareKeys, type KeySpan, type PlannedSpan } from '../model/keys.js';
import type { TimeRange } from '../model/layout.js';
import type { Write } from '../model/types.js';
import type { Plan } from '../model/window.js';
import { lookUpLimit, versionsOf } from '../store/head.js';
import type { Inventory } from '../store/inventory/manifest.js';
import { type ListOptions, listPages } from '../store/list.js';
import type { Store } from '../store/store.js';
import { isObjectsFault } from '../store/store-error.js';
import type { Job, Lister } from './job.js';
import { rangesOfPrefix, rangesOfTime, SplitPointSampler } from './partition.js';
import { spansUnder } from './time-ranges.js';

/** Where writes come from. A backfill stores it as JSON. */
export type WriteSource =
  | { type: 'listing'; timeRange?: TimeRange | undefined }
  | { type: 'keys'; keys: string[] }
  | ({ type: 'inventory' } & Inventory);

export const LISTING: WriteSource = { type: 'listing' };

export const listingOf = ({ timeRange }: Plan): WriteSource => ({ type: 'listing', timeRange });

export interface Page {
  /** May include writes outside the filter or the window. */
  writes: Write[];
  /** What is left of the partition after this page. Undefined after its last. */
  rest: Partition | undefined;
  /** Set only by a listing: the span of keys whose versions have all been listed with this page. */
  span?: KeySpan;
  /** Set on a range's last page: a sample of the keys found, from which later runs choose their ranges. */
  splitPoints?: { span: KeySpan; points: SplitPoint[] };
  /** Keys that were asked for by name and cannot be sent. */
  unusable?: Unusable[];
}

export interface Unusable {
  key: string;
  why: 'does not exist' | 'is outside the filter' | 'cannot be read';
}

const KEYS_A_PAGE = 200;
/** A key with more versions than this is split over pages, to keep memory bounded. */
const MOST_HELD_BACK = 10_000;

/** A listing gives a key's newest version first, so a page's last key is held back until all its versions are read. */
async function* listed(store: Store, partition: Partition, options: ListOptions): AsyncGenerator<Page> {
  const sampler = new SplitPointSampler(partition);
  let held: Write[] = [];
  for await (const { writes: own, span, last } of listPages(store, { ...partition, ...options })) {
    sampler.add(own);
    const writes = held.length > 0 ? [...held, ...own] : own;
    if (last) return yield { writes, span, rest: undefined, splitPoints: { span: partition, points: sampler.points } };
    const complete = writes.findLastIndex(({ key }) => key === span.until) + 1;
    held = writes.length - complete > MOST_HELD_BACK ? [] : writes.splice(complete);
    yield { writes, span, rest: { ...partition, after: span.until } };
  }
}

/**
 * Lists the spans of a time under a folder, one after the other. With `position` 0, `after` is the prefix of the last span
 * that is done. With 1, it is the last key that is done, in a span that is not.
 */
async function* listedUnder(
  job: Lister,
  timeRange: TimeRange,
  folder: Partition,
  isFinal: boolean,
): AsyncGenerator<Page> {
  let rest = folder;
  for await (const span of spansUnder(job, timeRange, folder.prefix)) {
    const { after, position } = folder;
    const isResumed = position === 1 && after?.startsWith(span.prefix);
    if (!isResumed && after !== undefined && compareKeys(span.prefix, after) <= 0) continue;
    const part = { ...span, ...(isResumed && { after }), number: folder.number, position: 0 };
    for await (const { splitPoints: _, ...page } of listed(job.store, part, { mayListBeside: true, isFinal })) {
      if (!page.rest) rest = { ...folder, after: span.prefix, position: 0 };
      else if (page.rest.after) rest = { ...folder, after: page.rest.after, position: 1 };
      yield { ...page, rest };
    }
  }
  yield { writes: [], rest: undefined };
}

async function lookUp(store: Store, key: string, ours: string[]): Promise<Write[] | Unusable> {
  try {
    for (const reading of ours) {
      const writes = await versionsOf(store, reading);
      if (writes.length > 0) return writes;
    }
  } catch (error) {
    if (isObjectsFault(error)) return { key, why: 'cannot be read' };
    throw error;
  }
  return { key, why: ours.length > 0 ? 'does not exist' : 'is outside the filter' };
}

async function* named(store: Store, filter: KeyFilter, keys: string[], partition: Partition): AsyncGenerator<Page> {
  const { readingsOf } = await import('./key-list.js');
  const isOurs = (key: string) => key.startsWith(partition.prefix) && matchesFilter(key, filter);
  const limit = lookUpLimit();
  for (let { position } = partition, more = true; more; ) {
    const texts = keys.slice(position, position + KEYS_A_PAGE);
    const found = await Promise.all(
      texts.map((key) => limit(() => lookUp(store, key, readingsOf(key).filter(isOurs)))),
    );
    // Two spellings in the list can name one key.
    const byKey = new Map(found.filter(Array.isArray).map((writes: Write[]) => [writes[0]?.key, writes]));
    position += KEYS_A_PAGE;
    more = position < keys.length;
    yield {
      writes: [...byKey.values()].flat(),
      unusable: found.filter((each) => 'why' in each),
      rest: more ? { ...partition, position } : undefined,
    };
  }
}

async function* inventoried(store: Store, inventory: Inventory, partition: Partition): AsyncGenerator<Page> {
  const { readInventoryFile } = await import('../store/inventory/rows.js');
  for await (const { writes, rowsDone } of readInventoryFile(
    store,
    inventory,
    partition.number - 1,
    partition.position,
  ))
    yield { writes, rest: rowsDone === undefined ? undefined : { ...partition, position: rowsDone } };
}

/** Parts that together hold all of a source: ranges of a listing, or the files of an inventory. */
export async function partitionsOf(job: Job, source: WriteSource, prefix: string): Promise<PlannedSpan[]> {
  if (source.type !== 'listing') return source.type === 'keys' ? [{ prefix }] : source.files.map(() => ({ prefix }));
  const ranges = source.timeRange && (await rangesOfTime(job, source.timeRange));
  if (!ranges) return rangesOfPrefix(job, prefix);
  return ranges.filter((range) => range.prefix.startsWith(prefix) || prefix.startsWith(range.prefix));
}

export type PageReader = (partition: Partition) => AsyncIterable<Page>;

export function readerOf(job: Lister, source: WriteSource, filter: KeyFilter, { isFinal = false } = {}): PageReader {
  const { store } = job;
  return (partition) => {
    if (source.type === 'listing') {
      const { timeRange } = source;
      if (partition.isFolder && timeRange) return listedUnder(job, timeRange, partition, isFinal);
      const mayListBeside = timeRange !== undefined && partition.prefix.length > fixedPrefix(filter).length;
      return listed(store, partition, { mayListBeside, isFinal });
    }
    return source.type === 'keys'
      ? named(store, filter, source.keys, partition)
      : inventoried(store, source, partition);
  };
}
