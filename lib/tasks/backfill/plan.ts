import { gapStatesOf } from '../../db/findings.js';
import { oldestEventTime } from '../../db/ledger.js';
import { compare, oldestFirst } from '../../engine/compare.js';
import type { Job } from '../../engine/job.js';
import { partitionsOf, readerOf, type Unusable, type WriteSource } from '../../engine/sources.js';
import { requireMatch, reviewAnswers } from '../../engine/table/examine.js';
import { walkInMemory } from '../../engine/walk.js';
import { feedWatermark, type Pull } from '../../feed/watermark.js';
import { fixedPrefix, type WriteFilter } from '../../model/filter.js';
import { wouldSend } from '../../model/gap-states.js';
import type { PlannedSpan } from '../../model/keys.js';
import { endedVersions } from '../../model/rows.js';
import { announcedSince } from '../../model/rules.js';
import { passesFilter, placer } from '../../model/scope.js';
import type { Write } from '../../model/types.js';
import { isInWindow, timeRangeOf, type Window } from '../../model/window.js';
import { formatDuration } from '../../support/duration.js';
import { Failure, Stopped, UsageError } from '../../support/errors.js';
import { formatTime } from '../../support/text.js';

// Works out what a backfill is to send. It opens no gap and sends nothing.

interface BackfillRequest {
  from: number | undefined;
  to: number | undefined;
  prefix: string | undefined;
  source: WriteSource;
  /** Lists only the keys that hold a time of the window. */
  datesOnly?: boolean;
  force: boolean;
  rate: number | undefined;
}

/** Frozen in the run's row, so that a resumed backfill needs nothing but its id. */
export interface BackfillPlan extends Window, Pick<BackfillRequest, 'source' | 'force' | 'rate'> {
  filter: WriteFilter;
  /** The literal text that every key starts with. The filter's prefix, by contrast, is a pattern. */
  prefix: string;
}

export function narrowerPrefix({ pipeline }: Pick<Job, 'pipeline'>, asked = ''): string {
  const own = fixedPrefix(pipeline);
  if (asked.startsWith(own)) return asked;
  if (own.startsWith(asked)) return own;
  throw new UsageError(
    `--prefix ${JSON.stringify(asked)} is outside pipeline ${pipeline.name}, ` +
      `whose keys start with ${JSON.stringify(own)}: give the prefix from the start of the key`,
  );
}

function listingByTime({ pipeline }: Job, { from, to }: Window): WriteSource {
  if (!pipeline.layout)
    throw new UsageError(
      '--dates-only needs a time in prefix, such as events/{yyyy}/{MM}/{dd}/: add it, or leave the flag out',
    );
  return { type: 'listing', timeRange: timeRangeOf(pipeline, { from: (from ?? 0) - pipeline.overlap, to }) };
}

/** The window ends one grace before the store's clock at the latest, since younger events may be on their way. */
export async function planBackfill(job: Job, request: BackfillRequest, pull?: Pull): Promise<BackfillPlan> {
  const { from, to, prefix, source, force, rate } = request;
  const { pipeline, store } = job;
  const latest = store.http.clock.now() - pipeline.grace;
  if (from !== undefined && from >= latest) {
    throw new UsageError(
      `--from is ${formatTime(from)} UTC, but a backfill ends by ${formatTime(latest)} UTC, which is the store's time ` +
        `less the grace of ${formatDuration(pipeline.grace)}: check the time and its zone, or add --set grace=0s`,
    );
  }
  if (!force) await requireMatch(job);
  if (!force && pull) await reviewAnswers(job);
  const narrowed = narrowerPrefix(job, prefix);
  const fedUntil = force ? latest : (await feedWatermark(job, pull)) - pipeline.grace;
  const window = { from: from ?? null, to: Math.min(to ?? latest, latest, fedUntil) };
  return {
    prefix: narrowed,
    ...window,
    filter: job.scope.filter,
    source: request.datesOnly ? listingByTime(job, window) : source,
    force,
    rate: rate ?? pipeline.emitRate,
  };
}

/** How many writes in the window are not sent, by reason. */
type Skipped = Record<
  | 'delivered'
  | 'adopted'
  | 'unconfirmed'
  | 'dismissed'
  | 'exhausted'
  | 'withheld'
  | 'unannounced'
  | 'ambiguous'
  | 'outdated',
  number
>;

const NONE_SKIPPED: Skipped = {
  delivered: 0,
  adopted: 0,
  unconfirmed: 0,
  dismissed: 0,
  exhausted: 0,
  withheld: 0,
  unannounced: 0,
  ambiguous: 0,
  outdated: 0,
};
const SKIP_OF_STATE: Record<string, keyof Skipped> = {
  sent: 'unconfirmed',
  dismissed: 'dismissed',
  exhausted: 'exhausted',
  withheld: 'withheld',
};

