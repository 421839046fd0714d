import { pipelineNamed } from '../lib/config/patterns.js';
import type { Config } from '../lib/config/pipeline.js';
import { positiveDuration } from '../lib/config/values.js';
import { groupByCause, isFleet, nameGroup } from '../lib/status/fleet.js';
import { completeCommands, type FormatCommand } from '../lib/status/problems.js';
import { formatDuration } from '../lib/support/duration.js';
import { describeError, Failure, UsageError } from '../lib/support/errors.js';
import { count, formatTime, grouped, someNames } from '../lib/support/text.js';
import { pause } from '../lib/support/timing.js';
import { reconcileAll } from '../lib/tasks/reconcile/reconcile.js';
import type { RunSummary } from '../lib/tasks/reconcile/summary.js';
import { type CommonOptions, configOf, nextCommand, stopSignal } from './cli/context.js';
import { groupHeading, paragraphs, printError, printNote, printResult } from './cli/output.js';
import { withMeter } from './cli/progress.js';

type Counter = 'listed' | 'checked' | 'gaps' | 'sent' | 'late' | 'superseded' | 'dismissed';

const sum = (summaries: RunSummary[], counter: Counter) => summaries.reduce((total, each) => total + each[counter], 0);

function windowLine({ window }: RunSummary): string {
  if (!window) return 'none';
  if (window.from === null) return `everything before ${formatTime(window.to)} UTC`;
  if (window.from >= window.to)
    return `empty: coverage began at ${formatTime(window.from)} UTC, less than one grace ago`;
  return `${formatTime(window.from)} to ${formatTime(window.to)} UTC`;
}

function latencyLine({ worstLatencySeconds: worst, maxIntervalSeconds: limit }: RunSummary): string {
  const shown = formatDuration(limit * 1000);
  if (worst === null) return `none measured; the limit is ${shown}`;
  return `worst ${formatDuration(worst * 1000)}, ${worst > limit ? 'OVER' : 'within'} the limit of ${shown}`;
}

function sampleLines({ sampleKeys, gaps }: RunSummary): string[] {
  const more = sampleKeys.length > 0 ? gaps - sampleKeys.length : 0;
  return [...sampleKeys.map((key) => `would send ${key}`), ...(more > 0 ? [`and ${count(more, 'more gap')}`] : [])];
}

function notes(summary: RunSummary, formatCommand: FormatCommand): string[] {
  const { pipeline, beforeCoverage, unfinished, withheld } = summary;
  const quoted = (...args: string[]) => `"${formatCommand([...args, '--pipeline', pipeline])}"`;
  return [
    summary.full &&
      beforeCoverage > 0 && [
        `Left alone, as older than this pipeline's coverage: ${count(beforeCoverage, 'object')}.`,
        `To send those, run ${quoted('backfill')}; to take them as delivered, ${quoted('baseline')}.`,
      ],
    summary.sweeping && 'A full run is under way beside the windowed ones; the next turn goes on with it.',
    withheld &&
      `${count(unfinished?.open ?? 0, 'open gap')} not sent, because ${completeCommands(withheld, formatCommand)}.`,
    unfinished?.sent && `Waiting for the consumer's record: ${count(unfinished.sent, 're-emit')}.`,
    unfinished?.exhausted &&
      `Exhausted: ${count(unfinished.exhausted, 'gap')}. See ${quoted('gaps', '--state', 'exhausted')}.`,
  ]
    .flat()
    .filter((note) => typeof note === 'string');
}

function sentLine(summaries: RunSummary[]): string {
  const closed = (['late', 'superseded', 'dismissed'] as const).filter((state) => sum(summaries, state) > 0);
  const notSent = closed.map((state) => `${grouped(sum(summaries, state))} ${state}`).join(', ');
  return `${grouped(sum(summaries, 'sent'))}${notSent && ` (not sent: ${notSent})`}`;
}

function inFull(summary: RunSummary, formatCommand: FormatCommand): string[] {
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
    ...[...sampleLines(summary), ...notes(summary, formatCommand)].map((note) => `  ${note}`),
  ];
}

