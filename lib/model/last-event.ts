import { hasSameContent } from './cover.js';
import { isLater, latestOf, sequencerValue, timeOf } from './order.js';
import { type StoreType, TRAITS } from './traits.js';
import type { LedgerEvent, Write } from './types.js';

// What a consumer believes of a key without versions: "A key's last event" in docs/reference/rules.md. Some consumers order
// events by sequencer, and others take the last one to arrive. The last event must be right in both orders.

/** An event of a key that a consumer may have received. */
export interface KeyEvent extends LedgerEvent {
  /** `unsure` is a re-emit that we abandoned, which may still have reached the sink. */
  source: 'sink' | 'consumer' | 'import' | 'table' | 'adopted' | 'assumed' | 'unsure';
  /** On the database's clock, as is `sentAfter`. */
  recordedAt: number;
  /** `sender` and `sentAfter` come from the event's `Receipt`, and are null if it has none. */
  sender: number | null;
  sentAfter: number | null;
}

const newestFirst = (a: KeyEvent, b: KeyEvent) => b.recordedAt - a.recordedAt;
const wasSent = ({ source }: KeyEvent) => source !== 'adopted' && source !== 'assumed';

/**
 * Events are recorded in order of arrival both at the sink and by the consumer, but either may lag far behind the
 * other. So only events with the same source can be compared by arrival.
 */
const shareArrivalOrder = (a: KeyEvent, b: KeyEvent) =>
  a.source === b.source && (a.source === 'sink' || a.source === 'consumer');

/**
 * Returns a test of whether any correct event surely arrived after a given event. Recording lags behind arrival, so an
 * event from another sender counts as later only if it was sent after the given event was recorded.
 */
function arrivalTest(correct: readonly KeyEvent[]): (event: KeyEvent) => boolean {
  const sent = correct.filter(wasSent).sort(newestFirst);
  const lastSent = sent.reduce((last, each) => Math.max(last, each.sentAfter ?? each.recordedAt), -Infinity);
  const lastRecorded = new Map(sent.reverse().map(({ sender, recordedAt }) => [sender, recordedAt]));
  return ({ sender, recordedAt }) => Math.max(lastSent, lastRecorded.get(sender) ?? -Infinity) > recordedAt;
}

/** The newest wrong event that no correct event follows, by sequencer or by arrival. */
function newestUncorrected(
  wrong: readonly KeyEvent[],
  correct: readonly KeyEvent[],
  store: StoreType,
): KeyEvent | undefined {
  const delivered = correct.filter(({ source }) => source !== 'unsure');
  const isFollowed = arrivalTest(delivered);
  // A key may have a long history, so only each source's last correct event in each order is compared.
  const lastCorrect = [...new Set(delivered.map(({ source }) => source))].flatMap((source) => {
    const own = delivered.filter((event) => event.source === source).sort(newestFirst);
    return [own[0], latestOf(own, store)] as KeyEvent[];
  });
  function isUncorrected(event: KeyEvent): boolean {
    const later = lastCorrect.filter((each) => isLater(each, event, store));
    const hasSequencer = TRAITS[store].sequencers !== 'opaque' && sequencerValue(event.sequencer) !== undefined;
    if (hasSequencer && later.length === 0) return true;
    // Nobody knows when an abandoned re-emit arrived, so only an event that was sent afterwards corrects it.
    const isCorrectedInStoreOrder = event.source !== 'unsure' && later.some((each) => !shareArrivalOrder(each, event));
    return !isFollowed(event) && !isCorrectedInStoreOrder;
  }
  return wrong.filter(wasSent).sort(newestFirst).find(isUncorrected);
}

/**
 * For an object that exists, finds a last event which wrongly says that the object is gone or has other bytes.
 * Events recorded from `listedAfter` on are ignored, because they may be newer than the listing.
 */
export function wrongLastEvent(
  write: Write,
  history: readonly KeyEvent[],
  store: StoreType,
  listedAfter = Infinity,
): KeyEvent | undefined {
  const isCorrect = (event: KeyEvent) => hasSameContent(write, event, store);
  const correct = history.filter(isCorrect);
  // If the write was never announced, older events are not wrong. It is an ordinary gap, which the comparison finds.
  const since = correct.length > 0 ? -Infinity : write.writtenAt - TRAITS[store].precision;
  const wrong = history.filter(
    (event) => !isCorrect(event) && event.recordedAt < listedAfter && timeOf(event, store) >= since,
  );
  return newestUncorrected(wrong, correct, store);
}

interface Creation {
  etag: string;
  writtenAt: number;
}

/** For a key that is gone: the creation that no removal follows, if there is one. `listed` is how a listing last saw the key. */
export function unendedCreation(
  listed: Creation | undefined,
  history: readonly KeyEvent[],
  store: StoreType,
): Creation | undefined {
  const creations = history.filter(({ kind }) => kind === 'created');
  const removals = history.filter(({ kind, source }) => kind === 'removed' && source !== 'unsure');
  const last = latestOf([...creations, ...removals], store);
  if (!last) return listed;

  const listedIsNewer =
    listed && listed.writtenAt > Math.max(timeOf(last, store), last.eventTime) + TRAITS[store].precision;
  if (listedIsNewer) return listed;
  const unended = last.kind === 'created' ? last : newestUncorrected(creations, removals, store);
  return unended && { etag: unended.etag, writtenAt: unended.eventTime };
}
