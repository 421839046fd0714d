import { type RawBuilder, sql } from 'kysely';
import type { Pipeline } from '../config/pipeline.js';
import { UNFINISHED } from '../model/gap-states.js';
import { type DatedKey, MOST_RECENT_KEYS, RECENT_MS } from '../model/recent-keys.js';
import type { Kind, ObjectEvent, Receipt, Write } from '../model/types.js';
import type { Period } from '../model/window.js';
import { Failure } from '../support/errors.js';
import { type Database, databaseNow, LockConflict, row, rows, transaction } from './database.js';
import { hidesReturns } from './feeds.js';
import { COUNT, gapOfWrite, interval, millis, NOW, stateIn, timestamp, writeRows } from './fragments.js';
import { saveOrigin } from './origins.js';
import { registerPipeline } from './pipelines.js';

/** The evidence that an event was delivered: our own send, the consumer's record, or a copy of the events. */
export type Recorder = 'sink' | 'consumer' | 'import';

/** All that the ledger keeps of an event. */
export type Recordable = Omit<ObjectEvent, 'bucket' | 'tenant' | 'record'> & { receipt?: Receipt };

/**
 * What to add to a receipt's time to put it on the database's clock. The clock is read before its answer arrives, so
 * the sum errs early, which at worst costs a duplicate. Erring late would hide that two senders' events crossed.
 */
async function clockOffset(db: Database): Promise<number> {
  return (await databaseNow(db)) - performance.now();
}

async function toJson(db: Database, events: readonly Recordable[]): Promise<string> {
  const offset = events.some(({ receipt }) => receipt) ? await clockOffset(db) : 0;
  const batch = events
    .filter(({ kind }) => kind !== null)
    .map(({ key, versionId, etag, sequencer, kind, eventTime, fromListing, replayId, receipt }) => {
      const sender = receipt?.sender;
      const sentAfter = receipt && receipt.sentAfter + offset;
      return { key, versionId, etag, sequencer, kind, eventTime, fromListing, replayId, sender, sentAfter };
    });
  return JSON.stringify(batch);
}

/** Puts deliveries in the ledger, closes the gaps that they repair, and counts the first deliveries. */
export async function recordEvents(
  db: Database,
  pipelineId: number,
  recorder: Recorder,
  events: readonly Recordable[],
): Promise<number> {
  const record = sql<{ firsts: number }>`
    SELECT reconciler.record_events(${pipelineId}, ${recorder}, ${await toJson(db, events)}) AS firsts`;
  return (await row(db, record)).firsts;
}

/** The database lacks a pipeline that this process has registered. */
export class Unregistered extends Failure {}

/** Runs a statement that gives a row only if the pipeline is registered. A pattern's member is registered by its first event. */
export async function rowOfRegistered<T>(db: Database, pipeline: Pipeline, statement: RawBuilder<T>): Promise<T> {
  let [found] = await rows(db, statement);
  if (!found && pipeline.pattern) [found] = await registerPipeline(db, pipeline).then(() => rows(db, statement));
  if (found) return found;
  throw new Unregistered(`the database no longer has pipeline ${pipeline.name}: was it restored, or made anew?`);
}

/**
 * Like `recordEvents`, for long-running processes. They keep no id, since a restored or recreated database may renumber
 * its pipelines. With `hurry` the commit does not wait for the disk, so a Postgres crash can lose the rows and cause
 * duplicates. `lockWaitMs` limits the wait for each row that another transaction holds.
 */
export async function recordByName(
  db: Database,
  pipeline: Pipeline,
  recorder: Recorder,
  events: readonly Recordable[],
  { hurry = false, lockWaitMs = 0 } = {},
): Promise<number> {
  const haste = hurry ? sql`set_config('synchronous_commit', 'off', true),` : sql``;
  const patience = lockWaitMs ? sql`set_config('lock_timeout', ${String(lockWaitMs)}, true),` : sql``;
  const { name, bucket } = pipeline;
  const recording = sql`reconciler.record_events(id, ${recorder}, ${await toJson(db, events)})`;
  // If the sink hides returned messages, its acceptance proves no delivery. The feed's reader records what did arrive.
  const isUnproven = recorder === 'sink' && hidesReturns(pipeline);
  const firsts = isUnproven ? sql`CASE WHEN ${isUnproven} THEN 0 ELSE ${recording} END` : recording;
  const record = sql<{ firsts: number }>`
    SELECT ${haste} ${patience} ${firsts} AS firsts
    FROM reconciler.pipeline WHERE name = ${name} AND bucket = ${bucket}`;
  const recorded = await rowOfRegistered(db, pipeline, record);
  await saveOrigin(db, pipeline);
  return recorded.firsts;
}

