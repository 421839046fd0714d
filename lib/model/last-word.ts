import { isLater, latestOf, sequencerValue, timeOf } from './order.js';
import { type StoreType, TRAITS } from './traits.js';
import type { LedgerEvent, Write } from './types.js';

// What a consumer believes of a key without versions. One kind orders by sequencer, another takes the last message to
// arrive, and the last word must be true for both.

/** Something that a consumer may have heard of a key. */
export interface Word extends LedgerEvent {
  /** `unsure` is a message of ours that was given up, perhaps after the sink had taken it. */
  source: 'sink' | 'consumer' | 'import' | 'table' | 'adopted' | 'assumed' | 'unsure';
  /** On the database's clock, as is `sentAfter`. */
  recordedAt: number;
  /** Both are from its receipt, and null without one. */
  sender: number | null;
  sentAfter: number | null;
}

const newestFirst = (a: Word, b: Word) => b.recordedAt - a.recordedAt;
const wasSaid = ({ source }: Word) => source !== 'adopted' && source !== 'assumed';

/** Only these two record in the order of arrival, and the one may be far behind the other. */
const inOneLine = (a: Word, b: Word) => a.source === b.source && (a.source === 'sink' || a.source === 'consumer');

/**
 * Gives a test of whether any of these answers surely arrived after a word. A message is recorded some time after it
 * arrives, so of two senders' words the later must have been sent after the other was recorded.
 */
function arrivalTest(answers: readonly Word[]): (word: Word) => boolean {
  const said = answers.filter(wasSaid).sort(newestFirst);
  const lastSent = said.reduce((last, each) => Math.max(last, each.sentAfter ?? each.recordedAt), -Infinity);
  const lastRecorded = new Map(said.reverse().map(({ sender, recordedAt }) => [sender, recordedAt]));
  return ({ sender, recordedAt }) => Math.max(lastSent, lastRecorded.get(sender) ?? -Infinity) > recordedAt;
}

/** The last word after which one or the other kind of consumer may have heard no answer. */
function lastToStand(words: readonly Word[], given: readonly Word[], store: StoreType): Word | undefined {
  const answers = given.filter(({ source }) => source !== 'unsure');
  const isFollowed = arrivalTest(answers);
  // A key may have a long history, and of each source's answers only the last by each order count.
  const lastAnswers = [...new Set(answers.map(({ source }) => source))].flatMap((source) => {
    const own = answers.filter((answer) => answer.source === source).sort(newestFirst);
    return [own[0], latestOf(own, store)] as Word[];
  });
  function stands(word: Word): boolean {
    const later = lastAnswers.filter((answer) => isLater(answer, word, store));
    const sorts = TRAITS[store].sequencers !== 'opaque' && sequencerValue(word.sequencer) !== undefined;
    if (sorts && later.length === 0) return true;
    // When a message that was given up arrived is not known, so only what was sent after that answers it.
    const goesByStore = word.source !== 'unsure' && later.some((answer) => !inOneLine(answer, word));
    return !isFollowed(word) && !goesByStore;
  }
  return words.filter(wasSaid).sort(newestFirst).find(stands);
}

/**
 * For an object that exists: a last word that says it is gone, or has other bytes.
 * A word that was recorded from `listedAfter` on may only have raced with the listing.
 */
export function falseWord(
  write: Write,
  words: readonly Word[],
  store: StoreType,
  listedAfter = Infinity,
): Word | undefined {
  const isTrue = ({ kind, etag }: Word) => kind === 'created' && etag === write.etag;
  const answers = words.filter(isTrue);
  // What came before a write that was never announced only leaves it uncovered, which is for a run's window to judge.
  const since = answers.length > 0 ? -Infinity : write.writtenAt - TRAITS[store].precision;
  const against = words.filter(
    (word) => !isTrue(word) && word.recordedAt < listedAfter && timeOf(word, store) >= since,
  );
  return lastToStand(against, answers, store);
}

interface Creation {
  etag: string;
  writtenAt: number;
}

/** For a key that is gone: the creation that is its last word, if one is. `listed` is how a listing last saw it. */
export function unendedCreation(
  listed: Creation | undefined,
  words: readonly Word[],
  store: StoreType,
): Creation | undefined {
  const creations = words.filter(({ kind }) => kind === 'created');
  const removals = words.filter(({ kind, source }) => kind === 'removed' && source !== 'unsure');
  const last = latestOf([...creations, ...removals], store);
  if (!last) return listed;

  const listedIsNewer =
    listed && listed.writtenAt > Math.max(timeOf(last, store), last.eventTime) + TRAITS[store].precision;
  if (listedIsNewer) return listed;
  const unended = last.kind === 'created' ? last : lastToStand(creations, removals, store);
  return unended && { etag: unended.etag, writtenAt: unended.eventTime };
}
