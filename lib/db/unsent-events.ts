import { type RawBuilder, sql } from 'kysely';
import type { Pipeline } from '../config/pipeline.js';
import { type KeyFilter, matchesFilter } from '../model/filter.js';
import { endsKey, type ObjectEvent } from '../model/types.js';
import { type Database, row, rows } from './database.js';
import { isAnyOf, millis } from './fragments.js';
import { rowOfRegistered } from './ledger.js';

// The originals in the outbox: the store's own events that the relay has acknowledged, but that a sink has not accepted yet.

export interface Unsent {
  id: number;
  key: string;
  /** The event means that the key no longer has an object. */
  endsKey: boolean;
  /** As JSON. */
  record: string;
  refusals: number;
}

const idOf = (name: string) => sql<number>`(SELECT id FROM reconciler.pipeline WHERE name = ${name})`;

const IS_ORIGINAL = sql<boolean>`purpose = 'original'`;
const ENDS_KEY = sql`(kind = 'removed' AND was_current)`;

/** `record` is the event's, as JSON. Returns the id of the stored event. */
export async function storeUnsent(db: Database, pipeline: Pipeline, event: ObjectEvent, record: string) {
  const { key, versionId, kind, etag } = event;
  const store = sql<{ id: number }>`
    INSERT INTO reconciler.outbox (pipeline_id, purpose, key, version_id, kind, etag, written_at, was_current, message)
    SELECT id, 'original', ${key}, ${versionId}, ${kind}, ${etag}, now(), ${kind !== 'removed' || endsKey(event)}, ${record}
    FROM reconciler.pipeline WHERE name = ${pipeline.name} AND bucket = ${pipeline.bucket}
    RETURNING id`;
  return (await rowOfRegistered(db, pipeline, store)).id;
}

/** The records are checked too, since a restored database reuses ids. */
export async function deleteUnsent(db: Database, events: readonly Pick<Unsent, 'id' | 'record'>[]): Promise<void> {
  if (events.length === 0) return;
  await sql`
    DELETE FROM reconciler.outbox
    WHERE ${isAnyOf(
      'id',
      events.map(({ id }) => id),
    )} AND message = ANY (${events.map(({ record }) => record)}::text[])`.execute(db);
}

export async function noteUnsentFailure(db: Database, id: number, error: string, refused: boolean): Promise<void> {
  await db
    .updateTable('reconciler.outbox')
    .set({ last_error: error, refusals: sql`refusals + ${Number(refused)}` })
    .where('id', '=', id)
    .execute();
}

/** A key's originals, by the index `outbox_due`. */
const ofKey = (pipelineId: RawBuilder<unknown>, key: RawBuilder<unknown> | string) =>
  sql`(pipeline_id, state, purpose, run_id, key) = (${pipelineId}, 'open', 'original', 0, ${key})`;

/** Oldest first. `beforeRemovals` leaves out each key's events from its first removal on. */
export function unsentPage(
  db: Database,
  name: string,
  paging: { after: number; limit: number; beforeRemovals: boolean },
) {
  const followsRemoval = sql`EXISTS (
    SELECT FROM reconciler.outbox r
    WHERE ${ofKey(sql`e.pipeline_id`, sql`e.key`)} AND (r.id <= e.id AND ${ENDS_KEY}) IS TRUE OFFSET 0
  )`;
  return rows(
    db,
    sql<Unsent>`
      SELECT id, key, ${ENDS_KEY} AS "endsKey", message AS record, refusals FROM reconciler.outbox e
      WHERE pipeline_id = ${idOf(name)} AND ${IS_ORIGINAL} AND id > ${paging.after} AND NOT (${paging.beforeRemovals} AND ${followsRemoval})
      ORDER BY id LIMIT ${paging.limit}`,
  );
}

/** The records of the key's unsent events after this one. */
export async function recordsBehind(db: Database, name: string, { id, key }: Unsent): Promise<string[]> {
  const later = sql<{ message: string }>`
    SELECT message FROM reconciler.outbox WHERE ${ofKey(idOf(name), key)} AND (id > ${id}) IS TRUE`;
  return (await rows(db, later)).map(({ message }) => message);
}

export async function countUnsent(db: Database, name: string): Promise<number> {
  const query = sql<{
    events: number;
  }>`SELECT count(*) AS events FROM reconciler.outbox WHERE pipeline_id = ${idOf(name)} AND ${IS_ORIGINAL}`;
  return (await row(db, query)).events;
}

export async function pipelinesWithUnsent(db: Database): Promise<Set<string>> {
  const found = await rows(
    db,
    sql<{ name: string }>`
      SELECT name FROM reconciler.pipeline p WHERE EXISTS (SELECT FROM reconciler.outbox WHERE pipeline_id = p.id AND ${IS_ORIGINAL})`,
  );
  return new Set(found.map(({ name }) => name));
}

/** Moves the unsent events that match the filter to a pipeline that takes over from others. */
export async function moveUnsent(tx: Database, from: number[], to: number, filter: KeyFilter): Promise<void> {
  const stored = tx
    .selectFrom('reconciler.outbox')
    .select(['id', 'key'])
    .where(isAnyOf('pipeline_id', from))
    .where(IS_ORIGINAL);
  const ids = (await stored.execute()).flatMap(({ id, key }) => (matchesFilter(key, filter) ? id : []));
  await tx.updateTable('reconciler.outbox').set({ pipeline_id: to }).where(isAnyOf('id', ids)).execute();
}

/** For a pipeline that is forgotten. In quarantine an operator can still send its events, or discard them. */
export async function quarantineUnsent(tx: Database, pipelineId: number, reason: string): Promise<void> {
  await sql`
    WITH stored AS (DELETE FROM reconciler.outbox WHERE pipeline_id = ${pipelineId} AND ${IS_ORIGINAL} RETURNING id, message)
    INSERT INTO reconciler.quarantined_message (purpose, reason, body)
    SELECT 'forward', ${reason}, convert_to(message, 'UTF8') FROM stored ORDER BY id`.execute(tx);
}

export interface UnsentState {
  events: number;
  oldestAge: number;
  error: string | null;
}

/** Null while there is none. */
export const unsentStateOf = (pipelineId: RawBuilder<unknown>) => sql<UnsentState | null>`(
  SELECT json_build_object('events', count(*), 'oldestAge', ${millis('now() - min(queued_at)')}, 'error', min(last_error))
  FROM reconciler.outbox WHERE pipeline_id = ${pipelineId} AND ${IS_ORIGINAL} HAVING count(*) > 0
)`;
