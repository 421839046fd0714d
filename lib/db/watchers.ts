import { sql } from 'kysely';
import { type Database, row, rows } from './database.js';
import { interval } from './fragments.js';
import { gapOutbox, type RetryPolicy } from './gap-outbox.js';
import type { Outbox } from './outbox.js';
import type { Found } from './runs.js';

// What `watch` reads and writes.

/** The names of the pipelines that have unsent gaps that belong to no run. */
export async function pipelinesWithWatchGaps(db: Database): Promise<Set<string>> {
  const found = await rows(
    db,
    sql<{ name: string }>`
      SELECT name FROM reconciler.pipeline p WHERE EXISTS (
        SELECT FROM reconciler.gap
        WHERE pipeline_id = p.id AND state = 'open' AND coalesce(run_id, 0) = 0 AND withheld IS NULL OFFSET 0
      )`,
  );
  return new Set(found.map(({ name }) => name));
}

/** The gaps that belong to no run. Resends, and messages that the sink has refused, are left to the scheduled job. */
export function watchOutbox(db: Database, policy: RetryPolicy): Outbox {
  const isOurs = sql`g.state = 'open' AND coalesce(g.run_id, 0) = 0`;
  const lanes = { 'first attempts': isOurs, retries: sql`${isOurs} AND g.attempts = 0` };
  return gapOutbox(db, policy, () => ({ ...lanes, resends: undefined, backfill: undefined }));
}

/** Adds to what all replicas have found in the current span of `spanMs`, and gives the sums. */
export function addToWatchCounts(tx: Database, pipelineId: number, more: Found, spanMs: number): Promise<Found> {
  const goesOn = sql`heard_since > now() - ${interval(spanMs)}`;
  return row(
    tx,
    sql<Found>`
      UPDATE reconciler.pipeline SET heard_since = CASE WHEN ${goesOn} THEN heard_since ELSE now() END,
        heard_gaps = ${more.gaps} + CASE WHEN ${goesOn} THEN heard_gaps ELSE 0 END,
        heard_removals = ${more.removals} + CASE WHEN ${goesOn} THEN heard_removals ELSE 0 END
      WHERE id = ${pipelineId} RETURNING heard_gaps AS gaps, heard_removals AS removals`,
  );
}
