import type { Backfill } from '../db/backfills.js';
import { watchAmong } from '../db/processes.js';
import type { PipelineHealth } from '../db/reports/health.js';
import { formatDuration } from '../support/duration.js';
import { count, type Step, stepOf } from '../support/text.js';
import { FEED_WORDINGS } from './feed-problems.js';
import { SETUP_WORDINGS, stepsForHold } from './setup-problems.js';

// The view `pipelines` decides what is a problem. This file only puts each one into words.

export interface Diagnosis {
  /** As the view names it. */
  problem: string;
  cause: string;
  next: Step[];
}

export type Wording = Omit<Diagnosis, 'problem'>;

/** Formats the arguments of a command as a line that runs with the reader's configuration. */
export type FormatCommand = (args: readonly string[]) => string;

/** A message such as a brake's is written, and stored, where the reader's `--config` is not known. */
export function completeCommands(text: string, formatCommand: FormatCommand): string {
  return text.replace(
    /"bucket-reconciler ([\w .,-]+)"/g,
    (_quoted, args: string) => `"${formatCommand(args.split(' '))}"`,
  );
}

function lastRunStory({ lastRun, feeds: [feed], maxInterval }: PipelineHealth): string {
  if (!lastRun) return 'No run has started: is the CronJob there, and not suspended?';
  const run = `The last run, ${lastRun.id}, started ${formatDuration(lastRun.age)} ago`;
  if (lastRun.error) return `${run} and failed: ${lastRun.error}.`;
  if (feed?.reader && feed.lagMs && feed.lagMs > maxInterval / 2)
    return `${run}, and runs wait for the reader of ${feed.source}, which is ${formatDuration(feed.lagMs)} behind.`;
  if (lastRun.state === 'succeeded') return `${run} and succeeded: is the CronJob suspended, or its schedule too slow?`;
  return `${run} and has not ended: it needs more turns, or its process died.`;
}

function getRunning(pipeline: string): Step[] {
  return [
    stepOf(pipeline, 'test the connections and settings', 'doctor'),
    stepOf(pipeline, 'make a run now', 'reconcile'),
  ];
}

/** For a configured pipeline that the database does not know. */
export function diagnoseUnregistered(pipeline: string): Diagnosis {
  const story = pipeline.includes('*')
    ? 'No bucket that fits this pattern is being checked. Check the pattern,'
    : 'It has never run: this database does not know it. Check';
  return {
    problem: 'never_run',
    cause: `${story} DATABASE_URL, and that the CronJob is there.`,
    next: getRunning(pipeline),
  };
}

function unfinished(health: PipelineHealth): Wording {
  const { pipeline, openGaps, sentGaps, brakes, lastRun } = health;
  const overdue = `${health.feed === 'none' ? 'An announcement' : 'A gap'} has waited ${formatDuration(health.oldestUnfinishedAge ?? 0)}; the limit is ${formatDuration(health.maxInterval)}.`;
  const look = stepOf(pipeline, 'see the gaps that wait', 'gaps --state open,sent,exhausted');
  if (openGaps + sentGaps === 0) return { cause: `${overdue} Only exhausted gaps are left.`, next: [] };
  if (brakes.pause !== null) {
    const resume = stepOf(pipeline, 'let the next run send them', 'resume');
    return { cause: `${overdue} The pipeline is paused, so nothing is sent.`, next: [look, resume] };
  }
  if (health.held) return { cause: `${overdue} Sending is held.`, next: [] };
  const withheld = Object.values(health.withheld).reduce((total, gaps) => total + gaps, 0);
  if (withheld === openGaps + sentGaps) return { cause: `${overdue} It waits for a setting.`, next: [] };
  if (health.mode === 'observe')
    return { cause: `${overdue} The mode is observe, so nothing is sent: set it to repair.`, next: [look] };
  if (openGaps === 0) {
    const waiting = `The consumer has not recorded ${count(sentGaps, 're-emit')} that the sink accepted: check the consumer.`;
    return { cause: `${overdue} ${waiting}`, next: [look] };
  }
  const why = lastRun?.error ? ` The last run failed: ${lastRun.error}.` : '';
  return { cause: `${overdue} Not sent: ${count(openGaps, 'gap')}.${why}`, next: [look, ...getRunning(pipeline)] };
}

const UNSWEPT = 'a write under an old date of the prefix is not found';