/** Well below `deadlock_timeout`, so that in a deadlock it is never the consumer's transaction that fails. */
const BATCH_LOCK_WAIT_MS = 200;

/**
 * Like `recordByName`, but skips the events that a consumer's open transaction is recording. If that transaction
 * commits, the ledger has them. If not, a run finds them missing, which costs a duplicate.
 */
export async function recordUnlocked(
  db: Database,
  pipeline: Pipeline,
  recorder: Recorder,
  events: readonly Recordable[],
  { hurry = false } = {},
): Promise<number> {
  const attempt = (some: readonly Recordable[], lockWaitMs: number) =>
    recordByName(db, pipeline, recorder, some, { hurry, lockWaitMs }).catch((error) =>
      error instanceof LockConflict ? undefined : Promise.reject(error),
    );
  async function inHalves(some: readonly Recordable[]): Promise<number> {
    const firsts = await attempt(some, 1);
    if (firsts !== undefined) return firsts;
    if (some.length > 1) {
      const half = some.length >> 1;
      return (await inHalves(some.slice(0, half))) + (await inHalves(some.slice(half)));
    }
    // Consumers lock only rows, so wait for any lock on a whole table to end before skipping the event.
    await transaction(db, (tx) =>
      sql`LOCK reconciler.pipeline, reconciler.gap, reconciler.outbox, reconciler.ledger IN ROW EXCLUSIVE MODE`.execute(
        tx,
      ),
    );
    return (await attempt(some, 1)) ?? 0;
  }
  return (await attempt(events, BATCH_LOCK_WAIT_MS)) ?? inHalves(events);
}

/** Whether the ledger shows that the key was written, or removed, after this time. */
export async function hasEventAfter(
  db: Database,
  name: string,
  { key, kind, eventTime }: Pick<ObjectEvent, 'key' | 'kind' | 'eventTime'>,
): Promise<boolean> {
  const found = sql`
    SELECT FROM reconciler.ledger WHERE pipeline_id = (SELECT id FROM reconciler.pipeline WHERE name = ${name})
      AND key = ${key} AND kind = ${kind} AND event_time > ${timestamp(eventTime)} LIMIT 1`;
  // An event without a time has no place in the order.
  return eventTime > 0 && (await rows(db, found)).length > 0;
}

/** Takes writes as delivered without an event, and counts them. A write that is a known gap stays one. */
export async function adoptWrites(
  db: Database,
  pipelineId: number,
  source: 'adopted' | 'assumed',
  writes: readonly Write[],
): Promise<number> {
  if (writes.length === 0) return 0;
  const { numAffectedRows } = await sql`
    INSERT INTO reconciler.ledger (pipeline_id, key, version_id, etag, sequencer, kind, event_time, from_listing, source)
    SELECT DISTINCT ON (w.key, w.version_id) ${pipelineId}, w.key, w.version_id, w.etag, '', w.kind, w.written_at, true, ${source}
    FROM ${writeRows(writes)}
    WHERE NOT EXISTS (
      SELECT FROM reconciler.gap g WHERE ${gapOfWrite(pipelineId)} AND (${stateIn('g.state', UNFINISHED)}) IS TRUE OFFSET 0
    )
    ON CONFLICT (pipeline_id, key, version_id, etag, sequencer, kind) DO UPDATE
    SET event_time = excluded.event_time, from_listing = true, source = excluded.source, recorded_at = excluded.recorded_at
  `.execute(db);
  return Number(numAffectedRows);
}

/** Deletes all events of these keys. */
export async function forgetKeys(db: Database, pipelineId: number, keys: readonly { key: string }[]): Promise<void> {
  if (keys.length === 0) return;
  await sql`DELETE FROM reconciler.ledger WHERE pipeline_id = ${pipelineId} AND key = ANY (${keys.map(({ key }) => key)}::text[])`.execute(
    db,
  );
}

