import { pipelineNamed } from '../lib/config/patterns.js';
import type { Config } from '../lib/config/pipeline.js';
import { readerFlagOf } from '../lib/config/sinks.js';
import { type Brakes, readBrakes, setPaused } from '../lib/db/brakes.js';
import { type Database, withDatabase } from '../lib/db/database.js';
import { ACTION_STATES, actOnGaps, type GapAction, retireFeeds } from '../lib/db/operator-actions.js';
import { countGaps } from '../lib/db/reports/gap-search.js';
import { registeredPipelines } from '../lib/pipelines/visible.js';
import { isFleet, nameGroup } from '../lib/status/fleet.js';
import { UsageError } from '../lib/support/errors.js';
import { count, type Step, stepOf } from '../lib/support/text.js';
import { READER_PREFIX } from '../lib/transports/reader.js';
import {
  type CommonOptions,
  configOf,
  type OperatorOptions,
  operatorOf,
  resultOf,
  stepLines,
  targetPipelines,
} from './cli/context.js';
import { type GapFilterOptions, gapFilterOf, withTypedPrefix } from './cli/filters.js';
import { printResult } from './cli/output.js';

type Options = CommonOptions & OperatorOptions & GapFilterOptions & { dryRun?: boolean };
type Target = { id: number; name: string };

function outcome(action: GapAction, name: string, gaps: number, brakes: Brakes): [string, Step] {
  const some = count(gaps, 'gap');
  if (action === 'dismiss') {
    const listGaps = stepOf(name, 'see them; "gaps retry --state dismissed" takes them back', 'gaps --state dismissed');
    return [`dismissed ${some}, which will not be sent.`, listGaps];
  }
  if (brakes.observes)
    return [`reopened ${some}, but the scheduled job only observes.`, stepOf(name, 'see them', 'gaps --state open')];
  if ((brakes.pause ?? brakes.flood) !== null)
    return [`reopened ${some}, but the pipeline is paused.`, stepOf(name, 'let the next run send', 'resume')];
  return [`reopened ${some}, which the next run sends.`, stepOf(name, 'to send now', 'reconcile')];
}

/** Also accepts a pipeline that is no longer configured, since its gaps must be dismissed before it can be forgotten. */
async function configEvenIfRetired(options: Options): Promise<Config> {
  const whole = await configOf({ ...options, pipeline: undefined });
  const isRetired = (name: string) => !name.includes('*') && !pipelineNamed(whole.pipelines, name);
  return options.pipeline?.some(isRetired) ? { ...whole, pipelines: [], chosen: options.pipeline } : configOf(options);
}

/** The line about one pipeline's gaps, and what to run next. */
async function describe(
  db: Database,
  action: GapAction,
  { id, name }: Target,
  gaps: number,
  options: Options,
): Promise<[string, Step]> {
  const { usual } = ACTION_STATES[action];
  const states = (options.state ?? usual).map((state) => state.toLowerCase());
  if (gaps === 0) return [`nothing changed: no ${states.join(' or ')} gap matches.`, stepOf(name, 'see all', 'gaps')];
  if (options.dryRun) {
    const filter = (['prefix', 'from', 'to', 'withheld', 'id'] as const).flatMap((flag) =>
      options[flag] === undefined ? [] : [`--${flag}`, String(options[flag])],
    );
    const zone = options.tz === 'UTC' ? [] : ['--tz', options.tz];
    const step = stepOf(
      name,
      'see them',
      `gaps --state ${states}${options.breached ? ' --breached' : ''}`,
      ...filter,
      ...zone,
    );
    return [`would ${action} ${count(gaps, 'gap')}. Nothing was changed.`, step];
  }
  return outcome(action, name, gaps, await readBrakes(db, id));
}

