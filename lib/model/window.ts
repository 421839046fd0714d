import { isDeepStrictEqual } from 'node:util';
import type { Pipeline } from '../config/pipeline.js';
import { filterOf, type WriteFilter } from './filter.js';
import { type ListedScope, listedScopeOf, type Scope } from './scope.js';
import type { Write } from './types.js';

/** Every zone's offset is a multiple of this step, so stepping by it skips no local hour, even when the clocks change. */
export const STEP_MS = 15 * 60_000;
/** Beyond these two limits, listing every key is no slower than listing by date. */
const MAX_PREFIXES = 1000;
const LONGEST_WINDOW_MS = 366 * 86_400_000;

const FIELDS = { yyyy: 'year', MM: 'month', dd: 'day', HH: 'hour' } as const;

/** The values that a date prefix takes at any time from `from` to `to`. Undefined when those are too many. */
export function datePrefixes(template: string, timeZone: string, from: number, to: number): string[] | undefined {
  if (to - from > LONGEST_WINDOW_MS) return undefined;
  const format = new Intl.DateTimeFormat('en-US', {
    timeZone,
    hourCycle: 'h23',
    year: 'numeric',
    month: '2-digit',
    day: '2-digit',
    hour: '2-digit',
  });
  const prefixes = new Set<string>();
  for (let time = Math.floor(from / STEP_MS) * STEP_MS; time <= to; time += STEP_MS) {
    const parts = Object.fromEntries(format.formatToParts(time).map(({ type, value }) => [type, value]));
    prefixes.add(template.replace(/\{(yyyy|MM|dd|HH)\}/g, (_, name: keyof typeof FIELDS) => `${parts[FIELDS[name]]}`));
    if (prefixes.size > MAX_PREFIXES) return undefined;
  }
  return [...prefixes];
}

/**
 * Modification times in [from, to). A null `from` is no lower bound. A scheduled run compares all that it lists and that is
 * older than `to`: there, `from` only chooses the dates to list.
 */
export interface Window {
  from: number | null;
  to: number;
}

/** Frozen in the run's row, so that a resumed or shared run keeps it. */
export interface Plan {
  filter: WriteFilter;
  /** On the store's clock, as all times here are. The run's own `startedAt` is on the database's. */
  startedAt: number;
  /** The watermark when the run began. */
  checkedUntil: number | null;
  /** Every key has been listed since this time. Null if none has. */
  listedBefore: number | null;
  /** Every write that could be listed before this time has been compared. Absent when no run has done that yet. */
  comparedBefore?: number | undefined;
  /** Set if the run is the first listing of this scope, and so notes the writes that were there before. */
  firstListing?: ListedScope;
  /** Set if this is a full run that goes on beside windowed runs. */
  sweep?: true;
}

export interface PlannedRun extends Window {
  kind: 'window' | 'full' | 'backfill';
  plan: Plan;
}

/** The store's clock is known to a second, so a window looks back at least that far. */
const LEAST_OVERLAP_MS = 1000;
/** The measured offset between the store's clock and the database's may vary this much without either being changed. */
const CLOCK_NOISE_MS = 5000;

export function isInWindow({ writtenAt }: Write, { from, to }: Window): boolean {
  return writtenAt < to && (from === null || writtenAt >= from);
}

/** Whether a write's event may still be on its way. A write that is dated in the store's future gets no grace. */
export function isWithinGrace({ writtenAt }: Write, graceEnd: number, storeNow: number): boolean {
  return writtenAt >= graceEnd && writtenAt <= storeNow + CLOCK_NOISE_MS;
}

/** When the last run that listed every key began. */
export function lastListedAt({ listedBefore }: Plan, { datePrefix, grace }: Pipeline): number {
  return listedBefore === null ? -Infinity : listedBefore + (datePrefix ? 0 : grace);
}

/** A former rule counts for a run until all that was written under it has been compared. */
export function rulesSince(plan: Plan, pipeline: Pipeline): number {
  return lastListedAt(plan, pipeline) - pipeline.grace - pipeline.overlap;
}

