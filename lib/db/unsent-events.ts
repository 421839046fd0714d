import { type RawBuilder, sql } from 'kysely';
import type { Pipeline } from '../config/pipeline.js';
import { type KeyFilter, matchesFilter } from '../model/filter.js';
import { type Database, row, rows } from './database.js';
import { isAnyOf, millis } from './fragments.js';
import { Unregistered } from './ledger.js';
import { registerPipeline } from './pipelines.js';

// The store's own events that the relay has acknowledged to MinIO, but that a sink has not accepted yet.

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

/** Returns the id of the stored event. */
export async function storeUnsent(
  db: Database,
  pipeline: Pipeline,
  { key, endsKey, record }: Omit<Unsent, 'id' | 'refusals'>,
) {
  const store = sql<{ id: number }>`
    INSERT INTO reconciler.unsent_event (pipeline_id, key, ends_key, record)
    SELECT id, ${key}, ${endsKey}, ${record} FROM reconciler.pipeline WHERE name = ${pipeline.name} AND bucket = ${pipeline.bucket}
    RETURNING id`;
  let [stored] = await rows(db, store);
  // A pattern's member is registered by its first event.
  if (!stored && pipeline.pattern) [stored] = await registerPipeline(db, pipeline).then(() => rows(db, store));
  if (!stored) throw new Unregistered(`the database no longer has pipeline ${pipeline.name}`);
  return stored.id;
}

/** The records are checked too, since a restored database reuses ids. */
export async function deleteUnsent(db: Database, events: readonly Pick<Unsent, 'id' | 'record'>[]): Promise<void> {
  if (events.length === 0) return;
  await sql`
    DELETE FROM reconciler.unsent_event
    WHERE ${isAnyOf(
      'id',
      events.map(({ id }) => id),
    )} AND record = ANY (${events.map(({ record }) => record)}::text[])`.execute(db);
}

export async function noteUnsentFailure(db: Database, id: number, error: string, refused: boolean): Promise<void> {
  await db
    .updateTable('reconciler.unsent_event')
    .set({ last_error: error, refusals: sql`refusals + ${Number(refused)}` })
    .where('id', '=', id)
    .execute();
}

/** Oldest first. `beforeRemovals` leaves out each key's events from its first removal on. */
export function unsentPage(
  db: Database,
  name: string,
  paging: { after: number; limit: number; beforeRemovals: boolean },
) {
  const followsRemoval = sql`EXISTS (
    SELECT FROM reconciler.unsent_event r WHERE (r.pipeline_id, r.key) = (e.pipeline_id, e.key) AND r.id <= e.id AND r.ends_key
  )`;
  return rows(
    db,
    sql<Unsent>`
      SELECT id, key, ends_key AS "endsKey", record, refusals FROM reconciler.unsent_event e
      WHERE pipeline_id = ${idOf(name)} AND id > ${paging.after} AND NOT (${paging.beforeRemovals} AND ${followsRemoval})
      ORDER BY id LIMIT ${paging.limit}`,
  );
}

/** The records of the key's unsent events after this one. */
export async function recordsBehind(db: Database, name: string, { id, key }: Unsent): Promise<string[]> {
  const later = db.selectFrom('reconciler.unsent_event').select('record').where('pipeline_id', '=', idOf(name));
  return (await later.where('key', '=', key).where('id', '>', id).execute()).map(({ record }) => record);
}

export async function countUnsent(db: Database, name: string): Promise<number> {
  const query = sql<{
    events: number;
  }>`SELECT count(*) AS events FROM reconciler.unsent_event WHERE pipeline_id = ${idOf(name)}`;
  return (await row(db, query)).events;
}

export async function pipelinesWithUnsent(db: Database): Promise<Set<string>> {
  const found = await rows(
    db,
    sql<{ name: string }>`
      SELECT name FROM reconciler.pipeline p WHERE EXISTS (SELECT FROM reconciler.unsent_event WHERE pipeline_id = p.id)`,
  );
  return new Set(found.map(({ name }) => name));
}

/** Moves the unsent events that match the filter to a pipeline that takes over from others. */
export async function moveUnsent(tx: Database, from: number[], to: number, filter: KeyFilter): Promise<void> {
  const stored = tx.selectFrom('reconciler.unsent_event').select(['id', 'key']).where(isAnyOf('pipeline_id', from));
  const ids = (await stored.execute()).flatMap(({ id, key }) => (matchesFilter(key, filter) ? id : []));
  await tx.updateTable('reconciler.unsent_event').set({ pipeline_id: to }).where(isAnyOf('id', ids)).execute();
}

/** For a pipeline that is forgotten. In quarantine an operator can still send its events, or discard them. */
export async function quarantineUnsent(tx: Database, pipelineId: number, reason: string): Promise<void> {
  await sql`
    WITH stored AS (DELETE FROM reconciler.unsent_event WHERE pipeline_id = ${pipelineId} RETURNING id, record)
    INSERT INTO reconciler.quarantined_message (purpose, reason, body)
    SELECT 'forward', ${reason}, convert_to(record, 'UTF8') FROM stored ORDER BY id`.execute(tx);
}

export interface UnsentState {
  events: number;
  oldestAge: number;
  error: string | null;
}

/** Null while there is none. */
export const unsentStateOf = (pipelineId: RawBuilder<unknown>) => sql<UnsentState | null>`(
  SELECT json_build_object('events', count(*), 'oldestAge', ${millis('now() - min(stored_at)')}, 'error', min(last_error))
  FROM reconciler.unsent_event WHERE pipeline_id = ${pipelineId} HAVING count(*) > 0
)`;
