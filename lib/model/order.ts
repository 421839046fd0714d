import { type StoreType, TRAITS } from './traits.js';
import type { LedgerEvent, Write } from './types.js';

const NANOS_PER_MS = 1_000_000n;
const HEX = /^[0-9A-F]+$/;

export function sequencerValue(sequencer: string): bigint | undefined {
  return HEX.test(sequencer) ? BigInt(`0x${sequencer}`) : undefined;
}

/** The best known time, in milliseconds, of the write behind an event. On MinIO the sequencer holds that time. */
export function timeOf(event: LedgerEvent, store: StoreType): number {
  const { sequencer, eventTime } = event;
  if (TRAITS[store].sequencers !== 'time' || !HEX.test(sequencer)) return eventTime;
  // A full run calls this for every object, and BigInt is slow. To divide by 1e6 without losing a digit, 2 ** 32 is
  // split into 4294 * 1e6 + 967,296.
  const high = Number.parseInt(sequencer.slice(0, -8) || '0', 16);
  const low = Number.parseInt(sequencer.slice(-8), 16);
  return high * 4294 + Math.floor((high * 967_296 + low) / 1e6);
}

/** Compares two events of one key. Only MinIO's, AWS's and our own sequencers are known to sort. */
export function isLater(event: LedgerEvent, than: LedgerEvent, store: StoreType): boolean {
  const own = sequencerValue(event.sequencer);
  const other = sequencerValue(than.sequencer);
  const sorts = TRAITS[store].sequencers !== 'opaque' || (event.fromListing && than.fromListing);
  if (sorts && own !== undefined && other !== undefined) return own > other;
  const lead = timeOf(event, store) - timeOf(than, store);
  // An inferred removal carries the time of the creation that it ends.
  return lead > 0 || (lead === 0 && event.kind === 'removed' && than.kind === 'created');
}

export function latestOf<Event extends LedgerEvent>(events: readonly Event[], store: StoreType): Event | undefined {
  return events.reduce<Event | undefined>(
    (last, event) => (last && !isLater(event, last, store) ? last : event),
    undefined,
  );
}

const OPAQUE_WIDTH = 18;
/** Before 2023-10-24, MinIO lists an upload at its start, and gives its event the sequencer of its end. */
const LONGEST_UPLOAD_MS = 3_600_000;

const hex = (value: bigint) => value.toString(16).toUpperCase();
const larger = (a: bigint, b: bigint) => (a > b ? a : b);

/**
 * The sequencer of a re-emit. It must sort after every event that came before the write, and before any later event.
 * `highest` is the highest sequencer known among those earlier events.
 */
export function reemitSequencer(write: Write, highest: string, store: StoreType): string {
  const next = (sequencerValue(highest) ?? 0n) + 1n;
  if (TRAITS[store].sequencers !== 'time') return hex(next).padStart(highest.length || OPAQUE_WIDTH, '0');
  const ownTime = larger(BigInt(write.writtenAt) * NANOS_PER_MS, 1n);
  return hex(write.versionId ? ownTime : larger(ownTime, next));
}

interface EndedCreation {
  /** Whether the ledger has the store's original event for the creation, and therefore its sequencer. */
  hasOriginal: boolean;
  /** Any newer creation has a later time than this. */
  goneAfter: number;
}

/** The sequencer of an inferred removal: right after the creation that it ends, so that a newer creation wins. */
export function removalSequencer(removal: Write, highest: string, creation: EndedCreation, store: StoreType): string {
  if (TRAITS[store].sequencers !== 'time') return reemitSequencer(removal, highest, store);
  const next = (sequencerValue(highest) ?? 0n) + 1n;
  if (creation.hasOriginal) return hex(next);
  // The consumer may hold an original that the ledger lacks, and would ignore a removal that sorts before it.
  const { writtenAt } = removal;
  const past = Math.max(writtenAt + 1, Math.min(writtenAt + LONGEST_UPLOAD_MS, creation.goneAfter));
  return hex(larger(next, BigInt(past) * NANOS_PER_MS));
}
