import type { Job } from '../lib/engine/job.js';
import type { Tally } from '../lib/engine/tally.js';
import { describeFilter } from '../lib/model/filter.js';
import { groupByCause } from '../lib/status/fleet.js';
import { backfillSteps } from '../lib/status/problems.js';
import { formatDuration } from '../lib/support/duration.js';
import { describeProblem } from '../lib/support/problem-text.js';
import { count, formatTime, grouped, stepOf } from '../lib/support/text.js';
import { type BackfillOutcome, type BackfillRun, BackfillWork } from '../lib/tasks/backfill/backfill.js';
import type { BackfillPlan, Preview } from '../lib/tasks/backfill/plan.js';
import { type CommonOptions, commandFormat, type OperatorOptions, stepLines } from './cli/context.js';
import type { SpanOptions } from './cli/filters.js';
import { groupHeading, printError, printNote, table } from './cli/output.js';
import { clearProgress, type Status, withProgress } from './cli/progress.js';

export interface Options extends CommonOptions, OperatorOptions, SpanOptions {
  prefix?: string;
  key?: string[];
  keysFrom?: string;
  keyColumn?: string;
  keysEncoded?: boolean;
  inventory?: string;
  datesOnly?: boolean;
  force?: boolean;
  rate?: string;
  dryRun?: boolean;
  yes?: boolean;
  resume?: string;
  cancel?: string;
}

/** Events a second that the time estimate assumes if no rate is set, in which case the sink sets the real pace. */
const ASSUMED_RATE = 300;

function timeLine({ rate }: BackfillPlan, { toSend, scanMs }: Pick<Preview, 'toSend' | 'scanMs'>): string {
  const seconds = Math.ceil(scanMs / 1000 + toSend / (rate ?? ASSUMED_RATE));
  const pace = rate ? `at ${rate} a second` : `if the sink takes ${ASSUMED_RATE} a second; --rate sets a limit`;
  return `about ${formatDuration(seconds * 1000)}, ${pace}`;
}

const windowOf = ({ from, to }: Pick<BackfillPlan, 'from' | 'to'>) =>
  `${from === null ? 'everything before' : `${formatTime(from)} UTC up to`} ${formatTime(to)} UTC`;

function skipNotes(options: Options, { pipeline }: Job, plan: BackfillPlan, { skipped, toSend }: Preview): string[] {
  const { from, to, prefix } = plan;
  const scope = [
    ...(from === null ? [] : ['--from', new Date(from).toISOString()]),
    ...['--to', new Date(to).toISOString()],
    ...(prefix ? ['--prefix', prefix] : []),
  ];
  const ofGaps = (state: 'dismissed' | 'exhausted') => [
    `Skipped: ${count(skipped[state], 'write')} whose gap is ${state}.`,
    ...stepLines(options, [
      stepOf(pipeline.name, `see the ${state} gaps of this window`, `gaps --state ${state}`, ...scope),
      stepOf(pipeline.name, 'let the next run send them', `gaps retry --state ${state}`, ...scope),
    ]),
  ];
  return [
    skipped.adopted > 0 &&
      `Skipped: ${count(skipped.adopted, 'write')} that "baseline" took as delivered. --force sends them, with all else in the window.`,
    skipped.unconfirmed > 0 &&
      `Skipped: ${count(skipped.unconfirmed, 'write')} already sent again, and waiting for the consumer's record.`,
    skipped.unannounced > 0 &&
      `Skipped: ${count(skipped.unannounced, 'write')} that the bucket's rule does not announce.`,
    skipped.ambiguous > 0 &&
      `Skipped: ${count(skipped.ambiguous, 'write')} that only some of the bucket's targets announce. Name yours in minioTarget.`,
    skipped.outdated > 0 &&
      `Skipped: ${count(skipped.outdated, 'earlier version')} of a deleted object, or that a query without version_id cannot judge.`,
    plan.source.type === 'keys' &&
      !pipeline.table &&
      skipped.delivered > 0 &&
      `Skipped: ${count(skipped.delivered, 'write')} whose event was delivered. --force sends an event all the same.`,
    pipeline.table &&
      toSend === 0 &&
      skipped.delivered > 0 &&
      'If "check" lists a write whose event the sink has accepted, give its --csv to "backfill --force --keys-from".',
    skipped.withheld > 0 &&
      `Skipped: ${count(skipped.withheld, 'write')} whose gap waits for a decision, which "status" names.`,
    skipped.dismissed > 0 && ofGaps('dismissed'),
    skipped.exhausted > 0 && ofGaps('exhausted'),
  ].flatMap((note) => note || []);
}

