import { moveGap } from '../db/findings.js';
import { historiesOf } from '../db/key-history.js';
import type { Recordable } from '../db/ledger.js';
import { eventsOf, highestSequencers } from '../db/ledger-lookups.js';
import type { OutboxRow } from '../db/outbox.js';
import type { Closing, Prepared, Withholding } from '../db/settlement.js';
import { ENDS_MARKER, GAP_MARKER, REPLAY_MARKER, renderReemit } from '../messages/render.js';
import { isCovered } from '../model/cover.js';
import { fixedPrefix } from '../model/filter.js';
import { isScheduled } from '../model/gap-states.js';
import { type KeyEvent, unendedCreation, wrongLastEvent } from '../model/last-event.js';
import { reemitSequencer, removalSequencer } from '../model/order.js';
import { announcedIn, eventNamesOf, HEAD_EVENT, rulesFor } from '../model/rules.js';
import { currentPeriods } from '../model/scope.js';
import type { StoreType } from '../model/traits.js';
import type { LedgerEvent, ObjectDetails, Receipt, Write } from '../model/types.js';
import { HEADER_PRECISION_MS } from '../store/client.js';
import { asListed, confirmWrite, isStillGone, type LookUp, lookUpLimit, tagsOf } from '../store/head.js';
import { relister, relistOne } from '../store/minio/relist.js';
import { batched } from '../support/concurrency.js';
import type { Job } from './job.js';
import { readRendering } from './origin.js';
import { type Answer, askTable, hasTable } from './table/ask.js';
import { objectionTo, periodsOf } from './withhold.js';

/** The message that this drain last rendered for the same key. */
export interface Predecessor {
  sequencer: string;
  writtenAt: number;
}

interface Judged {
  events: LedgerEvent[];
  closing: Closing['state'] | undefined;
}

interface Known extends Judged {
  /** The message's sequencer must be higher than this sequencer from the ledger. */
  highest: string;
}

type Verdict = Closing | Withholding | { row: OutboxRow; details?: ObjectDetails | undefined };

/** Whether the gap is the removal of a whole key. `watch` also finds removals of a single version. */
const endsKey = ({ inferred, versionId }: OutboxRow) => inferred && !versionId;

/** How the ledger alone closes a gap, if it does. Once a gap is sent, its original no longer closes it. */
function closingOf(
  gap: OutboxRow,
  events: LedgerEvent[],
  history: KeyEvent[],
  store: StoreType,
): Closing['state'] | undefined {
  const late = gap.state === 'open' ? 'late' : undefined;
  if (!endsKey(gap))
    return isCovered(gap, events, store) && !(gap.corrects && wrongLastEvent(gap, history, store)) ? late : undefined;
  const creation = unendedCreation(gap, history, store);
  if (!creation) return late;
  return creation.etag === gap.etag && creation.writtenAt === gap.writtenAt && !gap.outlived ? undefined : 'superseded';
}

async function closingsByTable(job: Job, gaps: OutboxRow[]): Promise<Map<OutboxRow, Closing['state']>> {
  // A correction makes up for a message that we sent. The table's rows cannot show that, so the table is not asked.
  const asked = gaps.filter(({ corrects, purpose }) => !corrects && purpose !== 'replay');
  const answers = hasTable(job) ? await askTable(job, asked) : [];
  const closings = { processed: 'late', outdated: 'superseded' } as Partial<Record<Answer, Closing['state']>>;
  return new Map(
    answers.flatMap((answer, index) => (closings[answer] ? [[asked[index] as OutboxRow, closings[answer]]] : [])),
  );
}

/** Decides for each gap whether it is closed by what has reached the application since the gap was found. */
export async function judgeByLedger(job: Job, gaps: OutboxRow[]): Promise<Judged[]> {
  const { db, pipelineId, store } = job;
  // Without versioning a key has no other write that an event could be of.
  if (store.versioning === 'off' && store.traits.omitsVersionIds) for (const gap of gaps) gap.repeatedAt = Infinity;
  const keys = gaps.flatMap(({ key, inferred, corrects }) => (inferred || corrects ? key : []));
  const [allEvents, histories] = await Promise.all([
    eventsOf(db, pipelineId, gaps, store.type),
    historiesOf(db, pipelineId, keys),
  ]);
  const historyByKey = new Map(keys.map((key, index) => [key, histories[index]]));
  const byTable = await closingsByTable(job, gaps);
  return gaps.map((gap, index) => {
    const events = allEvents[index] ?? [];
    return { events, closing: closingOf(gap, events, historyByKey.get(gap.key) ?? [], store.type) ?? byTable.get(gap) };
  });
}

