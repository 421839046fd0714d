import { formatDuration } from '../../../support/duration.js';
import { UsageError } from '../../../support/errors.js';
import { log } from '../../../support/log.js';
import { type CapacityInputs, formatBytes, number, perSecond } from '../../queue-plan.js';
import { readBuild } from './sandbox.js';
import { fillAndDrain, peakAcrossOutage, restartWithBacklog, synchronousPuts } from './scenarios.js';

/** A shortened rehearsal keeps the rates, and takes about a minute. */
const SHORT = { maxOutage: 10_000, queueLimit: 2000 };

export type Rehearsal = Awaited<ReturnType<typeof rehearse>>;

export interface RehearsalOptions {
  binary: string;
  /** Use the full length of the outage and the full queue limit, without shortening either. */
  fullScale?: boolean;
  /** Whether MinIO sends synchronously in the first three scenarios. In the fourth it always does. */
  synchronous?: boolean;
  signal?: AbortSignal;
}

/** Each scenario has a server of its own, and they run one at a time so that none slows another. */
export async function rehearse(inputs: CapacityInputs, { fullScale, ...server }: RehearsalOptions) {
  if (inputs.queueLimit === 0)
    throw new UsageError('the contract has no queue on disk to rehearse: give --queue-limit');
  const build = await readBuild(server.binary);
  const scaled = (name: keyof typeof SHORT) => (fullScale ? inputs[name] : Math.min(inputs[name], SHORT[name]));
  const maxOutage = scaled('maxOutage');
  const queueLimit = scaled('queueLimit');
  const step = <T>(scenario: string, run: () => Promise<T>) => {
    log.info({ scenario, release: build.release }, 'rehearsing');
    return run();
  };
  const outage = await step('peak load across an outage', () => peakAcrossOutage(server, { ...inputs, maxOutage }));
  const overflow = await step('filling and draining', () => fillAndDrain(server, queueLimit));
  const restart = await step('restart with a backlog', () => restartWithBacklog(server, queueLimit));
  const synchronous = await step('synchronous mode', () => synchronousPuts(server));
  return {
    passed: outage.holds && overflow.holds && restart.holds,
    ...build,
    inputs,
    shortened: maxOutage < inputs.maxOutage || queueLimit < inputs.queueLimit,
    outage,
    overflow,
    restart,
    synchronous,
  };
}

const verdict = (holds: boolean) => (holds ? 'pass' : 'fail');
const rounded = (rate: number) => perSecond(Number(rate.toPrecision(3)));

function describeOutage({ outage, inputs }: Rehearsal): string {
  const { drainedAfterMs, predictedDrainMs } = outage;
  const short = outage.reachedPeak ? '' : ` (this machine did not reach ${perSecond(inputs.peakRate)})`;
  const drained = drainedAfterMs === null ? 'it did not catch up' : `caught up in ${formatDuration(drainedAfterMs)}`;
  const predicted = predictedDrainMs === null ? 'never' : formatDuration(predictedDrainMs);
  return (
    `${formatDuration(outage.outageMs)} down at ${rounded(outage.writeRate)}${short}: ${number(outage.backlog)} queued; ` +
    `${drained} (arithmetic: ${predicted}); ${number(outage.lost)} of ${number(outage.written)} lost`
  );
}

function describeOverflow({ overflow }: Rehearsal): string {
  const { written, queued, queueLimit, lost, oldestLost, drainMs } = overflow;
  const which = oldestLost === 0 ? 'all the newest' : `${number(oldestLost)} of them from before it was full`;
  const rate = drainMs > 0 ? ` (${rounded(((written - lost) * 1000) / drainMs)})` : '';
  return (
    `${number(written)} written, limit ${number(queueLimit)}: ${number(queued)} queued in ` +
    `${formatBytes(overflow.diskBytes)} of disk (${number(Math.round(overflow.fileBytes / Math.max(1, queued)))} B a file); ` +
    `drained in ${formatDuration(drainMs)}${rate}; ${number(lost)} lost, ${which}`
  );
}

/** A heading row, then one row for each scenario. */
export function scenarioRows(rehearsal: Rehearsal): string[][] {
  const { outage, overflow, restart } = rehearsal;
  const back = `up again in ${formatDuration(restart.restartMs)}`;
  return [
    ['scenario', 'result', 'measured'],
    ['peak across an outage', verdict(outage.holds), describeOutage(rehearsal)],
    ['filling and draining', verdict(overflow.holds), describeOverflow(rehearsal)],
    [
      'restart with a backlog',
      verdict(restart.holds),
      `killed with ${number(restart.queued)} queued, ${back}: ${number(restart.lost)} lost`,
    ],
  ];
}

/** A heading row, then one row for each situation in which PUTs were timed. */
export function synchronousRows({ synchronous }: Rehearsal): string[][] {
  return [
    ['synchronous mode', 'queue_dir', 'PUTs that succeed', 'median', 'slowest', 'events delivered'],
    ...synchronous.map(({ situation, queueDir, puts, succeeded, medianMs, slowestMs, delivered }) => [
      situation,
      queueDir ? 'yes' : 'no',
      `${succeeded} of ${puts}`,
      `${medianMs}ms`,
      `${slowestMs}ms`,
      `${delivered} of ${puts}`,
    ]),
  ];
}
