import { sql } from 'kysely';
import type { Window } from '../model/window.js';
import { type Database, rows, transaction } from './database.js';
import { interval, isAnyOf, millis, NOW, timestamp } from './fragments.js';
import { acquireLease, fenced, isLed, type Lease, runLease } from './leases.js';
import type { PageCounts } from './ranges.js';

// A scheduled run is `running` until its window is checked, over as many turns as that takes, and then `sending` until
// the end of that turn. Whatever ends a run takes a lease, and so cannot be done by a process that has stalled.

export interface RunCounts {
  gaps: number;
  /** The gaps that are inferred removals. */
  removals: number;
  sent: number;
  /** Writes that a replay could not send. */
  givenUp: number;
  worstLatency: number | null;
}

export interface Run<Plan = unknown> extends RunCounts, PageCounts, Window {
  id: number;
  kind: 'window' | 'full' | 'backfill';
  state: 'running' | 'sending' | 'succeeded' | 'failed' | 'cancelled';
  plan: Plan;
  windowChecked: boolean;
  error: string | null;
  /** On the database's clock. */
  startedAt: number;
  /** The run has been led by a later turn than the one that started it. */
  inherited: boolean;
  removalsAfter: string | null;
}

const withRanges = (column: string) =>
  sql<number>`run.${sql.ref(column)} + (SELECT coalesce(sum(k.${sql.ref(column)}), 0)::bigint FROM reconciler.key_range k WHERE run_id = run.id)`;

const selectRuns = <Plan>(db: Database) =>
  db
    .selectFrom('reconciler.run')
    .select(['id', 'kind', 'state', 'gaps', 'removals', 'sent', 'error'])
    .select([
      'window_checked as windowChecked',
      withRanges('listed').as('listed'),
      withRanges('checked').as('checked'),
      withRanges('before_coverage').as('beforeCoverage'),
      'given_up as givenUp',
      'removals_after as removalsAfter',
      sql<Plan>`plan`.as('plan'),
      sql<boolean>`coalesce(turn_began_at > started_at, true)`.as('inherited'),
      millis<number | null>('window_start').as('from'),
      millis('window_end').as('to'),
      millis('started_at').as('startedAt'),
      millis<number | null>('worst_latency').as('worstLatency'),
    ])
    .orderBy('id')
    .$castTo<Run<Plan>>();

export async function readRun<Plan>(db: Database, id: number): Promise<Run<Plan>> {
  return (await selectRuns<Plan>(db).where('id', '=', id).executeTakeFirstOrThrow()) as Run<Plan>;
}

/** A pipeline's scheduled runs that are unfinished, or that started since a time. Oldest first. */
export async function scheduledRuns<Plan>(db: Database, pipelineId: number, since: number): Promise<Run<Plan>[]> {
  const query = selectRuns<Plan>(db)
    .where('pipeline_id', '=', pipelineId)
    .where('kind', '<>', 'backfill')
    .where((run) => run.or([sql<boolean>`state IN ('running', 'sending')`, run('started_at', '>=', timestamp(since))]))
    .where(sql<boolean>`plan ? 'filter'`);
  return (await query.execute()) as Run<Plan>[];
}

export async function insertRun<Plan>(
  db: Database,
  pipelineId: number,
  { kind, from, to, plan }: Pick<Run<Plan>, 'kind' | 'from' | 'to' | 'plan'>,
): Promise<Run<Plan>> {
  const window = { window_start: timestamp(from), window_end: timestamp(to) };
  const { id } = await db
    .insertInto('reconciler.run')
    .values({ pipeline_id: pipelineId, kind, state: 'running', ...window, plan: JSON.stringify(plan) })
    .returning('id')
    .executeTakeFirstOrThrow();
  return readRun(db, id);
}

/** Records a turn's failure as a separate row, because the affected run, if there is one, is not finished. */
export async function insertFailure(
  db: Database,
  pipelineId: number,
  error: string,
  run?: Pick<Run, 'kind' | 'from' | 'to'>,
): Promise<void> {
  const window = { window_start: timestamp(run?.from), window_end: timestamp(run?.to) };
  await db
    .insertInto('reconciler.run')
    .values({
      pipeline_id: pipelineId,
      kind: run?.kind ?? 'window',
      state: 'failed',
      ...window,
      error,
      finished_at: NOW,
    })
    .execute();
}

const updateRun = (db: Database, id: number) => db.updateTable('reconciler.run').where('id', '=', id);

/**
 * Takes the lead of a scheduled run, unless a live process has it. Other senders then hold back the gaps that the run
 * finds in this turn.
 */
export function leadRun(db: Database, id: number, turnBeganAt: number, leaseMs: number): Promise<Lease | undefined> {
  return transaction(db, async (tx) => {
    const lease = await acquireLease(tx, runLease(id), leaseMs);
    if (lease)
      await updateRun(tx, id)
        .where('state', '=', 'running')
        .set({ turn_began_at: timestamp(turnBeganAt) })
        .execute();
    return lease;
  });
}

export async function noteRemovalsAfter(tx: Database, id: number, key: string): Promise<void> {
  await updateRun(tx, id).set({ removals_after: key }).execute();
}

/** Adds to a run's counts, and gives the totals. */
export function addToRun(
  db: Database,
  id: number,
  more: Partial<RunCounts>,
): Promise<Pick<Run, 'state' | 'gaps' | 'removals'>> {
  const { gaps = 0, removals = 0, sent = 0, givenUp = 0 } = more;
  return updateRun(db, id)
    .set((run) => ({
      gaps: run('gaps', '+', gaps),
      removals: run('removals', '+', removals),
      sent: run('sent', '+', sent),
      given_up: run('given_up', '+', givenUp),
      worst_latency: run.fn('greatest', ['worst_latency', interval(more.worstLatency)]),
    }))
    .returning(['state', 'gaps', 'removals'])
    .executeTakeFirstOrThrow();
}

