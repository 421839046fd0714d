import type { Backfill } from '../db/backfills.js';
import { watchAmong } from '../db/processes.js';
import type { PipelineHealth } from '../db/reports/health.js';
import { formatDuration } from '../support/duration.js';
import { causeIdOf, type Problem } from '../support/problem.js';
import { describeProblem } from '../support/problem-text.js';
import { count, type FormatCommand, type Step, stepOf } from '../support/text.js';
import { FEED_WORDINGS } from './feed-problems.js';
import { SETUP_WORDINGS, stepsForHold } from './setup-problems.js';
import { warningsOn } from './warnings.js';
import type { Wording } from './wording.js';

// The view `pipelines` decides what is a problem. This file only puts each one into words.

export interface Diagnosis extends Wording {
  /** The problem's name in the view `pipelines`. */
  problem: string;
}

/** Describes one problem of a pipeline. */
export type Describer = (health: PipelineHealth, formatCommand: FormatCommand) => Wording;

/** The problems whose wording includes what became of the last run. */
const PROBLEMS_WITH_LAST_RUN = ['never_run', 'watermark_late', 'correction_failing'];

function lastRunOf(health: PipelineHealth, formatCommand: FormatCommand): Omit<Wording, 'next'> {
  const { lastRun, lastFailure, maxInterval } = health;
  if (!lastRun) return { cause: 'No run has started: is the CronJob there, and not suspended?', variant: 'no run' };
  const run = `The last run, ${lastRun.id}, started ${formatDuration(lastRun.age)} ago`;
  if (lastFailure) {
    const { id, problem } = lastFailure;
    const failed = id === lastRun.id ? 'and failed' : `and has not ended. Run ${id} before it failed`;
    return { cause: `${run} ${failed}: ${describeProblem(problem, formatCommand)}.`, variant: causeIdOf(problem) };
  }
  const [feed] = health.feeds;
  if (feed?.reader && feed.lagMs && feed.lagMs > maxInterval / 2) {
    const cause = `${run}, and runs wait for the reader of ${feed.source}, which is ${formatDuration(feed.lagMs)} behind.`;
    return { cause, variant: 'feed behind' };
  }
  if (lastRun.state === 'succeeded') {
    const cause = `${run} and succeeded. Either the next one waits for the store, or the CronJob is suspended or too slow.`;
    return { cause, variant: 'succeeded' };
  }
  const cause = `${run} and has not ended: it waits for the store or the sink, needs more turns, or its process died.`;
  return { cause, variant: 'not ended' };
}

/** Adds what became of the last run to a wording. */
function withLastRun(describe: (health: PipelineHealth) => Wording): Describer {
  return (health, formatCommand) => {
    const { cause, next } = describe(health);
    const lastRun = lastRunOf(health, formatCommand);
    return { cause: `${cause} ${lastRun.cause}`, next, variant: lastRun.variant };
  };
}

const isOfSink = (problem: Problem | undefined): boolean =>
  problem !== undefined && (problem.code === 'sink_failed' || ('because' in problem && isOfSink(problem.because)));

/** `doctor` sends nothing, so only a run can show whether a sink takes messages again. */
function doctorAndRunSteps(pipeline: string, failure?: Problem): Step[] {
  const run = stepOf(pipeline, 'make a run now', 'reconcile');
  return isOfSink(failure) ? [run] : [stepOf(pipeline, 'test the connections and settings', 'doctor'), run];
}

/** For a configured pipeline that the database does not know. */
export function diagnoseUnregistered(pipeline: string): Diagnosis {
  const opening = pipeline.includes('*')
    ? 'No bucket that fits this pattern is being checked. Check the pattern,'
    : 'It has never run: this database does not know it. Check';
  return {
    problem: 'never_run',
    cause: `${opening} DATABASE_URL, and that the CronJob is there.`,
    next: doctorAndRunSteps(pipeline),
    variant: pipeline.includes('*') ? 'no bucket' : 'unregistered',
  };
}