const isUnsentIn = (
  pipelineId: number,
  { from, to }: Period,
) => sql<boolean>`pipeline_id = ${pipelineId} AND state = 'open'
  AND NOT inferred AND written_at >= ${timestamp(from)} AND written_at < ${timestamp(to)}`;

/** Counts the unsent gaps of writes in [from, to). */
export async function countUnsentIn(db: Database, pipelineId: number, span: Period): Promise<number> {
  const gaps = db.selectFrom('reconciler.gap').where(isUnsentIn(pipelineId, span));
  return (await gaps.select(COUNT).executeTakeFirstOrThrow()).count;
}

/** Dismisses those gaps, and counts them. */
export async function dismissSpan(db: Database, pipelineId: number, span: Period, reason: string): Promise<number> {
  const { numUpdatedRows } = await db
    .updateTable('reconciler.gap')
    .set({ state: 'dismissed', closed_at: NOW, reason })
    .where(isUnsentIn(pipelineId, span))
    .executeTakeFirstOrThrow();
  return Number(numUpdatedRows);
}

/** The time of the ledger's first original event of each kind. A kind that has had no event is left out. */
export async function readFirstEvents(db: Database, pipelineIds: number[]): Promise<Partial<Record<Kind, number>>> {
  const firsts = await db
    .selectFrom('reconciler.first_event')
    .select(['kind', millis('min(event_time)').as('time')])
    .where('pipeline_id', 'in', pipelineIds)
    .groupBy('kind')
    .execute();
  return Object.fromEntries(firsts.map(({ kind, time }) => [kind, time]));
}

/** Notes how far back a file's events reach. */
export async function noteImport(db: Database, name: string, oldest: number): Promise<void> {
  await sql`
    UPDATE reconciler.pipeline SET imported_from = ${timestamp(oldest)}
    WHERE name = ${name} AND (imported_from > ${timestamp(oldest)}) IS NOT FALSE`.execute(db);
}

/** The time of the ledger's first original event, or of an older one from a file. Infinity if it has had none. */
export async function oldestEventTime(db: Database, pipelineId: number): Promise<number> {
  const oldest = sql<{ time: number | null }>`
    SELECT ${millis('min(event_time)')} AS time FROM (
      SELECT event_time FROM reconciler.first_event WHERE pipeline_id = ${pipelineId} AND event_time > 'epoch'
      UNION ALL SELECT imported_from FROM reconciler.pipeline WHERE id = ${pipelineId}
    ) times`;
  return (await row(db, oldest)).time ?? Infinity;
}

/** Null when no consumer, import or table has recorded anything after `since`. */
export async function lastRecordByConsumer(db: Database, pipelineId: number, since: Date): Promise<number | null> {
  const { last } = await db
    .selectFrom('reconciler.ledger')
    .select(millis<number | null>('max(recorded_at)').as('last'))
    .where('pipeline_id', '=', pipelineId)
    .where('source', 'in', ['consumer', 'import', 'table'])
    .where('recorded_at', '>', since)
    .executeTakeFirstOrThrow();
  return last;
}

/** The last creations that were delivered or are known to be lost, or only those whose own event was delivered. */
export function recentCreations(
  db: Database,
  pipelineId: number,
  which: 'all' | 'originals' = 'all',
): Promise<DatedKey[]> {
  return rows(
    db,
    sql<DatedKey>`
      (
        SELECT key, kind, ${millis('event_time')} AS "writtenAt" FROM reconciler.ledger
        WHERE pipeline_id = ${pipelineId} AND kind = 'created' AND (${which === 'all'} OR NOT from_listing)
          AND recorded_at > greatest(now() - ${interval(RECENT_MS)}, (
          -- All pipelines share the index, and a quiet one must not read a day of the others' rows in every turn.
          SELECT recorded_at FROM reconciler.ledger ORDER BY recorded_at DESC OFFSET 100000 LIMIT 1
        ))
        ORDER BY recorded_at DESC LIMIT ${MOST_RECENT_KEYS}
      ) UNION ALL (
        SELECT key, kind, ${millis('written_at')} FROM reconciler.gap WHERE pipeline_id = ${pipelineId} AND state = 'open'
          AND ${which === 'all'}
        ORDER BY id DESC LIMIT ${MOST_RECENT_KEYS}
      )`,
  );
}
