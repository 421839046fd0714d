import { type RawBuilder, sql } from 'kysely';
import { SENDABLE, type Withheld } from '../model/gap-states.js';
import type { Hold, Problem } from '../support/problem.js';
import { describeProblem } from '../support/problem-text.js';
import { type Database, row, rows, transaction } from './database.js';
import { interval, NOW, problemJson, stateIn } from './fragments.js';
import { logAction, type Operator } from './operator-actions.js';
import { updatePipeline } from './pipelines.js';
import type { Found } from './runs.js';

// What stops a pipeline's gaps from being sent: an operator's pause, an automatic hold, or a pending decision.

export interface Brakes {
  /** Who paused the pipeline, and why. */
  pause: string | null;
  /** Why all gaps are held. */
  flood: Problem | null;
  /** Why inferred removals are held. */
  removals: Problem | null;
  /** An operator has allowed the pipeline to send, although the bucket has no rule for its target. */
  sendsUnsubscribed: boolean;
  /** The scheduled job's mode is observe. */
  observes: boolean;
}

export const brakesOf = (pipelineId: RawBuilder<unknown> | number) => sql<Brakes>`(
  SELECT json_build_object('pause', pause_reason, 'flood', hold, 'removals', removals_hold, 'sendsUnsubscribed', sends_unsubscribed,
    'observes', mode = 'observe')
  FROM reconciler.pipeline WHERE id = ${pipelineId}
)`;

export async function readBrakes(db: Database, pipelineId: number): Promise<Brakes> {
  return (await row(db, sql<{ brakes: Brakes }>`SELECT ${brakesOf(pipelineId)} AS brakes`)).brakes;
}

export type WithheldCounts = Partial<Record<Withheld, number>>;

export const withheldCountsOf = (pipelineId: RawBuilder<unknown> | number) => sql<WithheldCounts>`(
  SELECT coalesce(json_object_agg(withheld, gaps), '{}') FROM (
    SELECT withheld, count(*) AS gaps FROM reconciler.outbox
    WHERE pipeline_id = ${pipelineId} AND ${stateIn('state', SENDABLE)} AND withheld IS NOT NULL GROUP BY withheld
  ) counted
)`;

export async function countWithheld(db: Database, pipelineId: number): Promise<WithheldCounts> {
  return (await row(db, sql<{ counts: WithheldCounts }>`SELECT ${withheldCountsOf(pipelineId)} AS counts`)).counts;
}

/** The row `o` of the outbox, whose gap is `g`, waits for an operator, whatever the other gaps of its pipeline do. */
export const isHeldBack = (pipelineId: number) => sql<boolean>`(o.withheld IS NOT NULL
  OR (g.inferred IS TRUE AND (SELECT removals_hold IS NOT NULL FROM reconciler.pipeline WHERE id = ${pipelineId})))`;

const fedSince = (pipelineId: number) =>
  sql`(SELECT min(event_time) FROM reconciler.first_event WHERE pipeline_id = ${pipelineId})`;

/** True if the ledger has never had an original event, and more gaps were found than an unfed ledger may send. */
export const isUnfed = (pipelineId: number) => sql<boolean>`(
  SELECT unfed_gaps > reconciler.unfed_allowance() AND ${fedSince(pipelineId)} IS NULL FROM reconciler.pipeline WHERE id = ${pipelineId}
)`;

/**
 * Withholds the new gaps that exceed an unfed ledger's allowance. Once the ledger is fed, this still applies to writes
 * from before its first event. Call it in the transaction that found the gaps.
 */
export async function withholdUnfed(tx: Database, pipelineId: number, gapIds: readonly number[]): Promise<void> {
  await sql`
    WITH fed AS (SELECT ${fedSince(pipelineId)} AS since), counted AS (
      UPDATE reconciler.pipeline SET unfed_gaps = unfed_gaps + ${gapIds.length} FROM fed
      WHERE id = ${pipelineId} AND fed.since IS NULL RETURNING unfed_gaps - ${gapIds.length} AS before
    )
    UPDATE reconciler.outbox o SET withheld = 'ledger_unfed'
    FROM fed, unnest(${gapIds}::bigint[]) WITH ORDINALITY AS added (id, place)
    WHERE o.gap_id = added.id AND o.gap_id = ANY (${gapIds}::bigint[]) AND CASE
      WHEN fed.since IS NULL THEN (SELECT before FROM counted) + place > reconciler.unfed_allowance()
      ELSE o.written_at < fed.since AND NOT (SELECT latency_is_bound FROM reconciler.gap WHERE id = o.gap_id)
        AND (SELECT unfed_gaps > reconciler.unfed_allowance() FROM reconciler.pipeline WHERE id = ${pipelineId})
    END`.execute(tx);
}

/** For a pipeline that turns out to have no events to feed its ledger: its gaps so far are announcements, not losses. */
export async function takeGapsAsAnnouncements(tx: Database, pipelineId: number): Promise<void> {
  await sql`
    WITH uncounted AS (UPDATE reconciler.pipeline SET unfed_gaps = 0 WHERE id = ${pipelineId})
    UPDATE reconciler.gap SET is_announcement = true WHERE id IN (
      SELECT id FROM reconciler.gap WHERE pipeline_id = ${pipelineId} AND found_by <> 'drill' AND ${fedSince(pipelineId)} IS NULL
      FOR UPDATE SKIP LOCKED
    )`.execute(tx);
}

