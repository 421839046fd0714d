import { CANARY_FOLDER, type KeySpan } from '../events/keys.js';
import { readSplitPoints } from '../ledger/split-points.js';
import { StoreError } from '../store/errors.js';
import { exploreSplitPoints } from '../store/explore.js';
import { listsInByteOrder } from '../store/list.js';
import { datePrefixes } from './date-prefixes.js';
import type { Job } from './job.js';
import { chooseSplitKeys } from './split-points.js';
import type { PlannedRun } from './window.js';

/** The first range has no start and the last no end, so they hold every key of the prefix, whatever the hints. */
function splitAt(prefix: string, hints: readonly string[]): KeySpan[] {
  const keys = hints.filter((key) => key.startsWith(prefix));
  return [undefined, ...keys].map((after, index) => ({ prefix, after, until: keys[index] }));
}

/** Undefined when no run has listed a key of the prefix. */
async function learnedRanges({ db, pipelineId, store }: Job, prefix: string): Promise<KeySpan[] | undefined> {
  if (!listsInByteOrder(store)) return [{ prefix }];
  const points = await readSplitPoints(db, pipelineId, prefix);
  return points.length === 0 ? undefined : splitAt(prefix, chooseSplitKeys(points, store.type === 'minio'));
}

/** Ranges of about equal size that together hold every key of a prefix, in key order. */
export async function rangesOfPrefix(job: Job, prefix: string): Promise<KeySpan[]> {
  const learned = await learnedRanges(job, prefix);
  if (learned) return learned;
  // A store that fails will fail the listing itself, which is where that is put on record.
  const guessed = await exploreSplitPoints(job.store, prefix, job.pipeline.listConcurrency).catch((error) =>
    error instanceof StoreError ? [] : Promise.reject(error),
  );
  return splitAt(prefix, guessed);
}

/** The spans that together hold every key that a run must list. */
export async function planRanges(job: Job, { kind, from, to, plan }: PlannedRun): Promise<KeySpan[]> {
  const { datePrefix, timeZone } = job.pipeline;
  const { prefix } = plan.filter;
  const dates = datePrefix && kind === 'window' && from !== null && datePrefixes(datePrefix, timeZone, from, to);
  if (!dates) return rangesOfPrefix(job, prefix);
  const spans: KeySpan[] = [{ prefix: prefix + CANARY_FOLDER }];
  for (const date of dates) spans.push(...((await learnedRanges(job, date)) ?? [{ prefix: date }]));
  return spans;
}
