import { pipelineNamed } from '../lib/config/patterns.js';
import type { Config } from '../lib/config/pipeline.js';
import { readerFlagOf } from '../lib/config/sinks.js';
import { readBrakes, setPaused } from '../lib/db/brakes.js';
import { withDatabase } from '../lib/db/database.js';
import { ACTION_STATES, actOnGaps, type GapAction, retireFeeds } from '../lib/db/operator-actions.js';
import { registeredPipelines } from '../lib/pipelines/visible.js';
import { UsageError } from '../lib/support/errors.js';
import { count, type Step, stepOf } from '../lib/support/text.js';
import { READER_PREFIX } from '../lib/transports/reader.js';
import {
  type CommonOptions,
  configOf,
  type OperatorOptions,
  operatorOf,
  stepLines,
  targetPipeline,
} from './cli/context.js';
import { type GapFilterOptions, gapFilterOf } from './cli/filters.js';
import { printResult } from './cli/output.js';

type Options = CommonOptions & OperatorOptions & GapFilterOptions;

function outcome(action: GapAction, name: string, gaps: number, paused: boolean): [string, Step] {
  const some = count(gaps, 'gap');
  if (action === 'dismiss') {
    const listGaps = stepOf(name, 'see them; "gaps retry --state dismissed" takes them back', 'gaps --state dismissed');
    return [`dismissed ${some}, which will not be sent.`, listGaps];
  }
  if (paused) return [`reopened ${some}, but the pipeline is paused.`, stepOf(name, 'let the next run send', 'resume')];
  return [`reopened ${some}, which the next run sends.`, stepOf(name, 'to send now', 'reconcile')];
}

/**
 * Also accepts a pipeline that is no longer configured, since its gaps must be dismissed before it can be forgotten.
 */
async function configEvenIfRetired({ pipeline, ...options }: Options): Promise<Config> {
  const config = await configOf(options);
  if (pipeline === undefined) return config;
  const chosen = pipelineNamed(config.pipelines, pipeline);
  return { ...config, pipelines: chosen ? [chosen] : [] };
}

async function act(action: GapAction, options: Options): Promise<void> {
  const { allowed, usual } = ACTION_STATES[action];
  const filter = gapFilterOf(options, allowed);
  const operator = operatorOf(options);
  if (action === 'dismiss' && Object.values(filter).every((part) => part === undefined)) {
    throw new UsageError(
      `say which gaps to dismiss, with a filter: --state ${usual.join(',')} is all that are unfinished`,
    );
  }
  const config = await (action === 'dismiss' ? configEvenIfRetired(options) : configOf(options));
  await withDatabase(config, async (db) => {
    const { id, name } = await targetPipeline(db, config, options.pipeline);
    const gaps = await actOnGaps(db, id, action, filter, operator);
    const { pause, flood } = await readBrakes(db, id);
    const [text, step]: [string, Step] =
      gaps > 0
        ? outcome(action, name, gaps, (pause ?? flood) !== null)
        : [
            `nothing changed: no ${(filter.states ?? usual).join(' or ')} gap matches.`,
            stepOf(name, 'see all', 'gaps'),
          ];
    printResult(options, { pipeline: name, action, gaps }, [`${name}: ${text}`, ...stepLines(options, [step])]);
  });
}

export const retry = act.bind(null, 'retry');
export const dismiss = act.bind(null, 'dismiss');

async function switchTo(paused: boolean, options: CommonOptions & OperatorOptions): Promise<void> {
  const config = await configOf(options);
  await withDatabase(config, async (db) => {
    const { id, name } = await targetPipeline(db, config, options.pipeline);
    const changed = await setPaused(db, id, paused, operatorOf(options));
    const outcome = paused
      ? `${changed ? 'is' : 'was already'} paused: gaps are still found, and none is sent until "bucket-reconciler resume"`
      : `${changed ? 'is resumed' : 'was not paused'}: the next run sends its open gaps`;
    printResult(options, { pipeline: name, paused, changed }, [`${name} ${outcome}`]);
  });
}

export const pause = switchTo.bind(null, true);
export const resume = switchTo.bind(null, false);

export async function retireFeed(options: CommonOptions & OperatorOptions): Promise<void> {
  const config = await configOf(options);
  const retired = await withDatabase(config, async (db) => {
    const names = (await registeredPipelines(db, config, options.pipeline)).map(({ pipeline }) => pipeline);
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