function warnings(options: Options, { table }: Job, plan: BackfillPlan, preview: Preview): string[] {
  const { ledgerStart, beforeLedger, newer, folders } = preview;
  return [
    plan.force && 'Warning: --force sends what was delivered too, and consumers take each as a first delivery.',
    !plan.force &&
      !table &&
      beforeLedger > 0 &&
      `Warning: the window is older than the ledger, which began at ${formatTime(ledgerStart)} UTC. Before that, ` +
        `everything looks lost, delivered or not. Of what is to be sent, that applies to ${count(beforeLedger, 'write')}.`,
    options.to === undefined &&
      newer > 0 &&
      `Left to the scheduled job, as younger than the grace: ${count(newer, 'write')}. --set grace=0s takes them in.`,
    folders.length > 0 &&
      `Skipped: ${count(folders.length, 'folder')} with no object of that name, such as ${folders[0]}. --prefix takes what is in one.`,
  ].flatMap((note) => note || []);
}

/** Describes what a backfill is about to do. `keys` says where the keys come from, if not from a listing. */
export function previewLines(
  options: Options,
  job: Job,
  plan: BackfillPlan,
  preview: Preview,
  { destination, keys }: { destination: string; keys: string | undefined },
): string[] {
  const { filter, prefix, force } = plan;
  const taken = { ...filter, prefix: prefix.length > filter.prefix.length ? prefix : filter.prefix };
  const { checked, toSend, skipped, listed } = preview;
  const delivered = force ? '' : `, ${grouped(skipped.delivered)} delivered already`;
  return [
    `${job.pipeline.name}: ${force ? 'forced replay' : 'backfill'}${options.dryRun ? ', dry run' : ''}`,
    `  window       ${windowOf(plan)}`,
    `  keys         ${keys ?? `s3://${job.store.bucket}/${describeFilter(taken)}`}`,
    ...(options.datesOnly ? ['               only those that hold a time of the window; others are not checked'] : []),
    `  found        ${count(listed, 'write')}, ${grouped(checked)} in the window${delivered}`,
    `  to send      ${count(toSend, 'event')}`,
    `  destination  ${destination}`,
    ...(toSend > 0 ? [`  time         ${timeLine(plan, preview)}`] : []),
    ...skipNotes(options, job, plan, preview),
    ...warnings(options, job, plan, preview),
  ];
}

export interface Previewed {
  job: Job;
  plan: BackfillPlan;
  preview: Preview;
  destination: string;
}

/** One preview of several pipelines. Each kind of note is shown once, as the first pipeline that has it words it. */
export function jointPreviewLines(options: Options, all: Previewed[]): string[] {
  const [first] = all;
  if (!first) return [];
  const sum = (name: 'listed' | 'checked' | 'toSend' | 'scanMs') =>
    all.reduce((total, { preview }) => total + preview[name], 0);
  const listed = sum('listed');
  const checked = sum('checked');
  const toSend = sum('toSend');
  const scanMs = sum('scanMs');
  const due = all.filter(({ preview }) => preview.toSend > 0);
  const rows = due.map(({ job, preview, destination }) => [job.pipeline.name, grouped(preview.toSend), destination]);
  const concerns = all.flatMap(({ job, plan, preview }) =>
    [...skipNotes(options, job, plan, preview), ...warnings(options, job, plan, preview)].map((text) => ({
      pipeline: job.pipeline.name,
      causeId: text.replaceAll(job.pipeline.name, '').replace(/[\d,]+|s\b/g, ''),
      text,
    })),
  );
  const { force, from } = first.plan;
  return [
    `${count(all.length, 'pipeline')}: ${force ? 'forced replay' : 'backfill'}${options.dryRun ? ', dry run' : ''}`,
    `  window       ${windowOf({ from, to: Math.max(...all.map(({ plan }) => plan.to)) })}`,
    `  found        ${count(listed, 'write')}, ${grouped(checked)} in the window`,
    `  to send      ${count(toSend, 'event')}, of ${count(due.length, 'pipeline')}`,
    ...(toSend > 0
      ? [
          `  time         ${timeLine(first.plan, { toSend, scanMs })}`,
          '',
          ...table([['PIPELINE', 'TO SEND', 'DESTINATION'], ...rows]),
        ]
      : []),
    ...groupByCause(concerns).flatMap((group) => [
      '',
      ...groupHeading(group.pipelines, all.length),
      ...group.concerns.map(({ text }) => `  ${text}`),
    ]),
  ];
}

export function previewAsJson({ pipeline }: Job, { from, to, force }: BackfillPlan, preview: Preview) {
  const { listed, checked, toSend, skipped, beforeCoverage, unusable, folders } = preview;
  const window = { from: from === null ? null : new Date(from), to: new Date(to) };
  return {
    pipeline: pipeline.name,
    window,
    force,
    listed,
    checked,
    toSend,
    skipped,
    beforeCoverage,
    unusable,
    folders,
  };
}

/** A person watches a backfill, so it reports progress more often than the scheduled job. */
export const PROGRESS_EVERY_MS = 2000;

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
