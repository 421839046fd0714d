import { formatDuration } from '../../../support/duration.js';
import { formatBytes, number, perSecond } from '../explain.js';
import type { Rehearsal } from './rehearse.js';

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
