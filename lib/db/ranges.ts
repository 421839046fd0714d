import { type RawBuilder, sql } from 'kysely';
import { endOfPrefix, type KeySpan, type PlannedSpan } from '../model/keys.js';
import { UNPACED_WRITES } from '../model/pace.js';
import type { Problem } from '../support/problem.js';
import { type Database, limitIdleTime, row, rows } from './database.js';
import { NOW, problemJson, timestamp } from './fragments.js';
import { idleLimitOf, type Lease, revokeLease, takingLease, usingLease } from './leases.js';
import { replacingSplitPoints, type SplitPoint } from './split-points.js';

/** A part of a source that can be read by itself: a span of a listing's keys, or a file. A stored partition is a range. */
export interface Partition extends PlannedSpan {
  /** From 1. */
  number: number;
  /** How many keys of a list, or rows of a file, are done. */
  position: number;
}

/** The lower is taken first. A backfill has a queue of its own, so the priority of its ranges decides nothing. */
export const PRIORITIES = { recent: 0, sweep: 1 } as const;
export type Priority = keyof typeof PRIORITIES;

/**
 * The ranges that a process takes from: those of a pipeline's scheduled runs down to a priority, or those of one backfill.
 * Within a priority, the run `first` goes before older ones.
 */
export type Queue = { pipelineId: number; downTo: Priority; first?: number | undefined } | { runId: number };

// In the conditions below, `k` is a row of `key_range`.

export const RANGE_LEASE = sql<string>`'range ' || k.run_id || '/' || k.number`;

/** An expired lease counts too, until `rescueRanges` has ended it. */
const HAS_LEASE = sql`EXISTS (SELECT FROM reconciler.lease WHERE name = ${RANGE_LEASE} OFFSET 0)`;

const IS_READY = sql`NOT (k.is_last AND EXISTS (
  SELECT FROM reconciler.key_range other WHERE other.run_id = k.run_id AND NOT other.done AND NOT other.is_last OFFSET 0
))`;

/** A range that has failed is tried once in a turn. */
const isUntried = (turnBeganAt: number) => sql<boolean>`(k.problem IS NULL OR k.tried_at < ${timestamp(turnBeganAt)})`;

/** The run `r` is a paced sweep that has listed its share up to this turn. Its ranges wait for a later one. */
const isAheadOfPace = (turnBeganAt: number) => sql<boolean>`CASE WHEN r.plan ? 'pace' THEN (
  SELECT share < 1 AND (SELECT sum(listed) FROM reconciler.key_range WHERE run_id = r.id)
    >= ${UNPACED_WRITES} + share * (r.plan #> '{pace,writes}')::float8
  FROM greatest(0, (${turnBeganAt} - date_part('epoch', r.started_at) * 1000) / (r.plan #> '{pace,overMs}')::float8) share
) ELSE false END`;

export async function hasListedItsShare(db: Database, runId: number, turnBeganAt: number): Promise<boolean> {
  const asking = sql<{ isAhead: boolean }>`
    SELECT ${isAheadOfPace(turnBeganAt)} AS "isAhead" FROM reconciler.run r WHERE id = ${runId}`;
  return (await row(db, asking)).isAhead;
}

/** The ids of a queue's runs, as an array. */
function runsOf(queue: Queue, turnBeganAt: number): RawBuilder<unknown> {
  if ('runId' in queue) return sql`ARRAY[${queue.runId}::bigint]`;
  return sql`ARRAY(
    SELECT id FROM reconciler.run r
    WHERE pipeline_id = ${queue.pipelineId} AND state = 'running' AND kind <> 'backfill' AND NOT ${isAheadOfPace(turnBeganAt)}
  )`;
}

const isWanted = (queue: Queue) =>
  sql`NOT k.done AND k.priority <= ${PRIORITIES['downTo' in queue ? queue.downTo : 'sweep']}`;

const isIn = (queue: Queue, turnBeganAt: number) =>
  sql`k.run_id = ANY (${runsOf(queue, turnBeganAt)}) AND ${isWanted(queue)}`;

/** The rows of a table with keys that lie under the prefix of one of a run's ranges. `select` gives those that meet a condition. */
export function underRangesOf(runId: number, select: (isUnder: RawBuilder<boolean>) => RawBuilder<unknown>) {
  return sql`
    SELECT found.* FROM (SELECT DISTINCT prefix FROM reconciler.key_range WHERE run_id = ${runId} AND NOT is_last AND NOT is_folder) k
    CROSS JOIN LATERAL (${select(sql`key BETWEEN k.prefix AND k.prefix || ${endOfPrefix('')}`)}) found`;
}

