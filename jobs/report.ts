import { readSnapshot, withDatabase } from '../lib/db/database.js';
import type { GapRow } from '../lib/db/reports/gap-search.js';
import type { Latencies } from '../lib/db/reports/losses.js';
import { stateLabel } from '../lib/model/gap-states.js';
import { registeredPipelines, visiblePipelines } from '../lib/pipelines/visible.js';
import { estateFacts, estateHeadline, sumUp } from '../lib/report/estate.js';
import {
  type AskedPeriod,
  describeSpan,
  factsOf,
  notesOf,
  REPORT_LABELS,
  type Report,
  readReport,
  reasonsOf,
  stepsOf,
} from '../lib/report/report.js';
import { diagnoseUnregistered } from '../lib/status/problems.js';
import { formatDuration } from '../lib/support/duration.js';
import { CHECK_FAILED, UsageError } from '../lib/support/errors.js';
import { parseMonth } from '../lib/support/parse-time.js';
import { formatTime, grouped, someNames } from '../lib/support/text.js';
import { type CommonOptions, configOf, stepLines, stepsAsJson } from './cli/context.js';
import { type SpanOptions, spanOf } from './cli/filters.js';
import { paragraphs, printResult, table } from './cli/output.js';

type Options = CommonOptions & SpanOptions;

const MOST_IN_TEXT = 20;
const MOST_IN_JSON = 10_000;
const TIMEOUT_MS = 120_000;

function askedPeriod(month: string | undefined, options: Options): AskedPeriod {
  const { from, to } = spanOf(options);
  if (month === undefined && from !== undefined) {
    if (from >= Date.now() && to === undefined)
      throw new UsageError(`--from (${formatTime(from)} UTC) is in the future: give an earlier time`);
    return { from, to };
  }
  const whole = month !== undefined && from === undefined && to === undefined && parseMonth(month, options.tz);
  if (whole) return whole;
  throw new UsageError('give either a month, as in "report 2025-11", or --from TIME and, if you like, --to TIME');
}

const indented = (lines: string[]) => lines.map((line) => `  ${line}`);

function gapLines(title: string, gaps: GapRow[], total: number): string[] {
  if (gaps.length === 0) return [];
  const cells = gaps.map((gap) => [
    formatTime(gap.writtenAt),
    `${gap.latencyIsBound ? '<=' : ''}${formatDuration(gap.detectionLatencySeconds * 1000)}`,
    formatDuration(gap.maxIntervalSeconds * 1000),
    gap.foundBy,
    stateLabel(gap),
    gap.kind === 'removed' ? `${gap.key}  (its removal)` : gap.key,
  ]);
  return [
    '',
    `${title}${total > gaps.length ? `, the slowest ${gaps.length} of ${grouped(total)}` : ''}:`,
    ...indented(table([['WRITTEN (UTC)', 'FOUND AFTER', 'LIMIT', 'BY', 'STATE', 'KEY'], ...cells])),
  ];
}

function describe(options: Options, report: Report): string[] {
  const { pipeline, verdict, unchecked } = report;
  const closing = [...notesOf(report).map((note) => `Note: ${note}`), ...stepLines(options, stepsOf(report), '')];
  const body = [
    reasonsOf(report),
    '',
    ...table(factsOf(report)),
    ...gapLines('Breaches', report.breachedGaps, report.breaches),
    ...gapLines('In doubt', report.doubtfulGaps, report.inDoubt),
    ...(unchecked.length > 0 ? ['', 'Not checked, or not in time:', ...indented(unchecked.map(describeSpan))] : []),
    ...(closing.length > 0 ? ['', ...closing] : []),
  ];
  const label = REPORT_LABELS[verdict];
  return [
    `${pipeline}: ${verdict === 'kept' ? label : label.toUpperCase()}`,
    ...body.map((line) => line && `  ${line}`),
  ];
}

function describeUnregistered(options: Options, pipeline: string): string[] {
  const { cause, next } = diagnoseUnregistered(pipeline);
  return [`${pipeline}: ${REPORT_LABELS.unproven.toUpperCase()}`, `  ${cause}`, ...stepLines(options, next)];
}

const named = (latencies: Latencies) => latencies && { p50: latencies[0], p95: latencies[1], max: latencies[2] };

function asJson(options: Options, report: Report) {
  const { from, to, limits, sweep, detection, repair, unchecked, healthy: _, ...rest } = report;
  return {
    ...rest,
    from: new Date(from),
    to: new Date(to),
    maxIntervalSeconds: limits.map((limit) => limit / 1000),
    fullEverySeconds: sweep && sweep.fullEvery / 1000,
    sweptUntil: sweep?.sweptUntil ? new Date(sweep.sweptUntil) : null,
    detectionLatencySeconds: named(detection),
    repairLatencySeconds: named(repair),
    unchecked: unchecked.map((span) => ({ ...span, from: new Date(span.from), to: new Date(span.to) })),
    notes: notesOf(report),
    next: stepsAsJson(options, stepsOf(report)),
  };
}

export default async function report(month: string | undefined, options: Options): Promise<void> {
  const period = askedPeriod(month, options);
  const config = await configOf(options);
  const reports: Report[] = [];
  const unregistered = await withDatabase(config, (pool) =>
    readSnapshot(pool, TIMEOUT_MS, async (db) => {
      const { known, unregistered } = await visiblePipelines(db, config);
      // Called only for the error that it throws when the database knows no pipeline.
      if (known.length + unregistered.length === 0) await registeredPipelines(db, config);
      for (const health of known)
        reports.push(await readReport(db, health, period, options.json ? MOST_IN_JSON : MOST_IN_TEXT));
      return unregistered;
    }),
  );
  const estate = sumUp(reports, unregistered.length);
  const { verdict, totals, shown, onlyNamed } = estate;
  const kept = verdict === 'kept';
  if (!kept) process.exitCode = CHECK_FAILED;
  const sections = [
    reports.length + unregistered.length > 1 ? [estateHeadline(estate), ...indented(table(estateFacts(estate)))] : [],
    ...shown.map((each) => describe(options, each)),
    onlyNamed.length > 0
      ? [`Also not kept: ${someNames(onlyNamed)}. For one in full, add --pipeline NAME; for all, --json.`]
      : [],
    ...unregistered.map((pipeline) => describeUnregistered(options, pipeline)),
  ];
  printResult(
    options,
    { kept, verdict, totals, pipelines: reports.map((each) => asJson(options, each)), neverRun: unregistered },
    paragraphs(sections),
  );
}
