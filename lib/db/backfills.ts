import { sql } from 'kysely';
import type { Write } from '../model/types.js';
import { type Database, rows, transaction } from './database.js';
import { COUNT, isAnyOf, writeRows } from './fragments.js';
import { gapOutbox, type RetryPolicy } from './gap-outbox.js';
import { isLed, revokeLease, runLease } from './leases.js';
import { logAction, type Operator } from './operator-actions.js';
import { type Due, FAILED_NOW, nextInLane, type Outbox, WRITE_COLUMNS } from './outbox.js';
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
    .select(['r.id', 'r.state', 'r.sent', 'p.id as pipelineId', 'p.name as pipeline', isLed('r.id').as('alive')])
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
    await tx.deleteFrom('reconciler.replay').where('run_id', '=', id).execute();
    const { numDeletedRows } = await tx
      .deleteFrom('reconciler.gap as g')
      .where((gap) => gap.and({ pipeline_id: pipelineId, run_id: id, state: 'open', origin: 'backfill' }))
      .where(sql<boolean>`cardinality(sent_at) = 0`)
      .where(sql<boolean>`NOT EXISTS (SELECT FROM reconciler.run WHERE id = ANY (g.wanted_by) AND state = 'running')`)
      .executeTakeFirstOrThrow();
    await markEnded('cancelled');
    const unsent = Number(numDeletedRows);
    await logAction(tx, pipelineId, 'backfill cancel', operator, { run: id, unsent });
    return unsent;
  });
}

const isOfBackfill = (runId: number) =>
  sql<boolean>`g.state = 'open' AND g.withheld IS NULL AND (g.run_id = ${runId} OR ${runId} = ANY (g.wanted_by))`;

export function backfillOutbox(db: Database, policy: RetryPolicy, runId: number): Outbox {
  const ours = isOfBackfill(runId);
  return gapOutbox(db, policy, () => ({
    'first attempts': ours,
    resends: undefined,
    backfill: undefined,
    retries: ours,
  }));
}

/** Writes that this replay has sent already are left out. */
export async function queueReplay(tx: Database, pipelineId: number, runId: number, writes: readonly Write[]) {
  if (writes.length === 0) return;
  await sql`
    INSERT INTO reconciler.replay (run_id, key, version_id, kind, etag, written_at, was_current)
    SELECT ${runId}, w.key, w.version_id, w.kind, w.etag, w.written_at, w.was_current FROM ${writeRows(writes)}
    WHERE NOT EXISTS (
      SELECT FROM reconciler.ledger l
      WHERE (l.pipeline_id, l.key, l.version_id, l.event_time, l.replay_id)
        = (${pipelineId}, w.key, w.version_id, w.written_at, ${String(runId)})
      OFFSET 0
    )
    ORDER BY w.place`.execute(tx);
}

/** A write that is refused or withheld is abandoned. After any other failure it stays queued for a resumed replay. */
export function replayOutbox(db: Database, { turnBeganAt }: RetryPolicy, runId: number): Outbox {
  return {
    replayId: runId,
    async due(asking) {
      if (asking.lane !== 'first attempts' && asking.lane !== 'retries') return [];
      return rows(
        db,
        sql<Due>`
          SELECT ${WRITE_COLUMNS}, 'open' AS state, 'backfill' AS origin, ${turnBeganAt}::float8 AS "foundAt",
            NULL AS withheld, false AS announced, false AS inferred, false AS corrects, false AS reopened,
            false AS outlived, NULL AS message, 0 AS sends, true AS "usesAttempt"
          FROM reconciler.replay g WHERE g.run_id = ${runId} AND coalesce(g.run_id, 0) = ${runId} AND ${nextInLane(asking, turnBeganAt)}`,
      );
    },
    async apply(tx, { prepared, sent, closed, withheld, failed }) {
      const ended = [...sent, ...closed, ...withheld, ...failed.filter(({ refused }) => refused)].map(({ id }) => id);
      const kept = failed.filter(({ refused }) => !refused).map(({ id }) => id);
      if (ended.length > 0) await tx.deleteFrom('reconciler.replay').where(isAnyOf('id', ended)).execute();
      if (kept.length > 0)
        await tx
          .updateTable('reconciler.replay')
          .set({ failed_at: sql`${FAILED_NOW}` })
          .where(isAnyOf('id', kept))
          .execute();
      return new Map([...prepared.map(({ id }) => id), ...ended, ...kept].map((id) => [id, null]));
    },
  };
}

/** Counts the gaps and replay writes that a backfill has found but not yet sent. */
export async function countUnsent(db: Database, pipelineId: number, runId: number): Promise<number> {
  const gaps = db.selectFrom('reconciler.gap as g').where('pipeline_id', '=', pipelineId).where(isOfBackfill(runId));
  const writes = db.selectFrom('reconciler.replay').where('run_id', '=', runId);
  const { count: unsentGaps } = await gaps.select(COUNT).executeTakeFirstOrThrow();
  return unsentGaps + (await writes.select(COUNT).executeTakeFirstOrThrow()).count;
}
