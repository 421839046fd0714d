import type { Config } from '../lib/config/pipeline.js';
import { positiveDuration } from '../lib/config/values.js';
import { groupByCause, isFleet, nameGroup } from '../lib/status/fleet.js';
import { controllerUnder } from '../lib/support/concurrency.js';
import { formatDuration } from '../lib/support/duration.js';
import { describeError, Failure, UsageError } from '../lib/support/errors.js';
import { causeIdOf } from '../lib/support/problem.js';
import { describeProblem } from '../lib/support/problem-text.js';
import { count, type FormatCommand, formatTime, grouped, someNames } from '../lib/support/text.js';
import { reconcileAll } from '../lib/tasks/reconcile/reconcile.js';
import { repeatTurns, type Turn } from '../lib/tasks/reconcile/repeat.js';
import { type Outcome, summaryOf } from '../lib/tasks/reconcile/summary.js';
import { type CommonOptions, commandFormat, configWithSink, stopSignal } from './cli/context.js';
import { groupHeading, paragraphs, printError, printNote, printResult } from './cli/output.js';
import { withMeter } from './cli/progress.js';

type Counter = 'listed' | 'checked' | 'gaps' | 'sent' | 'late' | 'superseded' | 'dismissed';

const sum = (summaries: Outcome[], counter: Counter) => summaries.reduce((total, each) => total + each[counter], 0);

function windowLine({ window }: Outcome): string {
  if (!window) return 'none';
  if (window.from === null) return `everything before ${formatTime(window.to)} UTC`;
  if (window.from >= window.to)
    return `empty: coverage began at ${formatTime(window.from)} UTC, less than one grace ago`;
  return `${formatTime(window.from)} to ${formatTime(window.to)} UTC`;
}

function latencyLine({ worstLatencySeconds: worst, maxIntervalSeconds: limit }: Outcome): string {
  const shown = formatDuration(limit * 1000);
  if (worst === null) return `none measured; the limit is ${shown}`;
  return `worst ${formatDuration(worst * 1000)}, ${worst > limit ? 'OVER' : 'within'} the limit of ${shown}`;
}

function sampleLines({ sampleKeys, gaps }: Outcome): string[] {
  const more = sampleKeys.length > 0 ? gaps - sampleKeys.length : 0;
  return [...sampleKeys.map((key) => `would send ${key}`), ...(more > 0 ? [`and ${count(more, 'more gap')}`] : [])];
}

/** `causeId` is equal for the same note on different pipelines. */
function notes(summary: Outcome, formatCommand: FormatCommand): { causeId: string; text: string }[] {
  const { pipeline, beforeCoverage, unfinished, withholding } = summary;
  const quoted = (...args: string[]) => `"${formatCommand([...args, '--pipeline', pipeline])}"`;
  const found: { causeId: string; text: string }[] = [];
  const note = (causeId: string, text: string) => found.push({ causeId, text });
  if (summary.full && beforeCoverage > 0) {
    note('older', `Left alone, as older than this pipeline's coverage: ${count(beforeCoverage, 'object')}.`);
    note('older, next', `To send those, run ${quoted('backfill')}; to take them as delivered, ${quoted('baseline')}.`);
  }
  if (summary.sweeping)
    note('sweeping', 'A full run is under way beside the windowed ones; the next turn goes on with it.');
  if (withholding) {
    const why = describeProblem(withholding, formatCommand);
    note(causeIdOf(withholding), `${count(unfinished?.open ?? 0, 'open gap')} not sent, because ${why}.`);
  }
  if (unfinished?.sent) note('unconfirmed', `Waiting for the consumer's record: ${count(unfinished.sent, 're-emit')}.`);
  if (unfinished?.exhausted)
    note(
      'exhausted',
      `Exhausted: ${count(unfinished.exhausted, 'gap')}. See ${quoted('gaps', '--state', 'exhausted')}.`,
    );
  return found;
}

function sentLine(summaries: Outcome[]): string {
  const closed = (['late', 'superseded', 'dismissed'] as const).filter((state) => sum(summaries, state) > 0);
  const notSent = closed.map((state) => `${grouped(sum(summaries, state))} ${state}`).join(', ');
  return `${grouped(sum(summaries, 'sent'))}${notSent && ` (not sent: ${notSent})`}`;
}

function inFull(summary: Outcome, formatCommand: FormatCommand): string[] {
  if (!summary.window) return [];
  const title = `${summary.full ? 'full ' : ''}${summary.dryRun ? 'dry run' : `run ${summary.runId}`}`;
  return [
    `${summary.pipeline}: ${title}${summary.ok ? '' : ', INCOMPLETE'}`,
    `  window   ${windowLine(summary)}`,
    `  listed   ${grouped(summary.listed)}`,
    `  checked  ${grouped(summary.checked)}`,
    `  gaps     ${grouped(summary.gaps)}`,
    `  sent     ${sentLine([summary])}`,
    `  latency  ${latencyLine(summary)}`,
    ...[...sampleLines(summary), ...notes(summary, formatCommand).map(({ text }) => text)].map((note) => `  ${note}`),
  ];
}

