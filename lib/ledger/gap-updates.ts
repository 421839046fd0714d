import { type RawBuilder, sql } from 'kysely';
import { type Database, rows } from './database.js';

/** The wait for the consumer's record doubles this often at most. */
const MAX_DOUBLINGS = 6;

/**
 * Updates unfinished gaps from `u`, a JSON row for each. A row that is locked is being recorded by a consumer: waiting
 * for it could deadlock the consumer's transaction, and skipping it costs at most a duplicate.
 */
async function update<T = unknown>(
  db: Database,
  changes: readonly { id: number }[],
  columns: string,
  assignments: RawBuilder<unknown>,
): Promise<T[]> {
  if (changes.length === 0) return [];
  return rows(
    db,
    sql<T>`
      UPDATE reconciler.gap g SET ${assignments}
      FROM json_to_recordset(${JSON.stringify(changes)}) AS u (id bigint, ${sql.raw(columns)})
      CROSS JOIN LATERAL (SELECT id, state FROM reconciler.gap WHERE id = u.id FOR UPDATE SKIP LOCKED) free
      WHERE g.id = free.id AND g.id = ANY (${changes.map(({ id }) => id)}::bigint[]) AND free.state IN ('open', 'sent')
      RETURNING g.id, g.message`,
  );
}

export interface Closing {
  id: number;
  state: 'late' | 'superseded' | 'dismissed';
  reason?: string;
}

/** Closes gaps without sending them. */
export async function closeGaps(db: Database, closings: readonly Closing[]): Promise<void> {
  const assignments = sql`state = u.state, reason = u.reason, closed_at = now(),
    original_seen_at = coalesce(g.original_seen_at, CASE WHEN u.state = 'late' THEN now() END)`;
  await update(db, closings, 'state text, reason text', assignments);
}

export interface Prepared {
  id: number;
  message: string;
  sequencer: string;
}

/** Gives the stored message of each gap that may be sent: an earlier one stays, so that every attempt is the same. */
export async function storeMessages(db: Database, prepared: readonly Prepared[]): Promise<Map<number, string>> {
  const assignments = sql`message = coalesce(g.message, u.message), sequencer = coalesce(g.sequencer, u.sequencer)`;
  const stored = await update<Prepared>(db, prepared, 'message text, sequencer text', assignments);
  return new Map(stored.map(({ id, message }) => [id, message]));
}

/** Gives the ids of the gaps that it marked, whose rows are now locked. */
export async function markSent(
  db: Database,
  sent: readonly { id: number; usesAttempt: boolean }[],
): Promise<Set<number>> {
  const assignments = sql`state = 'sent', sent_at = g.sent_at || clock_timestamp(), last_error = NULL,
    attempts = g.attempts + u."usesAttempt"::integer,
    doublings = CASE WHEN g.state = 'sent' THEN least(g.doublings + 1, ${MAX_DOUBLINGS}) ELSE 0 END`;
  const marked = await update<{ id: number }>(db, sent, '"usesAttempt" boolean', assignments);
  return new Set(marked.map(({ id }) => id));
}

export interface Setback {
  id: number;
  error: string;
  /** Only a refusal of this very message does. */
  usesAttempt: boolean;
}

export async function markFailed(db: Database, setbacks: readonly Setback[], maxAttempts: number): Promise<void> {
  const assignments = sql`last_error = u.error, attempts = g.attempts + u."usesAttempt"::integer,
    state = CASE WHEN u."usesAttempt" AND g.attempts + 1 >= ${maxAttempts} THEN 'exhausted' ELSE g.state END`;
  await update(db, setbacks, 'error text, "usesAttempt" boolean', assignments);
}
