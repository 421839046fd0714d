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

  const hasSameKindAndEtag = (event: LedgerEvent) => event.kind === write.kind && event.etag === write.etag;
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
    const time = timeOf(event, store);
    if (sequencersAreTimes && time === write.writtenAt) return true;
    // A writer can set the time in MinIO's sequencer, so `eventTime` must not be too early either.
    if (Math.min(time, event.eventTime) < write.writtenAt - TRAITS[store].precision) return false;
    // Older MinIO releases and other stores stamp the event after the write, so the event may belong to an earlier
    // write of the same bytes. A later event of another etag or kind is taken as proof of that.
    return !hasLaterDifferentEvent(event);
  });
}
