import { integer, matching, positiveDuration } from '../config/values.js';
import { formatDuration } from '../support/duration.js';
import { UsageError } from '../support/errors.js';
import { count } from '../support/text.js';
import { COMMON_BEHAVIOUR } from './releases.js';

export interface CapacityInputs {
  /** Events a second that reach one node at the busiest time. */
  peakRate: number;
  /** The longest time without a delivery, in milliseconds. */
  maxOutage: number;
  /** Events a second that the target takes from one node. */
  drainRate: number;
  /** Bytes that the queue may use on one node. */
  storage?: number;
  queueLimit: number;
}

const SECONDS: Record<string, number> = { s: 1, m: 60, h: 3600 };
const RATE = /^(\d{1,9}(?:\.\d{1,9})?)(?: ?\/ ?(s|sec|m|min|h))?$/;

function eventRate(expected: string) {
  return matching(RATE, expected).transform((text) => {
    const [, amount, unit = 's'] = RATE.exec(text) ?? [];
    return Number(amount) / (SECONDS[unit.charAt(0)] ?? 1);
  });
}

const SIZE = /^(\d{1,15}(?:\.\d{1,9})?) ?(?:B|([KMGT])(i?)B?)$/i;

/** A bare number is refused: 10 could mean bytes or gigabytes. */
const size = matching(SIZE, 'a size with a unit, such as 500MB or 2GiB').transform((text) => {
  const [, amount, prefix = ' ', binary] = SIZE.exec(text) ?? [];
  return Math.floor(Number(amount) * (binary ? 1024 : 1000) ** ' KMGT'.indexOf(prefix.toUpperCase()));
});

const EXPECTED_RATE = 'events a second, such as 50, 0.5 or 3000/m';

export const CAPACITY_VALUES = {
  peakRate: eventRate(EXPECTED_RATE).refine((rate) => rate > 0, 'expected a rate above zero'),
  maxOutage: positiveDuration,
  drainRate: eventRate(EXPECTED_RATE),
  storage: size,
  queueLimit: integer(0),
};

/** `from` names the flag or the contract's field that gave the value, for the error message. */
export function parseInput(name: keyof CapacityInputs, raw: unknown, from: string): number {
  const { data, error } = CAPACITY_VALUES[name].safeParse(raw);
  if (error) throw new UsageError(`${from} is ${JSON.stringify(raw)}: ${error.issues[0]?.message}`);
  return data;
}

/** An entry is a file of about 1 KB, so it takes one block and one inode. */
const ENTRY_BYTES = 4096;

export interface CapacityPlan {
  /** Events that arrive during the outage; also the inodes needed. */
  limitNeeded: number;
  diskNeededBytes: number;
  /** Disk for a queue at its limit. */
  diskAtLimitBytes: number;
  /** Events that fit: the limit, or fewer when the storage fills first. */
  room: number;
  timeToOverflowMs: number;
  /** Events that wait when the outage ends. */
  backlog: number;
  /** Events dropped by the end of the outage. */
  lost: number;
  /** Null when the backlog never drains. */
  timeToDrainMs: number | null;
  /** Empty when the queue bridges the outage. */
  shortfalls: ('queueLimit' | 'storage' | 'drainRate')[];
}

/** Rounds up, ignoring floating-point error, so that 0.1 × 30 gives 3 and not 4. */
function wholeEvents(amount: number): number {
  return Math.ceil(Number(amount.toPrecision(14)));
}

/** The worst case: the peak lasts through the outage and the recovery, all on one node, from an empty queue. */
export function planCapacity({ peakRate, maxOutage, drainRate, storage, queueLimit }: CapacityInputs): CapacityPlan {
  const limitNeeded = wholeEvents((peakRate * maxOutage) / 1000);
  const fitOnDisk = Math.floor((storage ?? Number.POSITIVE_INFINITY) / ENTRY_BYTES);
  const room = Math.min(queueLimit, fitOnDisk);
  const backlog = Math.min(limitNeeded, room);
  const shortfalls: CapacityPlan['shortfalls'] = [];
  if (queueLimit < limitNeeded) shortfalls.push('queueLimit');
  if (fitOnDisk < limitNeeded) shortfalls.push('storage');
  if (drainRate <= peakRate) shortfalls.push('drainRate');
  return {
    limitNeeded,
    diskNeededBytes: limitNeeded * ENTRY_BYTES,
    diskAtLimitBytes: queueLimit * ENTRY_BYTES,
    room,
    timeToOverflowMs: Math.round((room / peakRate) * 1000),
    backlog,
    lost: limitNeeded - backlog,
    timeToDrainMs: drainRate > peakRate ? Math.round((backlog / (drainRate - peakRate)) * 1000) : null,
    shortfalls,
  };
}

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
  const peak = perSecond(inputs.peakRate);
  const drain = perSecond(inputs.drainRate);
  const needed = number(plan.limitNeeded);
  const room = number(plan.room);
  const block = formatBytes(ENTRY_BYTES);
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
  const retry = formatDuration(COMMON_BEHAVIOUR.retryIntervalMs);
  if (plan.lost === 0 && plan.timeToOverflowMs - inputs.maxOutage < COMMON_BEHAVIOUR.retryIntervalMs) {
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

/** Describes what a full queue does. If no contract states that, the behaviour of all known releases is assumed. */
export function overflowEffect(stated: string | undefined): string {
  const basis = stated ? 'by the contract' : 'on the known releases';
  return `On overflow, ${basis}, ${OVERFLOW_EFFECTS[stated ?? 'drop-newest']}.`;
}