/** Call this before asking the store, so that every event read here is older than the state that the store confirms. */
async function readLedger(job: Job, writes: OutboxRow[], graceEnd: number): Promise<Known[]> {
  const { db, pipelineId, store } = job;
  const { sequencers, precision } = store.traits;
  // Where sequencers are not timestamps, the re-emit of an old version must not sort after the versions that followed.
  const bounded = sequencers !== 'time' && store.versioning !== 'off';
  const [judged, highest] = await Promise.all([
    judgeByLedger(job, writes),
    highestSequencers(db, pipelineId, writes, {
      unversionedOnly: sequencers === 'time',
      // A re-emit has at least the time of its write, or of the one that its gap moves to. So most of a long history cannot matter.
      since: ({ writtenAt, inferred }) =>
        sequencers === 'time' && !inferred ? Math.min(writtenAt, graceEnd - HEADER_PRECISION_MS) : 0,
      until: ({ writtenAt, current, corrects }) =>
        bounded && !corrects ? writtenAt + (current ? precision : 0) : null,
    }),
  ]);
  return judged.map((each, index) => ({ ...each, highest: highest[index] ?? '' }));
}

/**
 * A creation that the sink has accepted before is resent without a look-up in the store. With an application's table it
 * is looked up again, because no row will ever confirm a write that was overwritten.
 */
const needsLookUp = (job: Job, { inferred, message, state }: OutboxRow) =>
  !inferred && (message === null || state !== 'sent' || hasTable(job));

function verdictFromLookUp({ store, pipeline }: Job, row: OutboxRow, { exists, details, replica }: LookUp): Verdict {
  if (!exists) return { state: 'superseded' };
  // MinIO announces no replica. But it does announce a copy of one, which is marked alike.
  const mayBeReplica = replica && !store.traits.announcesReplicas && !row.corrects && !row.seenByWatch;
  if (!mayBeReplica || pipeline.replicas === 'emit') return { row, details };
  return pipeline.replicas ? { state: 'dismissed', dismissal: 'replica' } : { withheld: 'replicas_undecided' };
}

/**
 * Returns a function that moves the gap of an overwritten write to its key's current write, and returns the moved gap.
 * Otherwise a key that is rewritten more often than the grace would have every gap superseded, and never be announced.
 */
function gapMover({ db, pipelineId, store }: Job, graceEnd: number) {
  const movedTo = new Map<string, number>();
  return async (row: OutboxRow, { events }: Known, current: Write): Promise<OutboxRow | undefined> => {
    const { gapId, key, writtenAt } = row;
    const wasAnnouncedSince =
      events.some(({ eventTime }) => eventTime >= writtenAt) || (movedTo.get(key) ?? -Infinity) >= writtenAt;
    if (gapId === null || !isScheduled(row.foundBy) || row.state !== 'open' || row.versionId || wasAnnouncedSince)
      return undefined;
    if (current.writtenAt + HEADER_PRECISION_MS < graceEnd) return undefined;
    movedTo.set(key, current.writtenAt + HEADER_PRECISION_MS);
    const write = await asListed(store, current);
    // A current write that is already past its grace is left for this turn's run to find.
    if (write !== current && write.writtenAt < graceEnd) return undefined;
    movedTo.set(key, Math.max(write.writtenAt, writtenAt));
    if (!(await moveGap(db, pipelineId, gapId, write))) return undefined;
    return { ...row, etag: write.etag, writtenAt: write.writtenAt, message: null };
  };
}

/** What is recorded of a write's message that the sink has taken. */
export function eventOf(
  { key, versionId, kind, etag, writtenAt, purpose, runId }: OutboxRow,
  sequencer: string,
  receipt: Receipt,
): Recordable {
  const ours = { eventTime: writtenAt, fromListing: true, replayId: purpose === 'replay' ? String(runId) : '' };
  return { key, versionId, kind, etag: kind === 'removed' ? '' : etag, sequencer, receipt, ...ours };
}

/** A write that is to be sent. Its sequencer may have to be higher than that of its key's previous message. */
interface Verified {
  /** The write to announce. If the gap was moved, this is its key's current write. */
  row: OutboxRow;
  render(before: Predecessor | undefined): Prepared;
}

/**
 * Returns a function that reads the ledger again, and then the object, to decide whether a write must still be sent. That
 * function throws a StoreError if the store gives no usable answer, and returns undefined once `isWanted` is false.
 */
