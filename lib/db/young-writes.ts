import { sql } from 'kysely';
import type { Write } from '../model/types.js';
import { type Database, rows } from './database.js';
import { interval, millis, timestamp, writeRows } from './fragments.js';
import { underRangesOf } from './ranges.js';

// A key that is rewritten more often than `grace` is within its grace at every run, so runs remember such keys.

/** A write within its grace whose event has not come yet. */
export interface YoungWrite {
  write: Write;
  /**
   * If an earlier run saw the key without an original event, the time since which it has had none. Otherwise, the time
   * of this write.
   */
  silentSince: number;
}

/** The writes whose event is not in the ledger. A re-emit only moves `silentSince` forward to the re-emit's event time. */
export async function silentAmong(
  db: Database,
  pipelineId: number,
  writes: readonly Write[],
  precision: number,
): Promise<YoungWrite[]> {
  if (writes.length === 0) return [];
  const eventsOfKey = sql`FROM reconciler.ledger l WHERE (l.pipeline_id, l.key, l.version_id) = (${pipelineId}, w.key, '')`;
  const found = await rows(
    db,
    sql<{ place: number; silentSince: number }>`
      SELECT place, ${millis('least(w.written_at, earlier.since)')} AS "silentSince" FROM ${writeRows(writes)}
      LEFT JOIN LATERAL (
        SELECT greatest(y.written_at, said.last_own) AS since FROM reconciler.young_write y, LATERAL (
          SELECT bool_or(NOT from_listing) AS has_original, max(event_time) AS last_own
          ${eventsOfKey} AND event_time >= y.written_at - ${interval(precision)}
        ) said
        WHERE (y.pipeline_id, y.key) = (${pipelineId}, w.key) AND said.has_original IS NOT TRUE OFFSET 0
      ) earlier ON true
      WHERE NOT EXISTS (SELECT ${eventsOfKey} AND event_time >= w.written_at - ${interval(precision)} OFFSET 0)`,
  );
  return found.map(({ place, silentSince }) => ({ write: writes[place - 1] as Write, silentSince }));
}

export async function noteYoungWrites(tx: Database, pipelineId: number, young: readonly YoungWrite[]): Promise<void> {
  if (young.length === 0) return;
  const since = young.map(({ write, silentSince }) => ({ ...write, writtenAt: silentSince }));
  await sql`
    INSERT INTO reconciler.young_write (pipeline_id, key, written_at)
    SELECT DISTINCT ON (key) ${pipelineId}, key, written_at FROM ${writeRows(since)} ORDER BY key
    ON CONFLICT (pipeline_id, key) DO UPDATE SET written_at = excluded.written_at, seen_at = excluded.seen_at`.execute(
    tx,
  );
}

/**
 * Call this once a run has listed all its ranges. A key that the run did not find within its grace was compared like
 * any other key, so it can be forgotten.
 */
export async function forgetAgedWrites(db: Database, pipelineId: number, run: { id: number; startedAt: number }) {
  const aged = underRangesOf(
    run.id,
    (isUnder) => sql`
      SELECT ctid AS place FROM reconciler.young_write
      WHERE pipeline_id = ${pipelineId} AND ${isUnder} AND seen_at < ${timestamp(run.startedAt)} FOR UPDATE SKIP LOCKED`,
  );
  await sql`DELETE FROM reconciler.young_write WHERE ctid = ANY (ARRAY(${aged}))`.execute(db);
}