const isWanted = (write: Write, { prefix, filter }: BackfillPlan) =>
  write.key.startsWith(prefix) && passesFilter(write, filter);

/**
 * Which of these writes a backfill sends, each key's oldest first: those that the ledger lacks, or under `force` all.
 * The bucket's rule must announce them, as it was when they were written or has been since.
 */
export async function selectWrites(job: Job, plan: BackfillPlan, writes: readonly Write[]) {
  const checked = writes.filter((write) => isWanted(write, plan) && isInWindow(write, plan));
  const skipped = { ...NONE_SKIPPED };
  const announced = checked.filter((write) => {
    const to = announcedSince(job.scope.rules, write, write.writtenAt);
    if (to !== 'all') skipped[to === 'some' ? 'ambiguous' : 'unannounced']++;
    return to === 'all';
  });
  if (plan.force) return { checked: checked.length, due: oldestFirst(announced), unproven: new Set<Write>(), skipped };
  const ended = job.table ? endedVersions(writes) : undefined;
  const standing = announced.filter((write) => !ended?.has(write));
  const { adopted, missing, unproven, outdated } = await compare(job, standing);
  skipped.adopted = adopted;
  skipped.outdated = outdated + announced.length - standing.length;
  skipped.delivered = standing.length - missing.length - adopted - outdated;
  const states = await gapStatesOf(job.db, job.pipelineId, missing);
  for (const state of states) if (!wouldSend(state)) skipped[SKIP_OF_STATE[state ?? ''] ?? 'delivered']++;
  return { checked: checked.length, due: missing.filter((_, index) => wouldSend(states[index])), unproven, skipped };
}

export interface Preview {
  listed: number;
  /** In the window. */
  checked: number;
  /** Written at or after the window's end. */
  newer: number;
  toSend: number;
  skipped: Skipped;
  unusable: Unusable[];
  /** Names in a key list that end in a slash and are no object, as listing tools print for each folder. */
  folders: string[];
  /** Those to send that are older than their coverage. */
  beforeCoverage: number;
  /** From when the ledger has events: coverage start, or the oldest event that was read into it. */
  ledgerStart: number;
  /** Those to send that are older than that too, and so look lost whether or not they were. */
  beforeLedger: number;
  /** How long the preview's scan took. The backfill repeats that scan. */
  scanMs: number;
  /** The source's partitions. Finding them can cost as much as a listing, so the backfill reuses them. */
  partitions: PlannedSpan[];
}

/** Counts what a backfill would send, and stores nothing. `onPage` gets each page's writes to send. */
export async function previewBackfill(
  job: Job,
  plan: BackfillPlan,
  onPage: (due: Write[], soFar: Preview) => Promise<void> | void,
): Promise<Preview> {
  const { scope, store } = job;
  const started = performance.now();
  const place = placer({ ...scope, precision: 0 }, -Infinity);
  const partitions = await partitionsOf(job, plan.source, plan.prefix);
  const oldestEvent = await oldestEventTime(job.db, job.pipelineId);
  const preview: Preview = {
    listed: 0,
    checked: 0,
    newer: 0,
    toSend: 0,
    skipped: { ...NONE_SKIPPED },
    unusable: [],
    folders: [],
    ledgerStart: Math.min(store.http.clock.now(), oldestEvent, ...scope.coverage.map(({ since }) => since)),
    beforeLedger: 0,
    beforeCoverage: 0,
    scanMs: 0,
    partitions,
  };
  // A preview that finds nothing to send is the backfill's only listing.
  const read = readerOf(job, plan.source, plan.filter, { isFinal: true });
  await walkInMemory(job, read, partitions, async ({ writes, unusable = [] }) => {
    const { checked, due, skipped } = await selectWrites(job, plan, writes);
    preview.listed += writes.length;
    preview.checked += checked;
    preview.newer += writes.filter((write) => write.writtenAt >= plan.to && isWanted(write, plan)).length;
    preview.toSend += due.length;
    const older = job.table ? [] : due.filter((write) => place(write) !== 'expected');
    preview.beforeCoverage += older.length;
    preview.beforeLedger += older.filter(({ writtenAt }) => writtenAt < oldestEvent).length;
    for (const each of unusable) {
      if (each.why !== 'cannot be read' && /\/"?\s*$/.test(each.key)) preview.folders.push(each.key);
      else preview.unusable.push(each);
    }
    for (const why of Object.keys(skipped) as (keyof Skipped)[]) preview.skipped[why] += skipped[why];
    await onPage(due, preview);
  }).catch((error) => {
    throw error instanceof Stopped ? new Failure('stopped while counting: nothing was stored or sent') : error;
  });
  return { ...preview, scanMs: performance.now() - started };
}
