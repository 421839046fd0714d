import { sql } from 'kysely';
import type { Pipeline } from '../config/pipeline.js';
import { queryOf } from '../config/shared-settings.js';
import type { GapState } from '../model/gap-states.js';
import { UNFINISHED } from '../model/gap-states.js';
import { reemitSequencer } from '../model/order.js';
import type { Write } from '../model/types.js';
import { type Database, row, rows } from './database.js';
import { lockableGapsOf, millis, stateIn, writeRows } from './fragments.js';

// What our own database keeps of the application's table.

/** True if the query that the job last stored in the `pipeline` row is this pipeline's query. */
function hasQueryOf(pipeline: Pipeline) {
  const { feedQuery, feedDatabase } = queryOf(pipeline);
  return sql`(coalesce(shared_settings ->> 'feedQuery', ''), coalesce(shared_settings ->> 'feedDatabase', '')) = (${feedQuery}, ${feedDatabase})`;
}

/** A removal without a marker has the identity of the creation that it ends, and is recorded right after that. */
const asRecorded = (write: Write): Write =>
  write.kind === 'removed' && !write.versionId ? { ...write, etag: '', writtenAt: write.writtenAt + 1 } : write;

/** Closes the gaps of writes that the application has processed. The ledger keeps only the answers of the job's own query. */
export async function recordProcessed(
  db: Database,
  pipelineId: number,
  pipeline: Pipeline,
  writes: readonly Write[],
): Promise<void> {
  if (writes.length === 0) return;
  const recorded = writes.map(asRecorded);
  // A row has no sequencer. The write's time stands in for one, so that a key's history keeps its order.
  const sequencers = recorded.map((write) => reemitSequencer(write, '', 'minio'));
  const awaitsRow = sql`${stateIn('g.state', UNFINISHED)} AND NOT (g.corrects AND g.state = 'open')`;
  await sql`
    WITH closed AS (
      UPDATE reconciler.gap SET state = CASE WHEN cardinality(sent_at) > 0 THEN 'repaired' ELSE 'late' END,
        original_seen_at = coalesce(original_seen_at, CASE WHEN cardinality(sent_at) = 0 THEN now() END),
        closed_at = now()
      WHERE id = ANY (${lockableGapsOf(pipelineId, writes, awaitsRow)})
    )
    INSERT INTO reconciler.ledger (pipeline_id, key, version_id, etag, sequencer, kind, event_time, from_listing, source)
    SELECT ${pipelineId}, key, version_id, etag, s.sequencer, kind, written_at, true, 'table'
    FROM ${writeRows(recorded)} JOIN unnest(${sequencers}::text[]) WITH ORDINALITY s (sequencer, place) USING (place)
    WHERE (SELECT ${hasQueryOf(pipeline)} FROM reconciler.pipeline WHERE id = ${pipelineId})
    ORDER BY key, version_id, etag, s.sequencer, kind
    ON CONFLICT DO NOTHING`.execute(db);
}

/** Those of the keys of which one of these ledgers has any creation. */
export async function knownKeys(db: Database, pipelineIds: number[], keys: readonly string[]): Promise<Set<string>> {
  if (keys.length === 0) return new Set();
  const known = await rows(
    db,
    sql<{ name: string }>`
      SELECT name FROM unnest(${keys}::text[]) name
      WHERE EXISTS (SELECT FROM reconciler.ledger WHERE pipeline_id = ANY (${pipelineIds}::integer[]) AND key = name AND kind = 'created' OFFSET 0)`,
  );
  return new Set(known.map(({ name }) => name));
}

export type SentGap = Write & { id: number; state: GapState };

/** The gaps that were sent and wait for the consumer, or have waited in vain. */
export async function* unconfirmedGaps(db: Database, pipelineId: number): AsyncGenerator<SentGap[]> {
  for (const state of ['sent', 'exhausted'] as const) {
    for (let after = 0; ; ) {
      const gaps = await rows(
        db,
        sql<SentGap>`
          SELECT id, state, key, version_id AS "versionId", kind, etag, ${millis('written_at')} AS "writtenAt", was_current AS current
          FROM reconciler.gap
          WHERE pipeline_id = ${pipelineId} AND state = ${sql.lit(state)} AND cardinality(sent_at) > 0 AND id > ${after}
          ORDER BY id LIMIT 1000`,
      );
      if (gaps.length === 0) break;
      yield gaps;
      after = gaps.at(-1)?.id ?? after;
    }
  }
}

