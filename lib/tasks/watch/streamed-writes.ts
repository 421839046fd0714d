import { foundByWatch } from '../../db/brakes.js';
import { databaseNow, transaction } from '../../db/database.js';
import { type Finding, findingOf, openGaps } from '../../db/findings.js';
import { historiesOf } from '../../db/key-history.js';
import { noteDeleted } from '../../db/live-keys.js';
import { compare } from '../../engine/compare.js';
import type { Job } from '../../engine/job.js';
import { openScope } from '../../engine/open-scope.js';
import { countFound, pullBrakes } from '../../engine/scheduled-run.js';
import { hasTable, unprocessed } from '../../engine/table/ask.js';
import { unendedCreation } from '../../model/last-event.js';
import { timeOf } from '../../model/order.js';
import { announcedIn, wasInForce } from '../../model/rules.js';
import type { StoreType } from '../../model/traits.js';
import { isSealedEtag, type Kind, type ObjectEvent, type Write } from '../../model/types.js';
import { lookUpLimit, versionsOf } from '../../store/head.js';
import { ignoreStoreError } from '../../store/store-error.js';
import { endsWithin } from '../../support/concurrency.js';

// What `watch` does with the writes from the store's live stream, once their grace is over.

export interface StreamedWrite extends Write {
  /** The event's own time, on the store's clock. */
  announcedAt: number;
  /** A removal that leaves no delete marker, and so nothing to list. */
  erased: boolean;
  eventName: string;
}

export function streamedWriteOf(event: ObjectEvent, kind: Kind, store: StoreType): StreamedWrite {
  const { key, versionId, etag, eventTime: announcedAt } = event;
  const eventName = String(event.record.eventName);
  const erased = kind === 'removed' && !eventName.endsWith('DeleteMarkerCreated');
  const writtenAt = erased ? announcedAt : timeOf({ ...event, kind }, store);
  return { key, versionId, kind, etag, writtenAt, current: true, announcedAt, erased, eventName };
}

/**
 * How many of a key's last writes are kept. Only the last can be repaired, but the winner of a race need not be last in
 * the stream.
 */
const LAST_WRITES = 8;
const VERSIONS_SEARCHED = 100;
const LONGEST_LOOK_MS = 2000;
/** A write whose time is further from its event's was given that time by its writer. */
const BACK_DATED_MS = 60_000;

/**
 * Returns the writes newest first, like a listing. Each write costs a read of its key's recent events, so only the last
 * few of a busy key are kept.
 */
function lastWrites(streamed: readonly StreamedWrite[]): StreamedWrite[] {
  const counts = new Map<string, number>();
  return streamed.toReversed().filter(({ key, versionId }) => {
    const count = versionId ? 0 : (counts.get(key) ?? 0) + 1;
    counts.set(key, count);
    return count <= LAST_WRITES;
  });
}

/**
 * Looks up the write's own time, since MinIO before 2023-10-24 put the event's time in the sequencer. Undefined if the
 * write is gone. If the look-up fails, the event's time is kept, and a run may send the write once more.
 */
async function asListed({ store, table }: Job, write: StreamedWrite): Promise<StreamedWrite | undefined> {
  const listing = versionsOf(store, write.key, VERSIONS_SEARCHED).catch(ignoreStoreError);
  const versions = (await endsWithin(LONGEST_LOOK_MS, listing)) && (await listing);
  if (!versions) return write;
  const hasItsBytes = ({ etag, writtenAt }: Write) =>
    etag === write.etag || (isSealedEtag(write.etag) && writtenAt === write.writtenAt);
  const listed = versions.find(
    (each) => each.versionId === write.versionId && each.kind === write.kind && hasItsBytes(each),
  );
  if (listed)
    return {
      ...write,
      etag: listed.etag,
      writtenAt: listed.writtenAt,
      current: listed.current || !table,
      size: listed.size,
    };
  return write.versionId ? write : undefined;
}

async function missingOf(
  job: Job,
  writes: StreamedWrite[],
): Promise<{ missing: StreamedWrite[]; unproven: Set<Write> }> {
  const first = await compare(job, writes);
  // With a table, the write is looked up too: its object may have been overwritten since, and the row updated.
  const isUnsure = ({ erased, etag, writtenAt, announcedAt }: StreamedWrite) =>
    !erased && (writtenAt === announcedAt || isSealedEtag(etag) || hasTable(job));
  if (!first.missing.some(isUnsure)) return first;
  const limit = lookUpLimit();
  const known = await Promise.all(
    first.missing.map((write) => (isUnsure(write) ? limit(() => asListed(job, write)) : write)),
  );
  return compare(job, known.filter((write) => write !== undefined).reverse());
}

