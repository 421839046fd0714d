import { isLater, latestOf, timeOf } from './order.js';
import { type StoreType, TRAITS } from './traits.js';
import { isSealedEtag, type LedgerEvent, type Write } from './types.js';

/** Ceph stamps some events a few milliseconds after their write. This allows for a busy gateway. */
const LONGEST_STAMPING_MS = 2000;

/** Whether an event tells of a write's bytes. A sealed etag cannot be compared, so its event must have the write's time. */
export function hasSameContent(write: Write, event: LedgerEvent, store: StoreType): boolean {
  if (event.kind !== write.kind) return false;
  if (event.etag === write.etag) return true;
  return isSealedEtag(event.etag) && (event.etag.endsWith(write.etag) || timeOf(event, store) === write.writtenAt);
}

/** Whether an event with this version id can be a write's. */
export const mayBeOfVersion = (write: Write, versionId: string, store: StoreType) =>
  versionId === write.versionId || (versionId === '' && TRAITS[store].omitsVersionIds);

/**
 * On a store that omits version ids, an event is of the last write before it that has the same content. If the key's other
 * writes are not known, only an event with exactly the write's time is sure.
 */
function isStampedFor({ writtenAt, repeatedAt = writtenAt + 1 }: Write, { eventTime }: LedgerEvent): boolean {
  return eventTime >= writtenAt && eventTime < Math.min(repeatedAt, writtenAt + LONGEST_STAMPING_MS);
}

/**
 * Whether the ledger shows that a write was delivered. `events` are those of its key that pass `mayBeOfVersion`.
 * A listing has no sequencer, and key plus etag would miss the same bytes written again, so the time must fit too.
 * In doubt the answer is no: a duplicate is allowed, a loss is not.
 */
export function isCovered(write: Write, events: readonly LedgerEvent[], store: StoreType): boolean {
  const hasSameKindAndEtag = (event: LedgerEvent) => hasSameContent(write, event, store);
  if (write.versionId) {
    return events.some((event) =>
      event.versionId === ''
        ? !event.fromListing && hasSameKindAndEtag(event) && isStampedFor(write, event)
        : event.kind === write.kind,
    );
  }
  const sequencersAreTimes = TRAITS[store].sequencers === 'time';

  // The key's events of another kind or etag are summed up once, and only if needed, since a history can be long.
  let different: { last: LedgerEvent | undefined; lastOriginalTime: number } | undefined;
  function sumUpDifferent() {
    const all = events.filter((other) => !hasSameKindAndEtag(other));
    const originals = sequencersAreTimes ? all.filter(({ fromListing }) => !fromListing) : [];
    const lastOriginalTime = originals.reduce((latest, { eventTime }) => Math.max(latest, eventTime), -Infinity);
    return { last: latestOf(all, store), lastOriginalTime };
  }
  function hasLaterDifferentEvent(event: LedgerEvent): boolean {
    different ??= sumUpDifferent();
    const { last, lastOriginalTime } = different;
    return (last !== undefined && isLater(last, event, store)) || lastOriginalTime > event.eventTime;
  }

  return events.some((event) => {
    if (!hasSameKindAndEtag(event)) return false;
    // Our own re-emits, replays and adoptions carry exactly the listed time of their write.
    if (event.fromListing) return event.eventTime === write.writtenAt;
    if (TRAITS[store].omitsVersionIds) return isStampedFor(write, event);
    const time = timeOf(event, store);
    if (sequencersAreTimes && time === write.writtenAt) return true;
    // A writer can set the time in MinIO's sequencer, so `eventTime` must not be too early either.
    if (Math.min(time, event.eventTime) < write.writtenAt - TRAITS[store].precision) return false;
    // Older MinIO releases and other stores stamp the event after the write, so the event may belong to an earlier
    // write of the same bytes. A later event of another etag or kind is taken as proof of that.
    return !hasLaterDifferentEvent(event);
  });
}