/** Whether this is the job's query, and one of its rows has ever matched an object. */
export async function hasMatched(db: Database, pipelineId: number, pipeline: Pipeline): Promise<boolean> {
  const asking = sql<{ matched: boolean }>`
    SELECT EXISTS (
      SELECT FROM reconciler.pipeline p JOIN reconciler.first_event e ON e.pipeline_id = p.id
      WHERE p.id = ${pipelineId} AND ${hasQueryOf(pipeline)}
    ) AS matched`;
  return (await row(db, asking)).matched;
}

/** Records that the query has matched. The ledger then counts as fed since the epoch, as a table also covers the past. */
export async function noteMatched(db: Database, pipelineId: number, pipeline: Pipeline): Promise<void> {
  await sql`
    INSERT INTO reconciler.first_event (pipeline_id, kind, event_time)
    SELECT id, 'created', 'epoch' FROM reconciler.pipeline WHERE id = ${pipelineId} AND ${hasQueryOf(pipeline)}`.execute(
    db,
  );
}

/** Call this before storing the job's query. A changed query has not matched yet, and must be run for every key. */
export async function forgetOtherQuery(tx: Database, pipelineId: number, pipeline: Pipeline): Promise<void> {
  await sql`
    WITH changed AS (
      UPDATE reconciler.pipeline SET checked_filter = NULL, unfed_gaps = 0, table_error = NULL, query_mismatch = NULL
      WHERE id = ${pipelineId} AND NOT ${hasQueryOf(pipeline)} RETURNING id
    )
    DELETE FROM reconciler.first_event WHERE pipeline_id IN (SELECT id FROM changed)`.execute(tx);
}

/** The job's query so far, if it had one. */
export async function storedQuery(db: Database, pipelineId: number): Promise<string | undefined> {
  const asking = sql<{
    query: string | null;
  }>`SELECT shared_settings ->> 'feedQuery' AS query FROM reconciler.pipeline WHERE id = ${pipelineId}`;
  return (await rows(db, asking))[0]?.query || undefined;
}

/** The creations that are in the ledger because the application's table had a row for them, a page at a time. */
export async function* answeredWrites(db: Database, pipelineId: number): AsyncGenerator<Write[]> {
  for (let after = { key: '', versionId: '', etag: '', sequencer: '' }; ; ) {
    const page = await rows(
      db,
      sql<Write & { sequencer: string }>`
        SELECT key, version_id AS "versionId", kind, etag, sequencer, ${millis('event_time')} AS "writtenAt", true AS current
        FROM reconciler.ledger
        WHERE pipeline_id = ${pipelineId} AND source = 'table' AND kind = 'created'
          AND (key, version_id, etag, sequencer) > (${after.key}, ${after.versionId}, ${after.etag}, ${after.sequencer})
        ORDER BY key, version_id, etag, sequencer LIMIT 10000`,
    );
    const last = page.at(-1);
    if (!last) return;
    yield page;
    after = last;
  }
}

export async function forgetAnswers(db: Database, pipelineId: number, writes: readonly Write[]): Promise<void> {
  if (writes.length === 0) return;
  await sql`
    DELETE FROM reconciler.ledger l USING ${writeRows(writes)}
    WHERE (l.pipeline_id, l.key, l.version_id, l.etag, l.event_time) = (${pipelineId}, w.key, w.version_id, w.etag, w.written_at)
      AND l.source = 'table' AND l.kind = 'created'`.execute(db);
}

export async function noteTableProblems(
  db: Database,
  pipelineId: number,
  { error = null, mismatch = null }: { error?: string | null; mismatch?: string | null },
): Promise<void> {
  await sql`
    UPDATE reconciler.pipeline SET table_error = ${error}, query_mismatch = ${mismatch}
    WHERE id = ${pipelineId} AND (table_error, query_mismatch) IS DISTINCT FROM (${error}, ${mismatch})`.execute(db);
}