/**
 * The deletions without a version id that the consumer has not received. Each takes the identity of the creation that it
 * ends, as in a run, so that `watch` and a run open the same gap. `now` is on the database's clock.
 */
async function unannounced(
  { db, pipelineId, store }: Job,
  deletions: StreamedWrite[],
  now: number,
): Promise<StreamedWrite[]> {
  const histories = await historiesOf(
    db,
    pipelineId,
    deletions.map(({ key }) => key),
  );
  return deletions.flatMap((deletion, index) => {
    const { announcedAt } = deletion;
    const history = histories[index] ?? [];
    const removals = history.filter(({ kind, source }) => kind === 'removed' && source !== 'unsure');
    if (removals.some(({ fromListing, eventTime }) => !fromListing && eventTime >= announcedAt)) return [];
    const creation = unendedCreation(undefined, history, store.type);
    if (creation) return creation.writtenAt > announcedAt ? [] : { ...deletion, ...creation };
    const age = store.http.clock.now() - announcedAt;
    return removals.some(({ recordedAt }) => now - recordedAt <= age) ? [] : deletion;
  });
}

/** Keeps the writes that the pipeline is responsible for. The live stream has every event, whatever the bucket's rule. */
async function inScope(job: Job, streamed: StreamedWrite[]): Promise<StreamedWrite[]> {
  if (streamed.some(({ announcedAt }) => announcedAt > job.rulesReadAt)) Object.assign(job, await openScope(job, true));
  const { filter, rules } = job.scope;
  return streamed.filter((write) => {
    const periods = rules.periods.filter((period) => wasInForce(period, write.announcedAt, 0));
    return filter.events.includes(write.kind) && announcedIn(periods, write) !== 'none';
  });
}

/** Commits the writes that the ledger lacks as gaps, and counts the new gaps. `streamed` is in the order of the stream. */
export async function commitStreamed(job: Job, streamed: readonly StreamedWrite[]): Promise<number> {
  const { db, pipeline, pipelineId, store } = job;
  const writes: StreamedWrite[] = [];
  const deletions = new Map<string, StreamedWrite>();
  for (const each of lastWrites(streamed)) {
    // The deletion of one version ends only the row that names it.
    if (each.erased && each.versionId && hasTable(job)) writes.push({ ...each, current: false });
    else if (!each.erased || each.versionId) writes.push(each);
    else if (!deletions.has(each.key)) deletions.set(each.key, each);
  }
  const turnBeganAt = await databaseNow(db);
  const [{ missing, unproven }, deleted] = await Promise.all([
    missingOf(job, writes),
    unannounced(job, [...deletions.values()], turnBeganAt),
  ]);
  const lost = await inScope(job, [...missing, ...(await unprocessed(job, deleted)).keys()]);
  if (lost.length === 0) return 0;

  const findings = lost.map((write): Finding => {
    const { erased, writtenAt, announcedAt } = write;
    // A gap whose `written_at` is not when it happened counts in the hour of its finding.
    const isBound = erased || Math.abs(announcedAt - writtenAt) > BACK_DATED_MS;
    const latency = Math.max(0, store.http.clock.now() - announcedAt);
    return Object.assign(findingOf(write, 'watch', latency, isBound), {
      inferred: erased,
      isAnnouncement: unproven.has(write),
    });
  });
  const { maxInterval, holdAbove, maxRemovals } = pipeline;
  return transaction(db, async (tx) => {
    await noteDeleted(
      tx,
      pipelineId,
      lost.flatMap(({ key, erased, versionId }) => (erased && !versionId && deletions.get(key)) || []),
    );
    const added = await openGaps(tx, { pipelineId, turnBeganAt }, findings);
    if (added.length === 0) return 0;
    const more = countFound(added);
    // The count includes the gaps that were just added.
    const recent = await foundByWatch(tx, pipelineId, maxInterval, Math.max(holdAbove, maxRemovals) + more.gaps + 1);
    const before = { gaps: recent.gaps - more.gaps, removals: recent.removals - more.removals };
    await pullBrakes(tx, job, { watchSpanMs: maxInterval }, [before], added);
    return added.length;
  });
}