function whyUnfinished({ openGaps, sentGaps, brakes, held, withheld, mode }: PipelineHealth) {
  if (openGaps + sentGaps === 0) return 'exhausted';
  if (brakes.pause !== null) return 'paused';
  if (held) return 'held';
  if (Object.values(withheld).reduce((total, gaps) => total + gaps, 0) === openGaps + sentGaps) return 'withheld';
  if (mode === 'observe') return 'observing';
  return openGaps === 0 ? 'unconfirmed' : 'unsent';
}

function unfinished(health: PipelineHealth, formatCommand: FormatCommand): Wording {
  const { pipeline, openGaps, sentGaps, lastFailure } = health;
  const overdue = `${health.feed === 'none' ? 'An announcement' : 'A gap'} has waited ${formatDuration(health.oldestUnfinishedAge ?? 0)}; the limit is ${formatDuration(health.maxInterval)}.`;
  const listGaps = stepOf(pipeline, 'see the gaps that wait', 'gaps --state open,sent,exhausted');
  const reason = whyUnfinished(health);
  const because = (text: string, ...next: Step[]) => ({ cause: `${overdue} ${text}`, next, variant: reason });
  switch (reason) {
    case 'exhausted':
      return because('Only exhausted gaps are left.');
    case 'paused':
      return because(
        'The pipeline is paused, so nothing is sent.',
        listGaps,
        stepOf(pipeline, 'let the next run send them', 'resume'),
      );
    case 'held':
      return because('Sending is held.');
    case 'withheld':
      return because('It waits for a setting.');
    case 'observing':
      return because("The scheduled job's mode is observe, so it sends nothing: set it to repair.", listGaps);
    case 'unconfirmed':
      return because(
        `The consumer has not recorded ${count(sentGaps, 're-emit')} that the sink accepted: check the consumer.`,
        listGaps,
      );
    case 'unsent': {
      const problem = lastFailure?.problem;
      const why = problem ? ` Run ${lastFailure.id} failed: ${describeProblem(problem, formatCommand)}.` : '';
      const wording = because(
        `Not sent: ${count(openGaps, 'gap')}.${why}`,
        listGaps,
        ...doctorAndRunSteps(pipeline, problem),
      );
      return { ...wording, variant: problem && causeIdOf(problem) };
    }
  }
}

const WITHOUT_FULL_RUN = 'a write whose key does not hold its time is not found';

const WORDINGS: Record<string, Describer> = {
  ...SETUP_WORDINGS,
  ...FEED_WORDINGS,
  never_run: withLastRun(({ pipeline }) => ({
    cause: 'No run has ever checked a window to its end.',
    next: doctorAndRunSteps(pipeline),
  })),
  held: (health) => {
    const { advice, next } = stepsForHold(health);
    const { flood, removals } = health.brakes;
    return {
      cause: `Sending is held, with ${count(health.openGaps, 'open gap')}, because ${health.pauseReason}.${advice}`,
      next,
      variant: [advice, flood && causeIdOf(flood), removals && causeIdOf(removals)],
    };
  },
  watermark_late: withLastRun((health) => ({
    cause:
      `The writes of the last ${formatDuration(health.watermarkAge ?? 0)} are not checked; ` +
      `the limit is ${formatDuration(health.maxInterval)}.`,
    next: doctorAndRunSteps(health.pipeline),
  })),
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
      `and one is due every ${formatDuration(fullEvery)}. Until the next, ${WITHOUT_FULL_RUN}.`,
    next: [stepOf(pipeline, 'make a full run now', 'reconcile --full')],
  }),
  full_run_failing: ({ pipeline, fullRunProblem }) => ({
    cause: `The full run cannot list some keys: ${fullRunProblem && describeProblem(fullRunProblem)}. Until it ends, ${WITHOUT_FULL_RUN}.`,
    variant: fullRunProblem && causeIdOf(fullRunProblem),
    next: doctorAndRunSteps(pipeline),
  }),
  removals_unchecked: ({ pipeline, removalError }) => ({
    cause: `A key is no longer listed, and HEAD will not say whether it was removed: ${removalError}.`,
    next: doctorAndRunSteps(pipeline),
  }),
  correction_failing: withLastRun(({ pipeline }) => ({
    cause: "The consumer's last event of a stored object is false, and the event that corrects it cannot be sent.",
    next: [stepOf(pipeline, 'see the keys, and why', 'gaps --state open')],
  })),
  buckets_unlisted: ({ pipeline, bucketsError }) => ({
    cause: `A new bucket of its pattern would not be noticed: ${bucketsError}.`,
    variant: bucketsError,
    next: doctorAndRunSteps(pipeline),
  }),
};