/** How much of its limit a pipeline's worst latency took. */
const strain = ({ worstLatencySeconds, maxIntervalSeconds }: RunSummary) =>
  (worstLatencySeconds ?? -Infinity) / maxIntervalSeconds;

function atAGlance(
  summaries: (RunSummary & { bucket?: string | undefined })[],
  formatCommand: FormatCommand,
): string[] {
  const all = summaries.length;
  const complete = summaries.filter(({ ok }) => ok).length;
  const losing = summaries.filter(({ gaps }) => gaps > 0).sort((a, b) => b.gaps - a.gaps);
  const slowest = summaries.reduce((worst, each) => (strain(each) > strain(worst) ? each : worst));
  const concerns = summaries.flatMap((each) =>
    [...(strain(each) > 1 ? [`Latency: ${latencyLine(each)}.`] : []), ...notes(each, formatCommand)].map((text) => ({
      ...each,
      text,
    })),
  );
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

/** Takes a turn and tells of it. Gives the exit code of each pipeline. */
async function turn(options: Options, config: Config, signal: AbortSignal): Promise<number[]> {
  const summaries = await withMeter((meter) => reconcileAll(config, { ...options, signal }, meter));
  const formatCommand: FormatCommand = (args) => nextCommand(options, args);
  const placed = summaries.map((each) => ({ ...each, bucket: pipelineNamed(config.pipelines, each.pipeline)?.bucket }));
  const lines = isFleet(placed)
    ? atAGlance(placed, formatCommand)
    : placed.flatMap((summary) => inFull(summary, formatCommand));
  printResult(options, { pipelines: summaries }, lines);
  if (summaries.length === 0) printNote('No bucket fits the pattern yet, so nothing was checked.');

  const failures = placed.flatMap((each) =>
    each.error ? { ...each, text: completeCommands(each.error, formatCommand) } : [],
  );
  for (const { pipelines, concerns } of isFleet(placed)
    ? groupByCause(failures)
    : failures.flatMap((each) => groupByCause([each])))
    for (const { pipeline, text } of concerns) {
      const shared = pipelines.length > 1 ? `${nameGroup(pipelines, placed.length)}; for example ` : '';
      printError(shared + (text.includes(`pipeline ${pipeline} `) ? text : `${pipeline}: ${text}`));
    }
  return summaries.map(({ exitCode }) => exitCode);
}

/** As the CronJob has it. With no limit, one pipeline's long turn would keep the others from their next. */
const LEAST_TIME_LIMIT_MS = 5 * 60_000;
const WRONG_USAGE = new UsageError().exitCode;

/** A failed turn is followed by the next. Only settings that no turn could work with end it. */
async function takeTurns(options: Options, config: Config, signal: AbortSignal): Promise<void> {
  const everyMs = positiveDuration.safeParse(options.every).data;
  if (!everyMs) throw new UsageError('--every takes a duration above zero with a unit, such as 5m');
  const tight = config.pipelines.find(({ grace, maxInterval }) => everyMs + grace >= maxInterval);
  if (tight) {
    throw new UsageError(
      `--every ${options.every} plus grace leaves no time within the maxInterval of ${tight.name}, ` +
        `${formatDuration(tight.maxInterval)}: shorten it, or raise maxInterval`,
    );
  }
  const limited = { ...config, timeLimit: config.timeLimit ?? Math.max(everyMs, LEAST_TIME_LIMIT_MS) };
  for (let isFirst = true; !signal.aborted; isFirst = false) {
    const beganAt = performance.now();
    const codes = await turn(options, limited, signal).catch((error) => {
      if (!(error instanceof Failure)) throw error;
      printError(describeError(error));
      return [error.exitCode];
    });
    if (isFirst && codes.length > 0 && codes.every((code) => code === WRONG_USAGE)) {
      process.exitCode = WRONG_USAGE;
      return;
    }
    await pause(Math.max(0, beganAt + everyMs - performance.now()), signal);
  }
}

export default async function reconcile(options: Options): Promise<void> {
  const signal = stopSignal();
  const config = await configOf(options, { grace: options.grace, timeLimit: options.timeLimit });
  if (options.every !== undefined) return takeTurns(options, config, signal);
  process.exitCode = Math.max(0, ...(await turn(options, config, signal)));
}
