import { type Database, databaseNow } from '../db/database.js';
import { type GapFilter, type GapRow, searchGaps } from '../db/reports/gap-search.js';
import type { PipelineHealth } from '../db/reports/health.js';
import {
  countLosses,
  dueUntil,
  type Latencies,
  type LossCounts,
  limitsIn,
  slowLosses,
  type UncheckedSpan,
  uncheckedSpans,
} from '../db/reports/losses.js';
import type { Period } from '../model/window.js';
import { describeLimits } from '../status/setup-problems.js';
import { formatDuration } from '../support/duration.js';
import { count, formatTime, grouped, type Step, stepOf } from '../support/text.js';

// Reports whether every loss in a period was found and sent in time. The database decides the verdict, and this file describes
// it for both the command and the page.

export interface Report extends Period, LossCounts {
  pipeline: string;
  /** The pipeline's health now, regardless of the period. */
  healthy: boolean;
  limits: number[];
  /** With a layout, keys that do not fit it are checked only by sweeps. `sweptUntil` is null before the first. */
  sweep: { layout: string; fullEvery: number; sweptUntil: number | null } | null;
  unchecked: UncheckedSpan[];
  /** This list and the next hold only the gaps that took longest to find. */
  breachedGaps: GapRow[];
  doubtfulGaps: GapRow[];
}

export interface AskedPeriod {
  from: number;
  to: number | undefined;
}

/**
 * If no end is given, the period ends before the writes that are not yet due for a check. Including them would always
 * leave part of it unchecked.
 */
async function periodOf(db: Database, pipeline: string, { from, to }: AskedPeriod): Promise<Period> {
  if (to !== undefined) return { from, to };
  const due = await dueUntil(db, pipeline);
  return { from, to: due > from ? due : Math.max(await databaseNow(db), from + 1) };
}

/** The unchecked parts of the period of a search for gaps. Without a start, that period begins with coverage. */
export async function uncheckedInSearch(
  db: Database,
  { pipeline, coverageStart }: PipelineHealth,
  { from, to }: GapFilter,
): Promise<UncheckedSpan[]> {
  const start = from ?? (coverageStart < (to ?? Infinity) ? coverageStart : 0);
  return uncheckedSpans(db, pipeline, await periodOf(db, pipeline, { from: start, to }));
}

/** Call this in a snapshot, so that its queries agree. It lists up to `most` breaches, and as many losses in doubt. */
export async function readReport(
  db: Database,
  { pipeline, healthy, layout, fullEvery, fullRunAge }: PipelineHealth,
  asked: AskedPeriod,
  most: number,
): Promise<Report> {
  const period = await periodOf(db, pipeline, asked);
  const unchecked = await uncheckedSpans(db, pipeline, period);
  const counts = await countLosses(db, pipeline, period, unchecked.length === 0);
  async function slowest(inDoubt: boolean): Promise<GapRow[]> {
    if ((inDoubt ? counts.inDoubt : counts.breaches) === 0) return [];
    const ids = await slowLosses(db, pipeline, period, { inDoubt, limit: most });
    const gaps = await searchGaps(db, { ids }, { limit: most });
    return gaps.sort((a, b) => b.detectionLatencySeconds - a.detectionLatencySeconds || a.id - b.id);
  }
  const limits = await limitsIn(db, pipeline, period);
  const breachedGaps = await slowest(false);
  const doubtfulGaps = await slowest(true);
  const sweptUntil = layout && fullRunAge !== null ? (await databaseNow(db)) - fullRunAge : null;
  const sweep = layout ? { layout, fullEvery, sweptUntil } : null;
  return { pipeline, healthy, ...period, ...counts, limits, sweep, unchecked, breachedGaps, doubtfulGaps };
}

export const REPORT_LABELS: Record<Report['verdict'], string> = {
  kept: 'promise kept',
  broken: 'promise broken',
  unproven: 'promise not proven',
};

const SPAN_REASONS: Record<UncheckedSpan['reason'], string> = {
  before_coverage: 'before coverage began',
  past_watermark: 'past the watermark, so not checked yet',
  checked_late: 'checked only after the limit had passed',
  pruned: 'its records were pruned',
  assumed: 'assumed delivered by an operator',
  dates_mismatch: 'only a full run checks these keys, which miss the dates in the prefix',
  ledger_unfed: 'the ledger had no event, so every write looked lost',
};