/** Queues a run's ranges. With a priority the run is a scheduled one, and also gets its last range. */
export async function insertRanges(db: Database, runId: number, spans: readonly PlannedSpan[], priority?: Priority) {
  const column = (name: keyof PlannedSpan) => spans.map((span) => span[name] ?? null);
  await sql`
    INSERT INTO reconciler.key_range (run_id, priority, prefix, after_key, until, is_folder, number, is_last)
    SELECT ${runId}, ${PRIORITIES[priority ?? 'recent']}, prefix, after_key, until, is_folder IS TRUE, number, number = 0 FROM (
      SELECT * FROM unnest(${column('prefix')}::text[], ${column('after')}::text[], ${column('until')}::text[],
        ${column('isFolder')}::boolean[]) WITH ORDINALITY AS span (prefix, after_key, until, is_folder, number)
      UNION ALL
      SELECT '', NULL, NULL, false, 0 WHERE ${priority !== undefined}
    ) ranges`.execute(db);
}

/** Gives a run's ranges the priority of a sweep. */
export async function deferRanges(db: Database, runId: number): Promise<void> {
  await sql`
    UPDATE reconciler.key_range SET priority = ${PRIORITIES.sweep} WHERE (run_id, number) IN (
      SELECT run_id, number FROM reconciler.key_range WHERE run_id = ${runId} AND priority < ${PRIORITIES.sweep} FOR UPDATE SKIP LOCKED
    )`.execute(db);
}

export interface ClaimedRange {
  runId: number;
  isLast: boolean;
  partition: Partition;
  lease: Lease;
}

/** Locks rows of `key_range` in one order, so that two statements that each change several cannot deadlock. */
export const lockingRanges = (condition: RawBuilder<unknown>) =>
  sql`SELECT run_id, number FROM reconciler.key_range WHERE ${condition} ORDER BY run_id, number FOR UPDATE`;

/**
 * Leases the queue's next `count` ranges, or all that it has. Within a priority, older runs go first, and ranges that have
 * failed go last.
 */
export async function claimRanges(
  db: Database,
  queue: Queue,
  count: number,
  { turnBeganAt, leaseMs }: { turnBeganAt: number; leaseMs: number },
): Promise<ClaimedRange[]> {
  type Row = Pick<ClaimedRange, 'runId' | 'isLast'> &
    Omit<Partition, 'after' | 'until'> &
    Record<'after' | 'until', string | null> & { name: string; fence: number | null };
  const first = ('first' in queue && queue.first) || 0;
  const claim = (most: number) => sql<Row>`
    WITH next AS (
      SELECT k.run_id, k.number, ${RANGE_LEASE} AS name, row_number() OVER (
        ORDER BY k.priority, k.problem IS NOT NULL, k.run_id <> ${first}, k.run_id, k.tried_at NULLS FIRST, k.number
      ) AS place
      FROM unnest(${runsOf(queue, turnBeganAt)}) run (id) CROSS JOIN LATERAL (
        SELECT * FROM reconciler.key_range k
        WHERE k.run_id = run.id AND ${isWanted(queue)} AND ${isUntried(turnBeganAt)} AND ${IS_READY} AND NOT ${HAS_LEASE}
        ORDER BY k.problem IS NOT NULL, k.tried_at NULLS FIRST, k.number LIMIT ${most}
      ) k
      ORDER BY place LIMIT ${most}
    ), won AS (${takingLease(sql`next`, leaseMs)}), taken AS (
      UPDATE reconciler.key_range k
      -- A paced sweep keeps to key order, so that each sweep reaches a key at the same hour.
      SET tried_at = CASE WHEN (SELECT plan ? 'pace' FROM reconciler.run WHERE id = k.run_id) THEN k.tried_at ELSE now() END
      WHERE (run_id, number) IN (${lockingRanges(sql`(run_id, number) IN (SELECT run_id, number FROM next JOIN won USING (name))`)})
        AND NOT k.done AND ${isUntried(turnBeganAt)}
      RETURNING ${RANGE_LEASE} AS name, k.run_id AS "runId", is_last AS "isLast", k.number, prefix, after_key AS after, until,
        position, is_folder AS "isFolder"
    )
    SELECT taken.*, name, fence FROM next LEFT JOIN won USING (name) LEFT JOIN taken USING (name) ORDER BY place`;
  const claimed: ClaimedRange[] = [];
  // Between selecting a range and leasing it, another process may take the range, or even finish it.
  for (;;) {
    const before = claimed.length;
    const selected = await rows(db, claim(count - before));
    for (const { name, fence, runId, isLast, after, until, ...range } of selected) {
      if (fence === null) continue;
      const partition = { ...range, after: after ?? undefined, until: until ?? undefined };
      if (runId) claimed.push({ runId, isLast, partition, lease: { name, fence, durationMs: leaseMs } });
      else await revokeLease(db, name);
    }
    if (claimed.length - before === selected.length) return claimed;
  }
}