/** Counts resends against what an unfed ledger may send, and says how many of them may go. */
export async function allowUnfedResends(db: Database, pipelineId: number, wanted: number): Promise<number> {
  const [counted] = await rows(
    db,
    sql<{ room: number }>`
      UPDATE reconciler.pipeline SET unfed_gaps = unfed_gaps + ${wanted} WHERE id = ${pipelineId} AND ${fedSince(pipelineId)} IS NULL
      RETURNING reconciler.unfed_allowance() - (unfed_gaps - ${wanted}) AS room`,
  );
  return counted?.room ?? wanted;
}

/** Until the transaction ends, no other finder can count what the pipeline has found, and so none can add to it. */
export async function lockCounts(tx: Database, pipelineId: number): Promise<void> {
  await sql`SELECT pg_advisory_xact_lock(hashtextextended('reconciler.brake', ${pipelineId}))`.execute(tx);
}

/**
 * What `watch` has found within the last `spanMs`. The counts start anew one span after a `resume`, so that a flood that goes
 * on is held again. Each stops at `most`, so that a flood does not make it slow.
 */
export async function foundByWatch(tx: Database, pipelineId: number, spanMs: number, most: number): Promise<Found> {
  await lockCounts(tx, pipelineId);
  const since = sql`now() - ${interval(spanMs)}`;
  const start = sql`(
    SELECT greatest(${since}, max(acted_at) + ${interval(spanMs)}) FROM reconciler.operator_action
    WHERE pipeline_id = ${pipelineId} AND action = 'resume' AND acted_at <= ${since}
  )`;
  const counted = (inferred: boolean) => sql`(
    SELECT count(*) FROM (
      SELECT FROM reconciler.gap
      WHERE pipeline_id = ${pipelineId} AND found_by = 'watch' AND inferred = ${inferred} AND detected_at > ${start}
      LIMIT ${most}
    ) recent
  )`;
  const { others, removals } = await row(
    tx,
    sql<{ others: number; removals: number }>`SELECT ${counted(false)} AS others, ${counted(true)} AS removals`,
  );
  return { gaps: others + removals, removals };
}

/** A hold on all gaps replaces an operator's pause, so that the hold raises an alert. */
export async function hold(tx: Database, pipelineId: number, gaps: 'all' | 'inferred removals', why: Hold) {
  const holding =
    gaps === 'all'
      ? updatePipeline(tx, pipelineId)
          .set({ paused_at: NOW, pause_reason: null, hold: problemJson(why) })
          .where('hold', 'is', null)
      : updatePipeline(tx, pipelineId)
          .set({ removals_hold: problemJson(why) })
          .where('removals_hold', 'is', null);
  const { numUpdatedRows } = await holding.executeTakeFirstOrThrow();
  if (numUpdatedRows > 0)
    await logAction(tx, pipelineId, 'hold', { actor: 'bucket-reconciler', reason: describeProblem(why) });
}

async function pause(tx: Database, pipelineId: number, { actor, reason }: Operator): Promise<boolean> {
  const { numUpdatedRows } = await updatePipeline(tx, pipelineId)
    .set({ paused_at: NOW, pause_reason: `by ${actor}${reason ? `: ${reason}` : ''}` })
    .where('paused_at', 'is', null)
    .executeTakeFirstOrThrow();
  return numUpdatedRows > 0;
}

/** Ends a pause and every hold. A gap that waits for a setting goes on waiting. */
async function resume(tx: Database, pipelineId: number): Promise<boolean> {
  // The gaps are locked first, as everywhere, so that a drain skips them and cannot deadlock with this.
  const released = await sql`
    UPDATE reconciler.outbox SET withheld = NULL WHERE id = ANY (ARRAY(
      SELECT o.id FROM reconciler.outbox o CROSS JOIN LATERAL (SELECT FROM reconciler.gap WHERE id = o.gap_id FOR UPDATE) locked
      WHERE o.pipeline_id = ${pipelineId} AND o.withheld = 'ledger_unfed' AND o.state = 'open'
    ))`.execute(tx);
  const isUnsubscribed = sql<boolean>`(rules ->> 'state' = 'unsubscribed') IS TRUE`;
  const pipeline = await updatePipeline(tx, pipelineId)
    .set({ paused_at: null, pause_reason: null, hold: null, removals_hold: null, sends_unsubscribed: isUnsubscribed })
    .where(
      sql<boolean>`(paused_at IS NOT NULL OR removals_hold IS NOT NULL OR (${isUnsubscribed} AND NOT sends_unsubscribed))`,
    )
    .executeTakeFirstOrThrow();
  return (released.numAffectedRows ?? 0n) + pipeline.numUpdatedRows > 0;
}

/** Applies an operator's pause or resume. Returns false if the pipeline was already in that state. */
export function setPaused(db: Database, pipelineId: number, paused: boolean, operator: Operator): Promise<boolean> {
  return transaction(db, async (tx) => {
    const changed = await (paused ? pause(tx, pipelineId, operator) : resume(tx, pipelineId));
    if (changed) await logAction(tx, pipelineId, paused ? 'pause' : 'resume', operator);
    return changed;
  });
}
