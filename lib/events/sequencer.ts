import { NANOS_PER_MS, sequencerValue } from './order.js';
import type { StoreType, Write } from './types.js';

const OPAQUE_WIDTH = 18;

const hex = (value: bigint) => value.toString(16).toUpperCase();
const larger = (a: bigint, b: bigint) => (a > b ? a : b);

/**
 * The sequencer of a re-emit. A consumer that orders by sequencer must put it after all that came before the write,
 * of which `highest` is the last one known, and before whatever comes next.
 */
export function reemitSequencer(write: Write, highest: string, store: StoreType): string {
  const next = (sequencerValue(highest) ?? 0n) + 1n;
  if (store !== 'minio') return hex(next).padStart(highest.length || OPAQUE_WIDTH, '0');
  const ownTime = larger(BigInt(write.writtenAt) * NANOS_PER_MS, 1n);
  return hex(write.versionId ? ownTime : larger(ownTime, next));
}

/** The sequencer of an inferred removal: right after the creation that it ends, so that a newer creation wins. */
export function removalSequencer(removal: Write, highest: string, creationInLedger: boolean, store: StoreType): string {
  const next = (sequencerValue(highest) ?? 0n) + 1n;
  if (store !== 'minio') return reemitSequencer(removal, highest, store);
  // A creation that only a listing saw has a sequencer somewhere in its millisecond.
  return hex(creationInLedger ? next : larger(next, BigInt(removal.writtenAt + 1) * NANOS_PER_MS));
}