const describePeriod = ({ from, to }: Period) => `${formatTime(from)} to ${formatTime(to)} UTC`;

export const describeSpan = (span: UncheckedSpan) => `${describePeriod(span)}: ${SPAN_REASONS[span.reason]}`;

const losses = (amount: number) => `${grouped(amount)} ${amount === 1 ? 'loss' : 'losses'}`;

function whyKept(report: Report): string {
  if (report.announcements > 0) return 'every write was found within the limit';
  return report.losses > 0 ? 'every loss was found within the limit' : 'nothing was lost';
}

/** Why the verdict is what it is. */
export function reasonsOf(report: Report): string {
  const { verdict, breaches, overdue, inDoubt, unchecked, announcements } = report;
  if (verdict === 'kept') return `All of the period was checked in time, and ${whyKept(report)}.`;
  const some = announcements > 0 ? (amount: number) => count(amount, 'write') : losses;
  return [
    breaches > 0 && `Found later than the limit: ${some(breaches)}.`,
    overdue > 0 && `Unsent for longer than the limit: ${some(overdue)}.`,
    inDoubt > 0 && `Perhaps found late, since only a bound on the latency is known: ${some(inDoubt)}.`,
    unchecked.length > 0 && `Not checked, or not in time: ${count(unchecked.length, 'span')}.`,
  ]
    .filter(Boolean)
    .join(' ');
}

function describeLatencies(latencies: Latencies): string {
  if (!latencies) return 'none measured';
  const [median, high, worst] = latencies.map((seconds) => formatDuration(seconds * 1000));
  return `median ${median}, 95% within ${high}, worst ${worst}`;
}

/** Labels and values. */
export function factsOf(report: Report): [string, string][] {
  const { repaired, open, late, superseded, dismissed, announcements } = report;
  const outcomes = Object.entries({ repaired, open, 'delivered late': late, superseded, dismissed })
    .filter(([, amount], place) => amount > 0 || place < 2)
    .map(([outcome, amount]) => `${grouped(amount)} ${outcome}`);
  const announced: [string, string][] = announcements > 0 ? [['announcements', grouped(announcements)]] : [];
  const limit = report.limits.map(formatDuration).join(', then ');
  const noneKnown = report.unchecked.length > 0 ? 'none on record' : 'none';
  return [
    ['period', describePeriod(report)],
    ['limit', report.sweep ? describeLimits(limit, report.sweep) : limit],
    ['losses', report.losses > 0 ? `${grouped(report.losses)}: ${outcomes.join(', ')}` : noneKnown],
    ...announced,
    ['found after', describeLatencies(report.detection)],
    [announcements > 0 ? 'sent after' : 'repaired after', describeLatencies(report.repair)],
  ];
}

function noteOnSweep({ sweep, to }: Report): string | false {
  if (!sweep || (sweep.sweptUntil ?? -Infinity) >= to) return false;
  const since = sweep.sweptUntil === null ? '' : `, if they were written after ${formatTime(sweep.sweptUntil)} UTC`;
  return `Keys that do not fit ${sweep.layout} wait for the next sweep${since}.`;
}

export function notesOf(report: Report): string[] {
  const { open, openAnnouncements, outsideCoverage, healthy } = report;
  return [
    noteOnSweep(report),
    open > 0 && `Found, but still not delivered: ${losses(open)}.`,
    openAnnouncements > 0 && `Found, but still not delivered: ${count(openAnnouncements, 'announcement')}.`,
    outsideCoverage > 0 && `Not counted: ${count(outsideCoverage, 'gap')} that backfills found outside coverage.`,
    !healthy && 'The pipeline is not healthy now.',
  ].filter((note) => typeof note === 'string');
}

export function stepsOf({
  pipeline,
  from,
  to,
  open,
  openAnnouncements,
  breaches,
  breachedGaps,
  healthy,
}: Report): Step[] {
  const span = ['--from', new Date(from).toISOString(), '--to', new Date(to).toISOString()];
  return [
    breaches > breachedGaps.length && stepOf(pipeline, 'list every breach', 'gaps --breached', ...span),
    open + openAnnouncements > 0 && stepOf(pipeline, 'see the gaps that wait', 'gaps --state open,sent,exhausted'),
    !healthy && stepOf(pipeline, 'see what is wrong now', 'status'),
  ].filter((step) => typeof step === 'object');
}
