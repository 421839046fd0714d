import { type RawBuilder, sql } from 'kysely';
import { type Database, row, rows } from './database.js';
import { interval } from './fragments.js';
import { type Dueness, gapOutbox } from './gap-outbox.js';
import type { Outbox } from './outbox.js';
import type { Found } from './runs.js';

// What `watch` reads and writes.

/** Why each pipeline's stream is not heard, by name. Empty while it is. */
export type Hearing = Record<string, string>;

/** Says that a process lives. Gives its pipelines that have unsent gaps of no run. */
export async function reportWatcher(db: Database, id: string, problems: Hearing): Promise<Set<string>> {
  const found = await rows(
    db,
    sql<{ name: string }>`
      WITH forgotten AS (
        DELETE FROM reconciler.watcher WHERE id IN (
          SELECT id FROM reconciler.watcher WHERE seen_at < now() - interval '1 day' AND id <> ${id} FOR UPDATE SKIP LOCKED
        )
      ), reported AS (
        INSERT INTO reconciler.watcher VALUES (${id}, ${JSON.stringify(problems)}, now())
        ON CONFLICT (id) DO UPDATE SET problems = excluded.problems, seen_at = excluded.seen_at
        RETURNING problems
      )
      SELECT name FROM reconciler.pipeline p, reported WHERE problems ? name AND EXISTS (
        SELECT FROM reconciler.gap
        WHERE pipeline_id = p.id AND state = 'open' AND coalesce(run_id, 0) = 0 AND withheld IS NULL OFFSET 0
      )`,
  );
  return new Set(found.map(({ name }) => name));
}

export async function forgetWatcher(db: Database, id: string): Promise<void> {
  await db.deleteFrom('reconciler.watcher').where('id', '=', id).execute();
}

/** The gaps of no run. Resends, and messages that the sink has refused, are left to the pace of the scheduled job. */
export function heardOutbox(db: Database, rule: Dueness): Outbox {
  const isOurs = sql`g.state = 'open' AND coalesce(g.run_id, 0) = 0`;
  const lanes = { 'first attempts': isOurs, retries: sql`${isOurs} AND g.attempts = 0` };
  return gapOutbox(db, rule, () => ({ ...lanes, resends: undefined, backfill: undefined }));
}

/** The best that any `watch` of the last day does for a pipeline. */
export interface WatchState {
  alive: boolean;
  /** Empty while it hears the store. */
  problem: string;
}

export const watchStateOf = (name: RawBuilder<unknown> | string) => sql<WatchState | null>`(
  SELECT json_build_object('alive', alive, 'problem', problem)
  FROM reconciler.watcher, reconciler.is_alive(false, seen_at) alive, jsonb_extract_path_text(problems, ${name}::text) problem
  WHERE problem IS NOT NULL AND seen_at > now() - interval '1 day'
  ORDER BY alive DESC, problem LIMIT 1
)`;

export async function hasWatcher(db: Database, name: string): Promise<boolean> {
  return (await row(db, sql<{ has: boolean }>`SELECT ${watchStateOf(name)} IS NOT NULL AS has`)).has;
}

/** Adds to what all replicas have found in the current span of `spanMs`, and gives the sums. */
export function addToHeard(tx: Database, pipelineId: number, more: Found, spanMs: number): Promise<Found> {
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