const WORDINGS: Record<string, (health: PipelineHealth) => Wording> = {
  ...SETUP_WORDINGS,
  ...FEED_WORDINGS,
  never_run: (health) => ({
    cause: `No run has ever checked a window to its end. ${lastRunStory(health)}`,
    next: getRunning(health.pipeline),
  }),
  held: (health) => {
    const { advice, next } = stepsForHold(health);
    return {
      cause: `Sending is held, with ${count(health.openGaps, 'open gap')}, because ${health.pauseReason}.${advice}`,
      next,
    };
  },
  watermark_late: (health) => ({
    cause:
      `The writes of the last ${formatDuration(health.watermarkAge ?? 0)} are not checked; ` +
      `the limit is ${formatDuration(health.maxInterval)}. ${lastRunStory(health)}`,
    next: getRunning(health.pipeline),
  }),
  gaps_exhausted: ({ pipeline, exhaustedGaps }) => ({
    cause: `${count(exhaustedGaps, 'gap')} used up every attempt, and will not be sent again until you say so.`,
    next: [
      stepOf(pipeline, 'see why', 'gaps --state exhausted'),
      stepOf(pipeline, 'once the cause is mended', 'gaps retry'),
    ],
  }),
  gaps_unfinished: unfinished,
  full_run_overdue: ({ pipeline, fullRunAge, fullEvery }) => ({
    cause:
      `${fullRunAge === null ? 'No full run has ever ended' : `The last full run began ${formatDuration(fullRunAge)} ago`}, ` +
      `and one is due every ${formatDuration(fullEvery)}. Until the next, ${UNSWEPT}.`,
    next: [stepOf(pipeline, 'make a full run now', 'reconcile --full')],
  }),
  full_run_failing: ({ pipeline, fullRunError }) => ({
    cause: `The full run cannot list some keys: ${fullRunError}. Until it ends, ${UNSWEPT}.`,
    next: getRunning(pipeline),
  }),
  removals_unchecked: ({ pipeline, removalError }) => ({
    cause: `A key is no longer listed, and HEAD will not say whether it was removed: ${removalError}.`,
    next: getRunning(pipeline),
  }),
  correction_failing: (health) => ({
    cause: `The consumer's last event of a stored object is false, and the event that corrects it cannot be sent. ${lastRunStory(health)}`,
    next: [stepOf(health.pipeline, 'see the keys, and why', 'gaps --state open')],
  }),
  buckets_unlisted: ({ pipeline, bucketsError }) => ({
    cause: `A new bucket of its pattern would not be noticed: ${bucketsError}.`,
    next: getRunning(pipeline),
  }),
};

/** The cause of each of a pipeline's problems, and what to run next. Empty when it is healthy. */
export function diagnose(health: PipelineHealth): Diagnosis[] {
  return health.problems.map((problem) => ({
    problem,
    ...(WORDINGS[problem]?.(health) ?? { cause: `${problem}.`, next: getRunning(health.pipeline) }),
  }));
}

/** How to deal with a backfill that has stopped before its end. */
export function backfillSteps(pipeline: string, id: number): Step[] {
  return [
    stepOf(pipeline, 'go on with it', `backfill --resume ${id}`),
    stepOf(pipeline, 'or give it up', `backfill --cancel ${id}`),
  ];
}

/** A line of a pipeline's facts. Undefined where `watch` is not in use. */
export function describeWatch({ processes }: PipelineHealth): string | undefined {
  const watch = watchAmong(processes);
  if (!watch) return undefined;
  if (!watch.alive) return 'not running';
  return watch.problem ? 'not hearing the store' : 'hearing the store';
}

/** No problem of health, since the scheduled job keeps the promise by itself. */
function remarkOnWatch({ pipeline, processes }: PipelineHealth): Wording | undefined {
  const watch = watchAmong(processes);
  if (!watch || (watch.alive && !watch.problem)) return undefined;
  const trouble = watch.alive ? `does not hear the store: ${watch.problem}` : 'has died, or cannot reach Postgres';
  return {
    cause: `Losses wait for the next run, because "watch" ${trouble}.`,
    next: [stepOf(pipeline, 'test the connections and settings', 'doctor')],
  };
}

/** What is no problem of health, but an operator should know. */
export function remarksOn(health: PipelineHealth, backfills: readonly Backfill[]): Wording[] {
  const { pipeline, brakes, held, lastRun } = health;
  if (health.bucketDeletedAt !== null && health.problems.length === 0) {
    const forget = stepOf(pipeline, 'once its history is of no use', 'prune --forget --reason', 'bucket deleted');
    return [{ cause: 'Its bucket was deleted, so it is no longer checked.', next: [forget] }];
  }
  const error = lastRun?.error;
  const isTold = (text: string) =>
    (held && text.includes('held because ')) || diagnose(health).some(({ cause }) => cause.includes(text));
  return [
    brakes.pause !== null && {
      cause: `Paused ${brakes.pause}. Gaps are found, and none is sent.`,
      next: [stepOf(pipeline, 'send again', 'resume')],
    },
    health.mode === 'observe' && { cause: 'The mode is observe. Gaps are found, and none is sent.', next: [] },
    error && !isTold(error) && { cause: lastRunStory(health), next: getRunning(pipeline) },
    remarkOnWatch(health),
    health.unsent && !health.problems.includes('events_unsent') && FEED_WORDINGS.events_unsent(health),
    ...backfills
      .filter((backfill) => backfill.pipeline === pipeline)
      .map(({ id, alive, sent }) => ({
        cause: `Backfill ${id} ${alive ? 'is running' : 'has stopped before its end'}, with ${count(sent, 'event')} sent.`,
        next: alive ? [] : backfillSteps(pipeline, id),
      })),
  ].filter((remark) => typeof remark === 'object' && remark !== null);
}
