import { type RawBuilder, sql } from 'kysely';
import type { Window } from '../model/window.js';
import type { Problem } from '../support/problem.js';
import { type Database, row, rows } from './database.js';
import { interval, isAnyOf, millis, problemJson, timestamp } from './fragments.js';
import { acquireLease, fenced, isLeased, type Lease, RUN_LEASE, revokeLease, runLease } from './leases.js';
import { lockingRanges, type PageCounts, RANGE_LEASE } from './ranges.js';

// A scheduled run is `running` until its last range is done, over as many turns as that takes, and then `sending` until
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
  problem: Problem | null;
  /** On the database's clock. */
  startedAt: number;
  /** It was left unfinished, so it may have waited for a later turn. */
  wasInterrupted: boolean;
}

const withRanges = (column: string) =>
  sql<number>`run.${sql.ref(column)} + (SELECT coalesce(sum(k.${sql.ref(column)}), 0)::bigint FROM reconciler.key_range k WHERE run_id = run.id)`;

const selectRuns = <Plan>(db: Database) =>
  db
    .selectFrom('reconciler.run')
    .select(['id', 'kind', 'state', 'gaps', 'removals', 'sent', 'problem'])
    .select([
      'window_checked as windowChecked',
      withRanges('listed').as('listed'),
      withRanges('checked').as('checked'),
      withRanges('before_coverage').as('beforeCoverage'),
      'given_up as givenUp',
      sql<Plan>`plan`.as('plan'),
      sql<boolean>`interrupted_at IS NOT NULL`.as('wasInterrupted'),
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

/** A pipeline's scheduled runs that are unfinished, that started since a time, or that are among `ids`. Oldest first. */
export async function scheduledRuns<Plan>(
  db: Database,
  pipelineId: number,
  since: number,
  ids: number[],
): Promise<Run<Plan>[]> {
  const query = selectRuns<Plan>(db)
    .where('pipeline_id', '=', pipelineId)
    .where('kind', '<>', 'backfill')
    .where((run) =>
      run.or([
        sql<boolean>`state IN ('running', 'sending')`,
        run('started_at', '>=', timestamp(since)),
        isAnyOf('id', ids),
      ]),
    );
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

/** Logs a turn that failed before it had a run, or that leaves `run` unfinished. */
export async function logFailedAttempt(
  db: Database,
  pipelineId: number,
  problem: Problem,
  run?: Pick<Run, 'kind' | 'from' | 'to'>,
): Promise<void> {
  await sql`
    INSERT INTO reconciler.failed_attempt (pipeline_id, kind, window_start, window_end, problem)
    VALUES (${pipelineId}, ${run?.kind ?? 'window'}, ${timestamp(run?.from)}, ${timestamp(run?.to)}, ${problemJson(problem)})`.execute(
    db,
  );
}

/** A pipeline's latest runs, with its failed attempts among them as the view `runs` has them. */
export function latestRuns(
  pipelineId: RawBuilder<unknown>,
  { limit, withBackfills = false }: { limit: number; withBackfills?: boolean },
): RawBuilder<unknown> {
  return sql`(
    (
      SELECT id, kind, state, window_checked, started_at, finished_at, ${withRanges('listed')} AS listed, gaps, sent, problem,
        plan ? 'sweep' AS is_sweep
      FROM reconciler.run WHERE pipeline_id = ${pipelineId} AND (${withBackfills} OR kind <> 'backfill')
      ORDER BY started_at DESC LIMIT ${limit}
    ) UNION ALL (
      SELECT id, kind, 'failed', false, failed_at, failed_at, 0, 0, 0, problem, false
      FROM reconciler.failed_attempt WHERE pipeline_id = ${pipelineId} ORDER BY failed_at DESC LIMIT ${limit}
    )
    ORDER BY started_at DESC LIMIT ${limit}
  )`;
}

const updateRun = (db: Database, id: number) => db.updateTable('reconciler.run').where('id', '=', id);

/** A living process works on a range of the run `r`. */
const IS_LISTED_NOW = sql`EXISTS (SELECT FROM reconciler.key_range k WHERE run_id = r.id AND ${isLeased(RANGE_LEASE)})`;

/**
 * Marks those of the runs as interrupted that are unfinished, and that no process works on. What they found before `at` may
 * then be sent. Says whether there were any.
 */
export async function interruptIdleRuns(db: Database, ids: number[], at?: number): Promise<boolean> {
  if (ids.length === 0) return false;
  const interrupting = sql`
    UPDATE reconciler.run r SET interrupted_at = greatest(interrupted_at, coalesce(${timestamp(at)}, now()))
    WHERE ${isAnyOf('id', ids)} AND state = 'running' AND NOT ${IS_LISTED_NOW} RETURNING id`;
  return (await rows(db, interrupting)).length > 0;
}

function addingTo(db: Database, id: number, more: Partial<RunCounts>) {
  const { gaps = 0, removals = 0, sent = 0, givenUp = 0 } = more;
  return updateRun(db, id).set((run) => ({
    gaps: run('gaps', '+', gaps),
    removals: run('removals', '+', removals),
    sent: run('sent', '+', sent),
    given_up: run('given_up', '+', givenUp),
    worst_latency: run.fn('greatest', ['worst_latency', interval(more.worstLatency)]),
  }));
}

export async function addToRun(db: Database, id: number, more: Partial<RunCounts>): Promise<void> {
  await addingTo(db, id, more).execute();
}

/** What the brakes count. `removals` are those of the gaps that are inferred removals. */
export type Found = Pick<Run, 'gaps' | 'removals'>;

/** What the unfinished scheduled runs of the pipeline of a row `run` have found. */
const FOUND_TOGETHER = sql<Found>`(
  SELECT json_build_object('gaps', coalesce(sum(gaps), 0), 'removals', coalesce(sum(removals), 0)) FROM reconciler.run other
  WHERE pipeline_id = run.pipeline_id AND state = 'running' AND kind <> 'backfill'
)`;

/** Like `addToRun`, and gives the run's totals, and what it and the runs that overlap it had found before. */
export function addFoundToRun(
  db: Database,
  id: number,
  more: Partial<RunCounts>,
): Promise<Found & { state: Run['state']; togetherBefore: Found }> {
  return addingTo(db, id, more)
    .returning(['state', 'gaps', 'removals', FOUND_TOGETHER.as('togetherBefore')])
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
      WITH dropped AS (
        DELETE FROM reconciler.key_range WHERE (run_id, number) IN (${lockingRanges(isAnyOf('run_id', ids))}) RETURNING *
      )
      SELECT id, coalesce(sum(listed), 0) AS listed, coalesce(sum(checked), 0) AS checked,
        coalesce(sum(before_coverage), 0) AS before_coverage, coalesce(sum(list_calls), 0) AS list_calls
      FROM unnest(${ids}::bigint[]) id LEFT JOIN dropped ON run_id = id GROUP BY id`,
  );
  return async function markEnded(state: 'succeeded' | 'failed' | 'cancelled', problem?: Problem): Promise<void> {
    await sql`
      UPDATE reconciler.run r
      SET state = ${state}, problem = ${problemJson(problem)}, finished_at = now(), listed = r.listed + k.listed,
        checked = r.checked + k.checked, before_coverage = r.before_coverage + k.before_coverage,
        list_calls = r.list_calls + k.list_calls
      FROM json_to_recordset(${JSON.stringify(counts)})
        k (id bigint, listed bigint, checked bigint, before_coverage bigint, list_calls bigint)
      WHERE r.id = k.id AND ${isAnyOf('r.id', ids)} AND r.state IN ('running', 'sending')`.execute(tx);
  };
}

/** Ends the run whose lease this is. With a problem it has failed. */
export function finishRun(db: Database, lease: Lease, id: number, problem?: Problem): Promise<void> {
  return fenced(db, lease, async (tx) => {
    const markEnded = await dropRanges(tx, [id]);
    await markEnded(problem ? 'failed' : 'succeeded', problem);
  });
}

/** Gives up runs that have no more to add. Call it in a fenced transaction. */
export async function supersedeRuns(tx: Database, ids: readonly number[]): Promise<void> {
  if (ids.length === 0) return;
  const markEnded = await dropRanges(tx, ids);
  await markEnded('cancelled', { code: 'error', text: 'a later run took its place' });
}

/**
 * Call this under the lease of a run's last range. It raises the watermark, cancels the older runs that this run makes
 * redundant, and gives the lease under which the run is ended. Undefined if the run was cancelled meanwhile.
 * The run is then no longer `running`, which releases its rows in the outbox: see `IS_RELEASED` there.
 * The watermark does not cover keys outside the last full run's filter, so under a new filter only a full run raises it.
 */
export function closeWindow(
  db: Database,
  rangeLease: Lease,
  pipelineId: number,
  { id, kind, plan }: Run<{ filter: unknown; startedAt: number }>,
): Promise<Lease | undefined> {
  const filter = JSON.stringify(plan.filter);
  return fenced(db, rangeLease, async (tx) => {
    const lease = await acquireLease(tx, runLease(id), rangeLease.durationMs);
    const closing = sql`UPDATE reconciler.key_range SET done = true, problem = NULL WHERE run_id = ${id} AND is_last RETURNING run_id`;
    if (!lease) return undefined;
    if ((await rows(tx, closing)).length === 0) return void (await revokeLease(tx, lease.name));
    const outdone = await tx
      .selectFrom('reconciler.run')
      .select('id')
      .where('pipeline_id', '=', pipelineId)
      .where(sql<boolean>`state = 'running' AND id < ${id} AND plan -> 'filter' = ${filter}`)
      .where('kind', 'in', ['window', kind])
      .execute();
    await supersedeRuns(
      tx,
      outdone.map((run) => run.id),
    );
    // `startedAt` is on the store's clock.
    await sql`
      WITH checked AS (
        UPDATE reconciler.run SET state = 'sending', window_checked = true
        WHERE id = ${id} AND state = 'running'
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
    return lease;
  });
}

/** Whether a living process works on any run or backfill of the pipeline. */
export async function hasLiveRun(db: Database, pipelineId: number): Promise<boolean> {
  const asking = sql<{ isLive: boolean }>`
    SELECT EXISTS (
      SELECT FROM reconciler.run r WHERE pipeline_id = ${pipelineId} AND state IN ('running', 'sending') AND (
        ${isLeased(RUN_LEASE)} OR ${IS_LISTED_NOW}
      )
    ) AS "isLive"`;
  return (await row(db, asking)).isLive;
}
