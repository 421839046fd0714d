import type { Job } from '../lib/engine/job.js';
import { describeKeys } from '../lib/model/filter.js';
import { groupByCause } from '../lib/status/fleet.js';
import { formatDuration } from '../lib/support/duration.js';
import { count, formatTime, grouped, stepOf } from '../lib/support/text.js';
import type { BackfillPlan, Preview } from '../lib/tasks/backfill/plan.js';
import { type CommonOptions, type OperatorOptions, stepLines } from './cli/context.js';
import type { SpanOptions } from './cli/filters.js';
import { groupHeading, table } from './cli/output.js';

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

/** A preview's notes, by their cause. Those that do not apply are false. */
type Notes = Record<string, string | string[] | false>;

function skipNotes(options: Options, { pipeline }: Job, plan: BackfillPlan, { skipped, toSend }: Preview): Notes {
  const { from, to, prefix } = plan;
  const scope = [
    ...(from === null ? [] : ['--from', new Date(from).toISOString()]),
    ...['--to', new Date(to).toISOString()],
    ...(prefix ? ['--prefix', prefix] : []),
  ];
  const ifSkipped = (why: keyof typeof skipped, text: string, noun = 'write') =>
    skipped[why] > 0 && `Skipped: ${count(skipped[why], noun)} ${text}`;
  function ofGaps(state: 'dismissed' | 'exhausted'): string[] | false {
    const note = ifSkipped(state, `whose gap is ${state}.`);
    const steps = [
      stepOf(pipeline.name, `see the ${state} gaps of this window`, `gaps --state ${state}`, ...scope),
      stepOf(pipeline.name, 'let the next run send them', `gaps retry --state ${state}`, ...scope),
    ];
    return note !== false && [note, ...stepLines(options, steps)];
  }
  return {
    adopted: ifSkipped(
      'adopted',
      'that "baseline" took as delivered. --force sends them, with all else in the window.',
    ),
    unconfirmed: ifSkipped('unconfirmed', "already sent again, and waiting for the consumer's record."),
    unannounced: ifSkipped('unannounced', "that the bucket's rule does not announce."),
    ambiguous: ifSkipped('ambiguous', "that only some of the bucket's targets announce. Name yours in minioTarget."),
    outdated: ifSkipped(
      'outdated',
      'of a deleted object, or that a query without version_id cannot judge.',
      'earlier version',
    ),
    delivered:
      plan.source.type === 'keys' &&
      !pipeline.table &&
      ifSkipped('delivered', 'whose event was delivered. --force sends an event all the same.'),
    acceptedOnly:
      pipeline.table !== undefined &&
      toSend === 0 &&
      skipped.delivered > 0 &&
      'If "check" lists a write whose event the sink has accepted, give its --csv to "backfill --force --keys-from".',
    withheld: ifSkipped('withheld', 'whose gap waits for a decision, which "status" names.'),
    dismissed: ofGaps('dismissed'),
    exhausted: ofGaps('exhausted'),
  };
}

function warnings(options: Options, { table }: Job, plan: BackfillPlan, preview: Preview): Notes {
  const { ledgerStart, beforeLedger, newer, folders } = preview;
  return {
    force: plan.force && 'Warning: --force sends what was delivered too, and consumers take each as a first delivery.',
    beforeLedger:
      !plan.force &&
      !table &&
      beforeLedger > 0 &&
      `Warning: the window is older than the ledger, which began at ${formatTime(ledgerStart)} UTC. Before that, ` +
        `everything looks lost, delivered or not. Of what is to be sent, that applies to ${count(beforeLedger, 'write')}.`,
    newer:
      options.to === undefined &&
      newer > 0 &&
      `Left to the scheduled job, as younger than the grace: ${count(newer, 'write')}. --set grace=0s takes them in.`,
    folders:
      folders.length > 0 &&
      `Skipped: ${count(folders.length, 'folder')} with no object of that name, such as ${folders[0]}. --prefix takes what is in one.`,
  };
}

function notesOf(options: Options, job: Job, plan: BackfillPlan, preview: Preview) {
  const all = { ...skipNotes(options, job, plan, preview), ...warnings(options, job, plan, preview) };
  return Object.entries(all).flatMap(([causeId, note]) =>
    note ? { pipeline: job.pipeline.name, causeId, lines: [note].flat() } : [],
  );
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

  const { checked, toSend, skipped, listed } = preview;
  const delivered = force ? '' : `, ${grouped(skipped.delivered)} delivered already`;
  return [
    `${job.pipeline.name}: ${force ? 'forced replay' : 'backfill'}${options.dryRun ? ', dry run' : ''}`,
    `  window       ${windowOf(plan)}`,
    `  keys         ${keys ?? describeKeys(job.store.bucket, filter, prefix)}`,
    ...(options.datesOnly ? ['               only those that hold a time of the window; others are not checked'] : []),
    `  found        ${count(listed, 'write')}, ${grouped(checked)} in the window${delivered}`,
    `  to send      ${count(toSend, 'event')}`,
    `  destination  ${destination}`,
    ...(toSend > 0 ? [`  time         ${timeLine(plan, preview)}`] : []),
    ...notesOf(options, job, plan, preview).flatMap(({ lines }) => lines),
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
  const concerns = all.flatMap(({ job, plan, preview }) => notesOf(options, job, plan, preview));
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
      ...group.concerns.flatMap(({ lines }) => lines.map((line) => `  ${line}`)),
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
