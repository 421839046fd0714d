import type { CapacityInputs } from './inputs.js';

/** An entry is a file of about 1 KB, so it takes one block and one inode. */
export const ENTRY_BYTES = 4096;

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

/** Rounds up, but not over the last digits of a binary fraction: 0.1 × 30 is 3. */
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
