import type { Pipeline } from '../../config/pipeline.js';
import type { Bounds, Lister } from '../../engine/job.js';
import { askForRules, withAnswer } from '../../engine/open-scope.js';
import { guessRanges } from '../../engine/partition.js';
import { LISTING, readerOf } from '../../engine/sources.js';
import { walkInMemory } from '../../engine/walk.js';
import type { RowSource } from '../../model/rows.js';
import { historyOf, type RuleHistory } from '../../model/rules.js';
import type { Write } from '../../model/types.js';
import { openStore } from '../../store/open-store.js';
import { controllerUnder } from '../../support/concurrency.js';
import { targetHints } from '../../transports/destinations.js';
import { narrowerPrefix } from '../backfill/plan.js';

// What both halves of `check` work on: a bucket and its rows, with no ledger.

export interface Subject extends Lister {
  rows: RowSource;
  /** What every key of interest starts with. */
  prefix: string;
}

export interface CheckFinding {
  finding: 'missing' | 'changed' | 'orphan';
  key: string;
  /** This field and those below come from the object or, for an orphan, from its row. */
  versionId: string | null;
  etag: string | null;
  size: number | null;
  time: number | null;
}

/** Gets findings as they are confirmed. The check waits for it. */
export type Report = (findings: CheckFinding[]) => Promise<void>;

export interface Span {
  from: number | undefined;
  to: number | undefined;
}

export async function withSubject<T>(
  pipeline: Pipeline,
  { rows, prefix }: { rows(signal: AbortSignal): RowSource; prefix: string | undefined },
  bounds: Bounds,
  work: (subject: Subject) => Promise<T>,
): Promise<T> {
  const stop = controllerUnder(bounds.signal);
  const { signal } = stop;
  const own = {
    ...bounds,
    pipeline,
    signal,
    prefix: narrowerPrefix({ pipeline }, prefix),
    abort: (reason: unknown) => stop.abort(reason),
  };
  try {
    const store = await openStore(pipeline, undefined, own);
    return await work({ ...own, store, rows: rows(signal) }).finally(store.close);
  } finally {
    stop.detach();
  }
}

/** Without a ledger only today's rule is known, so it is assumed to have always been in force. */
export async function readTodaysRules({ store, pipeline }: Subject): Promise<RuleHistory> {
  return historyOf(withAnswer([], await askForRules(store, pipeline)), targetHints(pipeline), !pipeline.pattern);
}

export async function listWrites(
  subject: Subject,
  { prefix, isFinal }: { prefix: string; isFinal: boolean },
  visit: (writes: Write[]) => Promise<void> | void,
): Promise<void> {
  // Few ranges are used, because each costs one extra page and no other process will share the work.
  const ranges = await guessRanges(subject, prefix, 1);
  const read = readerOf(subject, LISTING, subject.pipeline, { isFinal });
  await walkInMemory(subject, read, ranges, async ({ writes }) => visit(writes));
}

/** An export may have lost the spaces around a key. */
export const keyFormOf =
  ({ isLive }: RowSource) =>
  (key: string) =>
    isLive ? key : key.trim();