/** How far a pipeline's runs have come. Ages are on the database's clock. */
interface Progress {
  watermark: number | null;
  watermarkAge: number | null;
  checkedFilter: unknown;
  /** Since the last complete full run began. */
  fullRunAge: number | null;
}

export interface Circumstances {
  state: Progress;
  scope: Scope;
  /** A run has listed all of this scope, and noted what was there before. */
  hadFirstListing: boolean;
  storeNow: number;
  /** On the store's clock: how far the feed has been read. */
  feedWatermark?: number | undefined;
  forceFull: boolean;
  /** A full run with this filter began within `fullEvery`, and has not ended. */
  fullIsUnderWay: boolean;
}

/** If the store's clock once ran ahead, the watermark is too late. Its age on the database's clock corrects that. */
function trueWatermark({ watermark, watermarkAge }: Progress, storeNow: number): number | null {
  const byAge = storeNow - (watermarkAge ?? 0);
  return watermark !== null && watermark - byAge > CLOCK_NOISE_MS ? byAge : watermark;
}

/** The prefixes that a windowed run lists. Undefined when it lists every key. */
export function datesOf({ datePrefix, timeZone }: Pipeline, { from, to }: Window): string[] | undefined {
  return datePrefix && from !== null ? datePrefixes(datePrefix, timeZone, from, to) : undefined;
}

export interface RunsToStart {
  /** The run that checks recent writes. A due full run takes this place, unless a windowed run would list fewer keys. */
  recent: PlannedRun;
  /** Whether full runs are sweeps, which come after the `recent` run and take the time that is left. */
  sweepsAside: boolean;
  /** A sweep that is due. */
  sweep?: PlannedRun;
}

export function planRuns(pipeline: Pipeline, circumstances: Circumstances): RunsToStart {
  const { state, scope, hadFirstListing, storeNow, forceFull, fullIsUnderWay } = circumstances;
  const { fullRunAge } = state;
  const watermark = trueWatermark(state, storeNow);
  const filter = filterOf(pipeline);
  const to = Math.min(storeNow, circumstances.feedWatermark ?? Infinity) - pipeline.grace;
  const coverageStart = Math.min(...scope.coverage.map(({ since }) => since)) - scope.precision;
  // With date prefixes, only a full run lists every key.
  const fullRunAt = fullRunAge === null ? null : storeNow - fullRunAge;
  const listedBefore = pipeline.datePrefix ? fullRunAt : watermark;
  // The watermark says nothing of keys that the last run's filter or rule left out.
  const isSameScope = hadFirstListing && isDeepStrictEqual(filter, state.checkedFilter);
  const youngest = pipeline.datePrefix ? pipeline.grace : 0;
  const comparedBefore = isSameScope && listedBefore !== null ? listedBefore - youngest : undefined;
  const plan = { filter, startedAt: storeNow, checkedUntil: watermark, listedBefore, comparedBefore };

  // The watermark can be later than `to` when grace has been raised, or a feed has started over.
  const from = Math.min(watermark ?? coverageStart, to) - Math.max(pipeline.overlap, LEAST_OVERLAP_MS);
  const windowed: PlannedRun = { kind: 'window', from: Math.max(from, coverageStart), to, plan };
  const sweepsAside = datesOf(pipeline, windowed) !== undefined;

  const isDue = watermark === null || fullRunAge === null || fullRunAge >= pipeline.fullEvery || !isSameScope;
  if (!forceFull && (fullIsUnderWay || !isDue)) return { recent: windowed, sweepsAside };
  const full = { kind: 'full', from: coverageStart, to } as const;
  const fullPlan = hadFirstListing ? plan : { ...plan, firstListing: listedScopeOf(scope) };
  return sweepsAside
    ? { recent: windowed, sweepsAside, sweep: { ...full, plan: { ...fullPlan, sweep: true } } }
    : { recent: { ...full, plan: fullPlan }, sweepsAside };
}