async function act(action: GapAction, options: Options): Promise<void> {
  const { allowed, usual } = ACTION_STATES[action];
  const typed = gapFilterOf(options, allowed);
  const operator = operatorOf(options);
  const { dryRun = false } = options;
  if (action === 'dismiss' && !dryRun && options.reason === undefined)
    throw new UsageError('say why the gaps are dismissed, with --reason');
  const config = await (action === 'dismiss' ? configEvenIfRetired(options) : configOf(options));
  await withDatabase(config, async (db) => {
    const targets = await targetPipelines(db, config);
    const filter = await withTypedPrefix(db, typed, await registeredPipelines(db, config));
    // Only now, since a prefix such as "/" turns out to be no filter.
    if (action === 'dismiss' && Object.values({ ...typed, prefix: filter.prefix }).every((part) => part === undefined))
      throw new UsageError(
        `say which gaps to dismiss, with a filter: --state ${usual.join(',')} is all that are unfinished`,
      );
    const results = [];
    const lines = [];
    for (const target of targets.filter(({ name }) => filter.pipelines.includes(name))) {
      const { id, name } = target;
      const own = { ...filter, pipelines: [name], states: filter.states ?? usual };
      const gaps = await (dryRun ? countGaps(db, own) : actOnGaps(db, id, action, filter, operator));
      results.push({ pipeline: name, action, gaps, ...(dryRun && { dryRun }) });
      if (gaps === 0 && targets.length > 1) continue;
      const [text, step] = await describe(db, action, target, gaps, options);
      lines.push(`${name}: ${text}`, ...(isFleet(targets) ? [] : stepLines(options, [step])));
    }
    const unchanged = results.filter(({ gaps }) => gaps === 0).length;
    if (targets.length > 1 && unchanged > 0) lines.push(`No gap matches in ${count(unchanged, 'pipeline')}.`);
    printResult(options, resultOf(options, results), lines);
  });
}

export const retry = act.bind(null, 'retry');
export const dismiss = act.bind(null, 'dismiss');

async function switchTo(paused: boolean, options: CommonOptions & OperatorOptions): Promise<void> {
  const config = await configOf(options);
  const operator = operatorOf(options);
  const results = await withDatabase(config, async (db) => {
    const each = [];
    for (const { id, name } of await targetPipelines(db, config))
      each.push({ pipeline: name, paused, changed: await setPaused(db, id, paused, operator) });
    return each;
  });
  const [done, undone] = paused ? ['paused', 'already paused'] : ['resumed', 'not paused'];
  const effect = paused ? 'gaps are still found, and none is sent' : 'the next run sends the open gaps';
  const lines = [true, false].flatMap((wasChanged) => {
    const names = results.filter(({ changed }) => changed === wasChanged).map(({ pipeline }) => pipeline);
    const verb = (wasChanged ? ['is', 'are'] : ['was', 'were'])[Number(names.length > 1)];
    return names.length > 0
      ? `${nameGroup(names, results.length)} ${verb} ${wasChanged ? done : undone}: ${effect}`
      : [];
  });
  const chosen = (config.chosen ?? results.map(({ pipeline }) => pipeline)).flatMap((name) => ['--pipeline', name]);
  const next = paused ? stepLines(options, [{ purpose: 'send again', args: ['resume', ...chosen] }]) : [];
  printResult(options, resultOf(options, results), [...lines, ...next]);
}

export const pause = switchTo.bind(null, true);
export const resume = switchTo.bind(null, false);

export async function retireFeed(options: CommonOptions & OperatorOptions): Promise<void> {
  const config = await configOf(options);
  const retired = await withDatabase(config, async (db) => {
    const names = (await registeredPipelines(db, config)).map(({ pipeline }) => pipeline);
    return retireFeeds(db, names, operatorOf(options));
  });
  const left = new Set(
    retired.flatMap(({ source, reader }) =>
      reader && readerFlagOf(source) === '--broker' ? `${READER_PREFIX}${reader} of ${source}` : [],
    ),
  );
  const pipelines = [...new Set(retired.map(({ pipeline }) => pipeline))];
  printResult(options, { pipelines }, [
    `retired the feed of ${count(pipelines.length, 'pipeline')}`,
    ...[...left].map((reader) => `Delete the consumer, queue or group ${reader}, if the broker still has it.`),
  ]);
}