export function verifier(job: Job) {
  const { pipeline, store } = job;
  let renderings: ReturnType<typeof readRendering> | undefined;
  const headsAreAnnounced = rulesFor(currentPeriods(job.scope.rules), [HEAD_EVENT]).length > 0;
  const graceEnd = store.http.clock.now() - pipeline.grace;
  const known = batched((writes: OutboxRow[]) => readLedger(job, writes, graceEnd));
  const relist = relister(store, fixedPrefix(pipeline));
  const limit = lookUpLimit();
  const moveOn = gapMover(job, graceEnd);

  async function askStore(row: OutboxRow, ledger: Known): Promise<Verdict> {
    const { key, versionId } = row;
    // A removal is checked before every send, because a stale one could destroy a consumer's data.
    if (row.inferred)
      return (await isStillGone(store, key, versionId || undefined)) ? { row } : { state: 'superseded' };
    if (!needsLookUp(job, row)) return { row };
    const listed = headsAreAnnounced ? await relistOne(store, row) : undefined;
    const lookUp = listed ?? (await confirmWrite(store, row, row.reopened));
    const moved = lookUp.replacedBy && (await moveOn(row, ledger, lookUp.replacedBy));
    return moved ? verdictFromLookUp(job, moved, { ...lookUp, exists: true }) : verdictFromLookUp(job, row, lookUp);
  }

  /** Of the names that a creation's event may have had, the likeliest that the bucket's rule announces. */
  function eventNameOf(row: OutboxRow): string | undefined {
    if (row.kind !== 'created') return undefined;
    const periods = periodsOf(job, row);
    return eventNamesOf(row).find((eventName) => announcedIn(periods, { ...row, eventName }) === 'all');
  }

  function sequencerOf(row: OutboxRow, { events, highest }: Known, before: Predecessor | undefined, goneAfter: number) {
    // A replay leaves no gap, and the consumer may not have recorded it, so the ledger may lack its sequencer.
    const toPass =
      before && store.traits.sequencers !== 'time' && before.writtenAt <= row.writtenAt ? before.sequencer : '';
    const last = toPass.padStart(64, '0') > highest.padStart(64, '0') ? toPass : highest;
    if (!endsKey(row)) return reemitSequencer(row, last, store.type);
    const hasOriginal = events.some(
      ({ kind, eventTime, fromListing }) => kind === 'created' && eventTime === row.writtenAt && !fromListing,
    );
    return removalSequencer(row, last, { hasOriginal, goneAfter }, store.type);
  }

  function markersOf({ gapId, runId, inferred, etag }: OutboxRow): Record<string, string> {
    if (gapId === null) return { [REPLAY_MARKER]: String(runId) };
    return { [GAP_MARKER]: String(gapId), ...(inferred && etag && { [ENDS_MARKER]: etag }) };
  }

  return async function verify(
    row: OutboxRow,
    isWanted: () => boolean,
  ): Promise<Closing | Withholding | Verified | undefined> {
    const { inferred } = row;
    const ledger = await known(row);
    if (ledger.closing && row.purpose !== 'replay') return { state: ledger.closing };
    const objection = objectionTo(job, row);
    if (objection) return objection;
    // The time is taken before the HEAD. The grace allows for clock skew between the store's nodes and its Date header.
    const goneAfter = store.http.clock.now() - HEADER_PRECISION_MS - pipeline.removalGrace;
    const relisted = needsLookUp(job, row) && isWanted() ? await relist(row) : undefined;
    const verdict = relisted
      ? verdictFromLookUp(job, row, relisted)
      : await limit(async () => (isWanted() ? askStore(row, ledger) : undefined));
    if (!verdict || !('row' in verdict)) return verdict;
    const { row: write, details } = verdict;
    renderings ??= readRendering(job).catch((error) => {
      renderings = undefined;
      throw error;
    });
    const eventName = eventNameOf(write);
    const rendering = (await renderings)(write.key, eventName ?? (eventNamesOf(write)[0] as string));
    const tags = details?.hasTags && rendering.dialect === 'ceph' ? await limit(() => tagsOf(store, write)) : undefined;
    return {
      row: write,
      render(before) {
        const sequencer = sequencerOf(write, ledger, before, goneAfter);
        const markers = markersOf(write);
        const reemit = { bucket: store.bucket, write, details, tags, inferred, eventName, sequencer, markers };
        return { sequencer, message: renderReemit(reemit, rendering) };
      },
    };
  };
}
