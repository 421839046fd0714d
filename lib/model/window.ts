import { isDeepStrictEqual } from 'node:util';
import type { Pipeline } from '../config/pipeline.js';
import { filterOf, type WriteFilter } from './filter.js';
import { spansInFolder, type TimeRange } from './layout.js';
import { nextSweep, type Pace } from './pace.js';
import { type ListedScope, listedScopeOf, type Scope } from './scope.js';
import type { Write } from './types.js';

/**
 * Modification times in [from, to). A null `from` is no lower bound. A scheduled run compares all that it lists and that is
 * older than `to`: there, `from` only chooses the keys to list.
 */
export interface Window {
  from: number | null;
  to: number;
}

/** Times in [from, to). */
export interface Period {
  from: number;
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
  /** Set if the sweep is spread over time. */
  pace?: Pace;
  /** Set if the run lists only the keys of this time. */
  timeRange?: TimeRange;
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
export function lastListedAt({ listedBefore }: Plan, { layout, grace }: Pipeline): number {
  return listedBefore === null ? -Infinity : listedBefore + (layout ? 0 : grace);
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
  /** What that run listed, and over what time it was paced. Null if its record is gone. */
  lastFullRun: { listed: number; overMs: number } | null;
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

/** The keys that a windowed run lists. Undefined when it lists every key. */
export function timeRangeOf({ layout, timeZone }: Pipeline, { from, to }: Window): TimeRange | undefined {
  const range = layout && from !== null ? { layout, timeZone, from, to } : undefined;
  return range && spansInFolder(range) && range;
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
  const { fullRunAge, lastFullRun } = state;
  const watermark = trueWatermark(state, storeNow);
  const filter = filterOf(pipeline);
  const to = Math.min(storeNow, circumstances.feedWatermark ?? Infinity) - pipeline.grace;
  const coverageStart = Math.min(...scope.coverage.map(({ since }) => since)) - scope.precision;
  // With a layout, only a full run lists every key.
  const fullRunAt = fullRunAge === null ? null : storeNow - fullRunAge;
  const listedBefore = pipeline.layout ? fullRunAt : watermark;
  // The watermark says nothing of keys that the last run's filter or rule left out.
  const isSameScope = hadFirstListing && isDeepStrictEqual(filter, state.checkedFilter);
  const youngest = pipeline.layout ? pipeline.grace : 0;
  const comparedBefore = isSameScope && listedBefore !== null ? listedBefore - youngest : undefined;
  const plan = { filter, startedAt: storeNow, checkedUntil: watermark, listedBefore, comparedBefore };

  // The watermark can be later than `to` when grace has been raised, or a feed has started over.
  const from = Math.min(watermark ?? coverageStart, to) - Math.max(pipeline.overlap, LEAST_OVERLAP_MS);
  const window = { from: Math.max(from, coverageStart), to };
  // A key that was named just before coverage began may have been written since.
  const timeRange = timeRangeOf(pipeline, { from, to });
  const windowed: PlannedRun = { kind: 'window', ...window, plan: timeRange ? { ...plan, timeRange } : plan };
  const sweepsAside = timeRange !== undefined;

  const isRoutine = !forceFull && watermark !== null && fullRunAge !== null && isSameScope;
  const last = (sweepsAside && lastFullRun) || { listed: 0, overMs: 0 };
  const { isDue, pace } = isRoutine ? nextSweep({ ...last, age: fullRunAge }, pipeline.fullEvery) : { isDue: true };
  if (!forceFull && (fullIsUnderWay || !isDue)) return { recent: windowed, sweepsAside };
  const full = { kind: 'full', from: coverageStart, to } as const;
  const fullPlan = hadFirstListing ? plan : { ...plan, firstListing: listedScopeOf(scope) };
  return sweepsAside
    ? { recent: windowed, sweepsAside, sweep: { ...full, plan: { ...fullPlan, sweep: true, ...(pace && { pace }) } } }
    : { recent: { ...full, plan: fullPlan }, sweepsAside };
}