/** A pipeline's worst latency as a fraction of its limit. */
const shareOfLimit = ({ worstLatencySeconds, maxIntervalSeconds }: Outcome) =>
  (worstLatencySeconds ?? -Infinity) / maxIntervalSeconds;

function atAGlance(summaries: Outcome[], formatCommand: FormatCommand): string[] {
  const all = summaries.length;
  const complete = summaries.filter(({ ok }) => ok).length;
  const losing = summaries.filter(({ gaps }) => gaps > 0).sort((a, b) => b.gaps - a.gaps);
  const slowest = summaries.reduce((worst, each) => (shareOfLimit(each) > shareOfLimit(worst) ? each : worst));
  const concerns = summaries.flatMap((each) => {
    const breach = shareOfLimit(each) > 1 ? [{ causeId: 'latency', text: `Latency: ${latencyLine(each)}.` }] : [];
    return [...breach, ...notes(each, formatCommand)].map((note) => ({ ...note, pipeline: each.pipeline }));
  });
  return paragraphs([
    [
      `${all} pipelines${slowest.dryRun ? ', dry run' : ''}: ${complete === all ? 'all complete' : `${complete} complete, ${all - complete} INCOMPLETE`}`,
      `  listed   ${grouped(sum(summaries, 'listed'))}`,
      `  checked  ${grouped(sum(summaries, 'checked'))}`,
      `  gaps     ${grouped(sum(summaries, 'gaps'))}${losing.length > 0 ? `, in ${someNames(losing.map(({ pipeline }) => pipeline))}` : ''}`,
      `  sent     ${sentLine(summaries)}`,
      `  latency  ${slowest.worstLatencySeconds === null ? 'none measured' : `${latencyLine(slowest)}, in ${slowest.pipeline}`}`,
    ],
    ...groupByCause(concerns).map((group) => [
      ...groupHeading(group.pipelines, all),
      ...group.concerns.map(({ text }) => `  ${text}`),
    ]),
  ]);
}

type Options = CommonOptions & { full?: boolean; grace?: string; timeLimit?: string; dryRun?: boolean; every?: string };

function printFailures(outcomes: Outcome[], formatCommand: FormatCommand): void {
  const failures = outcomes.flatMap(({ pipeline, problem }) =>
    problem ? { pipeline, problem, causeId: causeIdOf(problem) } : [],
  );
  const groups = isFleet(outcomes) ? groupByCause(failures) : failures.flatMap((each) => groupByCause([each]));
  for (const { pipelines, concerns } of groups) {
    const shared = pipelines.length > 1 ? `${nameGroup(pipelines, outcomes.length)}; for example ` : '';
    for (const { pipeline, problem } of concerns)
      printError(`${shared}${pipeline}: ${describeProblem(problem, formatCommand)}`);
  }
}

/** Takes a turn and prints its result. Gives the exit code of each pipeline. */
async function takeAndPrint(options: Options, turn: Turn): Promise<number[]> {
  const outcomes = await withMeter(turn);
  if (!outcomes) return [];
  const formatCommand = commandFormat(options);
  const lines = isFleet(outcomes)
    ? atAGlance(outcomes, formatCommand)
    : outcomes.flatMap((outcome) => inFull(outcome, formatCommand));
  printResult(options, { pipelines: outcomes.map(summaryOf) }, lines);
  if (outcomes.length === 0) printNote('No bucket fits the pattern yet, so nothing was checked.');
  printFailures(outcomes, formatCommand);
  return outcomes.map(({ exitCode }) => exitCode);
}

const WRONG_USAGE = new UsageError().exitCode;

/**
 * Runs turns until stopped, even after a failed turn. It exits early only if every pipeline fails the first turn with a
 * usage error.
 */
async function keepReconciling(options: Options, config: Config, signal: AbortSignal): Promise<void> {
  const everyMs = positiveDuration.safeParse(options.every).data;
  if (!everyMs) throw new UsageError('--every takes a duration above zero with a unit, such as 5m');
  const tight = config.pipelines.find(({ grace, maxInterval }) => everyMs + grace >= maxInterval);
  if (tight) {
    throw new UsageError(
      `--every ${options.every} plus grace leaves no time within the maxInterval of ${tight.name}, ` +
        `${formatDuration(tight.maxInterval)}: shorten it, or raise maxInterval`,
    );
  }
  const stop = controllerUnder(signal);
  let turns = 0;
  await repeatTurns(config, { ...options, everyMs, signal: stop.signal }, async (turn) => {
    const isFirst = turns++ === 0;
    const codes = await takeAndPrint(options, turn).catch((error) => {
      if (!(error instanceof Failure)) throw error;
      printError(describeError(error));
      return [error.exitCode];
    });
    if (isFirst && codes.length > 0 && codes.every((code) => code === WRONG_USAGE)) {
      process.exitCode = WRONG_USAGE;
      stop.abort();
    }
  });
}

export default async function reconcile(options: Options): Promise<void> {
  const signal = stopSignal();
  const config = await configWithSink(options, { grace: options.grace, timeLimit: options.timeLimit });
  if (options.every !== undefined) return keepReconciling(options, config, signal);
  const codes = await takeAndPrint(options, (meter) => reconcileAll(config, { ...options, signal }, meter));
  process.exitCode = Math.max(0, ...codes);
}