/** The cause of each of a pipeline's problems, and what to run next. Empty when it is healthy. */
export function diagnose(health: PipelineHealth, formatCommand: FormatCommand): Diagnosis[] {
  return health.problems.map((problem) => ({
    problem,
    ...(WORDINGS[problem]?.(health, formatCommand) ?? {
      cause: `${problem}.`,
      next: doctorAndRunSteps(health.pipeline),
    }),
  }));
}

/** How to deal with a backfill that has stopped before its end. */
export function backfillSteps(pipeline: string, id: number): Step[] {
  return [
    stepOf(pipeline, 'go on with it', `backfill --resume ${id}`),
    stepOf(pipeline, 'or give it up', `backfill --cancel ${id}`),
  ];
}

/** The "watch" line of `status`. Undefined if `watch` is not in use. */
export function describeWatch({ processes }: PipelineHealth): string | undefined {
  const watch = watchAmong(processes);
  if (!watch) return undefined;
  if (!watch.alive) return 'not running';
  return watch.problem ? 'not connected to the store' : 'connected to the store';
}

/** Whether one of the pipeline's problems already says why its last run failed. */
function isExplained(problem: Problem, health: PipelineHealth): boolean {
  const has = (name: string) => health.problems.includes(name);
  if (PROBLEMS_WITH_LAST_RUN.some(has) || (has('gaps_unfinished') && whyUnfinished(health) === 'unsent')) return true;
  if (problem.code === 'held' || problem.code === 'held_unfed') return has('held');
  if (problem.code === 'nothing_checked' || problem.code === 'table_failed') return has('feed_stalled');
  if (problem.code === 'query_mismatch') return has('query_mismatch');
  if (has('removals_unchecked') && describeProblem(problem) === health.removalError) return true;
  return (
    has('full_run_failing') && health.fullRunProblem !== null && causeIdOf(health.fullRunProblem) === causeIdOf(problem)
  );
}

/** Things that an operator should know, but that do not make the pipeline unhealthy. */
export function remarksOn(
  health: PipelineHealth,
  backfills: readonly Backfill[],
  formatCommand: FormatCommand,
): Wording[] {
  const { pipeline, brakes, lastFailure, openGaps } = health;
  if (health.bucketDeletedAt !== null && health.problems.length === 0) {
    const forget = stepOf(pipeline, 'once its history is of no use', 'prune --forget --reason', 'bucket deleted');
    return [{ cause: 'Its bucket was deleted, so it is no longer checked.', next: [forget], variant: 'deleted' }];
  }
  const failure = lastFailure?.problem;
  return [
    brakes.pause !== null && {
      cause: `Paused ${brakes.pause}. Gaps are found, and none is sent.`,
      next: [stepOf(pipeline, 'send again', 'resume')],
      variant: ['paused', brakes.pause],
      isWarning: true,
    },
    health.mode === 'observe' && {
      cause: "The scheduled job's mode is observe: it finds gaps, and sends none.",
      isWarning: openGaps > 0,
      next: [],
      variant: 'observe',
    },
    failure &&
      !isExplained(failure, health) && {
        ...lastRunOf(health, formatCommand),
        next: doctorAndRunSteps(pipeline, failure),
        isWarning: true,
      },
    ...warningsOn(health),
    health.unsent &&
      !health.problems.includes('events_unsent') && { ...FEED_WORDINGS.events_unsent(health), isWarning: true },
    ...backfills
      .filter((backfill) => backfill.pipeline === pipeline)
      .map(({ id, alive, sent }) => ({
        cause: `Backfill ${id} ${alive ? 'is running' : 'has stopped before its end'}, with ${count(sent, 'event')} sent.`,
        next: alive ? [] : backfillSteps(pipeline, id),
        variant: ['backfill', id],
      })),
  ].filter((remark) => typeof remark === 'object' && remark !== null);
}
