import { formatDuration } from '../../support/duration.js';
import { count } from '../../support/text.js';
import { USUAL } from '../audit/releases.js';
import type { CapacityInputs } from './inputs.js';
import { type CapacityPlan, ENTRY_BYTES } from './plan.js';

export const number = (value: number) => value.toLocaleString('en-US', { maximumFractionDigits: 3 });
export const perSecond = (rate: number) => `${rate.toLocaleString('en-US', { maximumSignificantDigits: 6 })}/s`;

/** Rounded up, so that a size given as advice is enough. */
export function formatBytes(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${number(Math.ceil((bytes / 1024 ** power) * 10) / 10)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

const NOT_AT_LEAST_ONCE =
  'Retries and a finite queue are not at-least-once delivery: a longer outage or a higher peak loses events, ' +
  'and only reconciliation finds them.';

/** Rows of quantity, value and the arithmetic behind it. */
export function planRows(inputs: CapacityInputs, plan: CapacityPlan): [string, string, string][] {
  const { maxOutage, storage, queueLimit } = inputs;
  const [peak, drain] = [perSecond(inputs.peakRate), perSecond(inputs.drainRate)];
  const [needed, room, block] = [number(plan.limitNeeded), number(plan.room), formatBytes(ENTRY_BYTES)];
  const available =
    storage === undefined ? 'not checked, since no storage is given' : `the storage is ${formatBytes(storage)}`;
  const fills = plan.room < queueLimit ? ', all that the storage holds,' : '';
  return [
    [
      'limit needed',
      count(plan.limitNeeded, 'event'),
      `${peak} × ${number(maxOutage / 1000)} s; the limit is ${number(queueLimit)}`,
    ],
    ['disk needed', formatBytes(plan.diskNeededBytes), `${needed} × ${block}, one block an event; ${available}`],
    ['inodes needed', needed, 'one file an event'],
    ['full queue', formatBytes(plan.diskAtLimitBytes), `${number(queueLimit)} × ${block}, and as many inodes`],
    ['time to overflow', formatDuration(plan.timeToOverflowMs), `${room}${fills} ÷ ${peak}`],
    plan.timeToDrainMs === null
      ? ['time to drain', 'never', `${drain} out is not above ${peak} in`]
      : ['time to drain', formatDuration(plan.timeToDrainMs), `${number(plan.backlog)} ÷ (${drain} out − ${peak} in)`],
    ['lost in the outage', count(plan.lost, 'event'), `${needed} arrive − ${number(plan.backlog)} kept`],
  ];
}

/** Why the queue does not bridge the outage, each with its remedy. */
export function shortfallsOf(inputs: CapacityInputs, plan: CapacityPlan): string[] {
  const sentences = {
    queueLimit:
      inputs.queueLimit > 0
        ? `the queue limit is too small: raise queue_limit to at least ${number(plan.limitNeeded)}`
        : `the contract's target keeps no event through an outage: set queue_dir, with a queue_limit of at least ${number(plan.limitNeeded)}`,
    storage: `the storage is too small: give the queue at least ${formatBytes(plan.diskNeededBytes)}`,
    drainRate: `the backlog never drains: the target must take more than ${perSecond(inputs.peakRate)}`,
  };
  return plan.shortfalls.map((name) => sentences[name]);
}

/** What a passing plan does not promise. */
export function cautionsOf(inputs: CapacityInputs, plan: CapacityPlan): string[] {
  const cautions = [];
  const retry = formatDuration(USUAL.retryIntervalMs);
  if (plan.lost === 0 && plan.timeToOverflowMs - inputs.maxOutage < USUAL.retryIntervalMs) {
    cautions.push(
      `There is no headroom. MinIO tries again up to ${retry} after the target is back: count that in the outage.`,
    );
  }
  if (plan.lost === 0 && plan.room < inputs.queueLimit) {
    cautions.push('The storage fills before the limit is reached, and the queue length never shows as full.');
  }
  return [...cautions, NOT_AT_LEAST_ONCE];
}

const OVERFLOW_EFFECTS: Record<string, string> = {
  'drop-newest': 'each new event is dropped for good, and its write still succeeds',
  'drop-oldest': 'the oldest waiting event is dropped for good, and writes still succeed',
  'block-writes': 'writes wait until there is room',
  'reject-writes': 'writes fail until there is room',
};

/** Without a contract, it is what every known release does. */
export function overflowEffect(stated: string | undefined): string {
  const basis = stated ? 'by the contract' : 'on the known releases';
  return `On overflow, ${basis}, ${OVERFLOW_EFFECTS[stated ?? 'drop-newest']}.`;
}
