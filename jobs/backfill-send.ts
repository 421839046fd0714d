import type { Job } from '../lib/engine/job.js';
import type { Tally } from '../lib/engine/tally.js';
import { backfillSteps } from '../lib/status/problems.js';
import { formatDuration } from '../lib/support/duration.js';
import { describeProblem } from '../lib/support/problem-text.js';
import { count, grouped, stepOf } from '../lib/support/text.js';
import { type BackfillOutcome, type BackfillRun, BackfillWork } from '../lib/tasks/backfill/backfill.js';
import type { Options } from './backfill-preview.js';
import { commandFormat, stepLines } from './cli/context.js';
import { printError, printNote } from './cli/output.js';
import { clearProgress, PROGRESS_EVERY_MS, type Status, withProgress } from './cli/progress.js';

function statusOf({ sent: before, plan }: BackfillRun, work: BackfillWork): () => Status {
  const started = performance.now();
  return () => {
    const { sent = 0, late = 0, superseded = 0, dismissed = 0, withheld = 0, failed = 0 } = work.tally ?? {};
    const own = sent + late + superseded + dismissed + withheld + failed;
    const done = before + own;
    const total = Math.max(plan.expected, before + own, 1);
    const seconds = Math.ceil((((performance.now() - started) / 1000) * (total - done)) / own);
    const left = own > 0 ? `, ${formatDuration(seconds * 1000)} left` : '';
    const share = `${grouped(done)} of ${grouped(total)} (${Math.floor((100 * done) / total)}%)`;
    return {
      text: share + (work.waitsForConsumer ? ", waiting for the consumer's records" : left),
      fraction: done / total,
    };
  };
}

function describe(
  options: Options,
  { pipeline }: Job,
  { run }: BackfillOutcome,
  tally: Tally | undefined,
  force: boolean,
): string[] {
  const { id, state, sent } = run;
  const ending = { succeeded: 'is done', running: 'has STOPPED before its end', cancelled: 'was cancelled' };
  const closed = {
    late: 'delivered meanwhile',
    superseded: 'changed or gone meanwhile',
    dismissed: 'a replica, or outside the settings',
  } as const;
  const listGaps = stepOf(
    pipeline.name,
    'see why; the scheduled job tries open gaps again',
    'gaps --state open,exhausted',
  );
  return [
    `${pipeline.name}: backfill ${id} ${ending[state as keyof typeof ending] ?? 'is INCOMPLETE'}, with ${count(sent, 'event')} sent`,
    ...(['late', 'superseded', 'dismissed'] as const).flatMap((why) =>
      tally?.[why] ? `  Not sent, as ${closed[why]}: ${count(tally[why], 'write')}.` : [],
    ),
    ...stepLines(
      options,
      state === 'running' ? backfillSteps(pipeline.name, id) : state === 'failed' && !force ? [listGaps] : [],
    ),
  ];
}

/** Works on a backfill with its progress shown, and gives how it ended, as JSON and as text. */
export async function send(options: Options, job: Job, started: BackfillRun, rate?: number) {
  const { name } = job.pipeline;
  // Print how to resume now, because a process that is killed cannot print it later.
  printNote(`Backfill ${started.id} is running. If it is interrupted:`);
  for (const line of stepLines(options, backfillSteps(name, started.id))) printNote(line);

  const work = new BackfillWork(job, started, rate, (key, problem) => {
    clearProgress();
    printNote(`Not replayed: ${key}: ${describeProblem(problem)}`);
  });
  const outcome = await withProgress(statusOf(started, work), work.run(), PROGRESS_EVERY_MS);
  const { id, state, sent, problem } = outcome.run;
  const error =
    state === 'cancelled'
      ? 'it was cancelled'
      : (outcome.stoppedBecause ?? (problem && describeProblem(problem, commandFormat(options))));
  if (error) printError(`backfill ${id} did not finish: ${error}`);
  if (state !== 'succeeded') process.exitCode = 1;
  const lines = describe(options, job, outcome, work.tally, started.plan.force);
  return { result: { pipeline: name, runId: id, state, sent, error }, lines };
}