/**
 * Step one of ending runs: drops their ranges, so that a process still listing them can commit nothing more. Returns
 * step two, which must come last in the transaction, and which does not change a run that has already ended.
 */
export async function dropRanges(tx: Database, ids: readonly number[]) {
  const counts = await rows(
    tx,
    sql`
      WITH dropped AS (DELETE FROM reconciler.key_range WHERE ${isAnyOf('run_id', ids)} RETURNING *)
      SELECT id, coalesce(sum(listed), 0) AS listed, coalesce(sum(checked), 0) AS checked,
        coalesce(sum(before_coverage), 0) AS before_coverage
      FROM unnest(${ids}::bigint[]) id LEFT JOIN dropped ON run_id = id GROUP BY id`,
  );
  return async function markEnded(state: 'succeeded' | 'failed' | 'cancelled', error?: string): Promise<void> {
    await sql`
      UPDATE reconciler.run r
      SET state = ${state}, error = ${error ?? null}, finished_at = now(), listed = r.listed + k.listed,
        checked = r.checked + k.checked, before_coverage = r.before_coverage + k.before_coverage
      FROM json_to_recordset(${JSON.stringify(counts)}) k (id bigint, listed bigint, checked bigint, before_coverage bigint)
      WHERE r.id = k.id AND ${isAnyOf('r.id', ids)} AND r.state IN ('running', 'sending')`.execute(tx);
  };
}

/** Ends the run whose lease this is. With an error it has failed. */
export function finishRun(db: Database, lease: Lease, id: number, error?: string): Promise<void> {
  return fenced(db, lease, async (tx) => {
    const markEnded = await dropRanges(tx, [id]);
    await markEnded(error ? 'failed' : 'succeeded', error);
  });
}

/** Gives up runs that have no more to add. Call it in a fenced transaction. */
export async function supersedeRuns(tx: Database, ids: readonly number[]): Promise<void> {
  if (ids.length === 0) return;
  const markEnded = await dropRanges(tx, ids);
  await markEnded('cancelled', 'a later run took its place');
}

/**
 * If every range of the run was listed to its end, raises the watermark and cancels the older runs that this run makes
 * redundant. The watermark does not cover keys outside the last full run's filter, so under a new filter only a full
 * run raises it.
 */
export function completeWindow(
  db: Database,
  lease: Lease,
  pipelineId: number,
  { id, kind, plan }: Run<{ filter: unknown; startedAt: number }>,
): Promise<void> {
  const filter = JSON.stringify(plan.filter);
  const isListed = sql`id = ${id} AND state = 'running'
    AND NOT EXISTS (SELECT FROM reconciler.key_range WHERE run_id = ${id} AND NOT done)`;
  return fenced(db, lease, async (tx) => {
    const outdone = await tx
      .selectFrom('reconciler.run')
      .select('id')
      .where('pipeline_id', '=', pipelineId)
      .where(sql<boolean>`state = 'running' AND id < ${id} AND plan -> 'filter' = ${filter}`)
      .where('kind', 'in', ['window', kind])
      .where(sql<boolean>`EXISTS (SELECT FROM reconciler.run WHERE ${isListed})`)
      .execute();
    await supersedeRuns(
      tx,
      outdone.map((run) => run.id),
    );
    // `startedAt` is on the store's clock.
    await sql`
      WITH checked AS (
        UPDATE reconciler.run SET state = 'sending', window_checked = true
        WHERE ${isListed}
        RETURNING *
      )
      UPDATE reconciler.pipeline p
      SET watermark = greatest(r.window_end, CASE
          -- One in the store's future was left by a clock that ran ahead.
          WHEN p.watermark <= ${timestamp(plan.startedAt)} OR p.watermark_by_database > r.started_at THEN p.watermark
        END),
        watermark_by_database = greatest(p.watermark_by_database, r.started_at - (${timestamp(plan.startedAt)} - r.window_end)),
        last_full_at = CASE WHEN r.kind = 'full' THEN r.started_at ELSE p.last_full_at END,
        checked_filter = ${filter}
      FROM checked r
      WHERE p.id = r.pipeline_id AND (r.kind = 'full' OR coalesce(p.checked_filter = ${filter}, true))`.execute(tx);
  });
}

/** Whether a living process leads any run or backfill of the pipeline. */
export async function hasLedRun(db: Database, pipelineId: number): Promise<boolean> {
  const led = db.selectFrom('reconciler.run').select('id').where('pipeline_id', '=', pipelineId);
  return (await led.where(sql<boolean>`state IN ('running', 'sending')`).where(isLed('id')).execute()).length > 0;
}

/** What the brakes count. */
export type Found = Pick<Run, 'gaps' | 'removals'>;

/** What the pipeline's running scheduled runs have found so far. Until the transaction ends, no other call adds to it. */
export async function foundSoFar(tx: Database, pipelineId: number): Promise<Found> {
  await sql`SELECT pg_advisory_xact_lock(hashtextextended('reconciler.brake', ${pipelineId}))`.execute(tx);
  const total = (column: string) => sql<number>`coalesce(sum(${sql.ref(column)}), 0)::bigint`;
  return tx
    .selectFrom('reconciler.run')
    .select([total('gaps').as('gaps'), total('removals').as('removals')])
    .where('pipeline_id', '=', pipelineId)
    .where(sql<boolean>`state = 'running' AND kind <> 'backfill'`)
    .executeTakeFirstOrThrow();
}