/**
 * Frees the ranges of processes that have died, and says whether there were any. Their runs count as interrupted when this
 * turn began, so that the earlier findings may be sent while this turn's own still wait.
 */
export async function rescueRanges(db: Database, queue: Queue, turnBeganAt: number): Promise<boolean> {
  const rescued = await rows(
    db,
    sql`
      WITH queued AS (SELECT k.run_id, ${RANGE_LEASE} AS name FROM reconciler.key_range k WHERE ${isIn(queue, turnBeganAt)}),
      expired AS (
        DELETE FROM reconciler.lease WHERE name IN (
          SELECT name FROM reconciler.lease WHERE name IN (SELECT name FROM queued) AND expires_at <= clock_timestamp()
          FOR UPDATE SKIP LOCKED
        )
        RETURNING name
      )
      UPDATE reconciler.run SET interrupted_at = greatest(interrupted_at, ${timestamp(turnBeganAt)})
      WHERE id = ANY (ARRAY(SELECT run_id FROM queued JOIN expired USING (name))) RETURNING id`,
  );
  return rescued.length > 0;
}

const updateRange = (db: Database, runId: number, number: number) =>
  db.updateTable('reconciler.key_range').where((range) => range.and({ run_id: runId, number }));

export interface PageCounts {
  listed: number;
  checked: number;
  /** Listed writes that scheduled runs leave alone. */
  beforeCoverage: number;
}

export interface PageDone extends PageCounts {
  /** What is left of the range. If nothing is left, the range's lease is released too. */
  rest: Partition | undefined;
  /** Set when a span was listed to its end. These points replace all of the span's split points. */
  splitPoints?: { span: KeySpan; points: SplitPoint[] } | undefined;
}

/**
 * Saves a page's progress in one statement, fenced by the range's lease. Call it in the same transaction as the page's
 * gaps, so that a resumed run neither skips nor repeats a page. Returns false if the lease is lost or the run has ended.
 */
export async function advanceRange(
  db: Database,
  { pipelineId, runId, number, lease }: { pipelineId: number; runId: number; number: number; lease: Lease },
  { rest, splitPoints, listed, checked, beforeCoverage }: PageDone,
  listCalls: number,
): Promise<boolean> {
  const place = rest ? sql`after_key = ${rest.after ?? null}, position = ${rest.position}` : sql`done = true`;
  const advanced = await rows(
    db,
    sql`
      WITH held AS (${usingLease(lease, !rest)}), advanced AS (
        UPDATE reconciler.key_range
        SET ${place}, problem = NULL, listed = listed + ${listed}, checked = checked + ${checked},
          before_coverage = before_coverage + ${beforeCoverage}, list_calls = list_calls + ${listCalls}
        WHERE run_id = ${runId} AND number = ${number} AND EXISTS (SELECT FROM held)
        RETURNING number
      ) ${splitPoints ? replacingSplitPoints(pipelineId, splitPoints.span, splitPoints.points) : sql``}
      SELECT ${limitIdleTime(idleLimitOf(lease))} FROM advanced`,
  );
  return advanced.length > 0;
}

export async function failRange(tx: Database, runId: number, number: number, problem: Problem): Promise<void> {
  await updateRange(tx, runId, number)
    .set({ problem: problemJson(problem), tried_at: NOW })
    .execute();
}

/** What a queue has left of one run. */
export interface RangesLeft {
  runId: number;
  isSweep: boolean;
  /** How many a process works on, or this turn has yet to try. */
  pending: number;
  /** How many, apart from the last range, have not failed since their last page. */
  sound: number;
  /** It changes whenever one of them makes progress. */
  progress: string;
  /** That of a range that failed in this turn. */
  problem: Problem | null;
}

/** Oldest run first. */
export function rangesLeft(db: Database, queue: Queue, turnBeganAt: number): Promise<RangesLeft[]> {
  const untried = isUntried(turnBeganAt);
  return rows(
    db,
    sql<RangesLeft>`
      SELECT k.run_id AS "runId", min(k.priority) = ${PRIORITIES.sweep} AS "isSweep",
        count(*) FILTER (WHERE ${IS_READY} AND (${untried} OR ${HAS_LEASE})) AS pending,
        count(*) FILTER (WHERE k.problem IS NULL AND NOT k.is_last) AS sound,
        count(*) || ' ' || sum(k.listed + k.position) AS progress,
        (array_agg(k.problem ORDER BY k.number) FILTER (WHERE NOT ${untried}))[1] AS problem
      FROM reconciler.key_range k WHERE ${isIn(queue, turnBeganAt)} GROUP BY k.run_id ORDER BY k.run_id`,
  );
}
