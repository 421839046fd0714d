import { isLater, latestOf, timeOf } from './order.js';
import { type StoreType, TRAITS } from './traits.js';
import type { LedgerEvent, Write } from './types.js';

/**
 * Whether the ledger shows that a write was delivered. `events` are those with the write's key and version id.
 * A listing has no sequencer, and key plus etag would miss the same bytes written again, so the time must fit too.
 * In doubt the answer is no: a duplicate is allowed, a loss is not.
 */
export function isCovered(write: Write, events: readonly LedgerEvent[], store: StoreType): boolean {
  if (write.versionId) return events.some((event) => event.kind === write.kind);

  const isAlike = (event: LedgerEvent) => event.kind === write.kind && event.etag === write.etag;
  const hasTimes = TRAITS[store].sequencers === 'time';
  let others: { last: LedgerEvent | undefined; announcedUntil: number } | undefined;
  function summarizeOthers() {
    const all = events.filter((other) => !isAlike(other));
    const originals = hasTimes ? all.filter(({ fromListing }) => !fromListing) : [];
    const announcedUntil = originals.reduce((until, { eventTime }) => Math.max(until, eventTime), -Infinity);
    return { last: latestOf(all, store), announcedUntil };
  }
  return events.some((event) => {
    if (!isAlike(event)) return false;
    if (event.fromListing) return event.eventTime === write.writtenAt;
    const time = timeOf(event, store);
    if (hasTimes && time === write.writtenAt) return true;
    // Older MinIO releases and other stores stamp the event after the write, so the event may belong to an earlier
    // write of the same bytes. A later event of another etag or kind is taken as proof of that.
    // A writer can set the time in MinIO's sequencer, so `eventTime` must not be too early either.
    if (Math.min(time, event.eventTime) < write.writtenAt - TRAITS[store].precision) return false;
    others ??= summarizeOthers();
    return !(others.last && isLater(others.last, event, store)) && others.announcedUntil <= event.eventTime;
  });
}
