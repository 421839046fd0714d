import type { LedgerEvent, StoreType } from './types.js';

export const NANOS_PER_MS = 1_000_000n;

export function sequencerValue(sequencer: string): bigint | undefined {
  return /^[0-9A-F]+$/.test(sequencer) ? BigInt(`0x${sequencer}`) : undefined;
}

/** The millisecond of the write that an event tells of, as well as it is known. MinIO's sequencer is that time. */
export function timeOf(event: LedgerEvent, store: StoreType): number {
  const nanos = store === 'minio' ? sequencerValue(event.sequencer) : undefined;
  return nanos === undefined ? event.eventTime : Number(nanos / NANOS_PER_MS);
}

/** The order of two events of one key. Only MinIO's and AWS's sequencers are known to sort. */
export function isLater(event: LedgerEvent, than: LedgerEvent, store: StoreType): boolean {
  const [own, other] = [sequencerValue(event.sequencer), sequencerValue(than.sequencer)];
  if (store !== 'other' && own !== undefined && other !== undefined) return own > other;
  const lead = timeOf(event, store) - timeOf(than, store);
  // An inferred removal carries the time of the creation that it ends.
  return lead > 0 || (lead === 0 && event.kind === 'removed' && than.kind === 'created');
}
