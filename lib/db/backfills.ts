import { sql } from 'kysely';
import type { Write } from '../model/types.js';
import { type Database, row, transaction } from './database.js';
import { writeRows } from './fragments.js';
import { isLeased, RUN_LEASE, revokeLease, runLease } from './leases.js';
import { logAction, type Operator } from './operator-actions.js';
import { dropRanges, type Run } from './runs.js';

export interface Backfill extends Pick<Run, 'id' | 'state' | 'sent'> {
  pipelineId: number;
  pipeline: string;
  /** A process holds its lease. */
  alive: boolean;
}

const selectBackfills = (db: Database) =>
  db
    .selectFrom('reconciler.run as r')
    .innerJoin('reconciler.pipeline as p', 'p.id', 'r.pipeline_id')
    .select(['r.id', 'r.state', 'r.sent', 'p.id as pipelineId', 'p.name as pipeline', isLeased(RUN_LEASE).as('alive')])
    .where('r.kind', '=', 'backfill');

export function findBackfill(db: Database, id: number): Promise<Backfill | undefined> {
  return selectBackfills(db).where('r.id', '=', id).executeTakeFirst();
}

export function unfinishedBackfills(db: Database): Promise<Backfill[]> {
  return selectBackfills(db).where('r.state', '=', 'running').orderBy('r.id').execute();
}

/**
 * Ends a backfill, and counts the unsent gaps that it deletes: left in place, they would hide the same writes from a
 * later run. Taking the lease away stops a process that still works on it.
 */
export function cancelBackfill(db: Database, { id, pipelineId }: Backfill, operator: Operator): Promise<number> {
  return transaction(db, async (tx) => {
    await revokeLease(tx, runLease(id));
    const markEnded = await dropRanges(tx, [id]);
    const { unsent } = await row(
      tx,
      sql<{ unsent: number }>`
        WITH deleted AS (
          DELETE FROM reconciler.gap WHERE (state = 'open' AND cardinality(sent_at) = 0) IS TRUE AND id = ANY (ARRAY(
            SELECT gap_id FROM reconciler.outbox o
            WHERE (pipeline_id, state, purpose, run_id) = (${pipelineId}, 'open', 'backfill', ${id})
              AND NOT EXISTS (SELECT FROM reconciler.run WHERE id = ANY (o.wanted_by) AND state = 'running')
          ))
          RETURNING id
        ), dequeued AS (
          DELETE FROM reconciler.outbox WHERE gap_id = ANY (ARRAY(SELECT id FROM deleted))
        ), replays AS (
          DELETE FROM reconciler.outbox WHERE (pipeline_id, state, purpose, run_id) = (${pipelineId}, 'open', 'replay', ${id})
        )
        SELECT count(*) AS unsent FROM deleted`,
    );
    await markEnded('cancelled');
    await logAction(tx, pipelineId, 'backfill cancel', operator, { run: id, unsent });
    return unsent;
  });
}

/** Writes that this replay has sent already are left out. */
export async function queueReplay(tx: Database, pipelineId: number, runId: number, writes: readonly Write[]) {
  if (writes.length === 0) return;
  await sql`
    INSERT INTO reconciler.outbox (pipeline_id, purpose, run_id, key, version_id, kind, etag, written_at, was_current)
    SELECT ${pipelineId}, 'replay', ${runId}, w.key, w.version_id, w.kind, w.etag, w.written_at, w.was_current FROM ${writeRows(writes)}
    WHERE NOT EXISTS (
      SELECT FROM reconciler.ledger l
      WHERE (l.pipeline_id, l.key, l.version_id, l.event_time, l.replay_id)
        = (${pipelineId}, w.key, w.version_id, w.written_at, ${String(runId)})
      OFFSET 0
    )
    ORDER BY w.place`.execute(tx);
}
