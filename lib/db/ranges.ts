import { sql } from 'kysely';
import type { KeySpan } from '../model/keys.js';
import { type Database, limitIdleTime, rows } from './database.js';
import { hasPrefix, keyInSpan, NOW, timestamp } from './fragments.js';
import { idleLimitOf, isLeased, type Lease, revokeLease, takingLease, usingLease } from './leases.js';

/** A part of a source that can be read by itself. Of a listing, a span of keys. */
export interface Partition extends KeySpan {
  /** From 1. */
  number: number;
  /** How many keys of a list, or rows of a file, are done. */
  position: number;
}

const LEASE_NAME = sql<string>`'range ' || run_id || '/' || number`;

const rangesOf = (db: Database, runId: number) => db.selectFrom('reconciler.key_range').where('run_id', '=', runId);

/** A range that has failed is tried once in a turn. */
const isUntried = (turnBeganAt: number) => sql<boolean>`(error IS NULL OR tried_at < ${timestamp(turnBeganAt)})`;

export async function insertRanges(db: Database, runId: number, spans: readonly KeySpan[]): Promise<void> {
  const column = (name: keyof KeySpan) => spans.map((span) => span[name] ?? null);
  await sql`
    INSERT INTO reconciler.key_range (run_id, prefix, after_key, until, number)
    SELECT ${runId}, * FROM unnest(${column('prefix')}::text[], ${column('after')}::text[], ${column('until')}::text[]) WITH ORDINALITY
  `.execute(db);
}

/** Leases the range that has waited longest, of those that no living process works on. */
export async function claimRange(
  db: Database,
  runId: number,
  { turnBeganAt, leaseMs }: { turnBeganAt: number; leaseMs: number },
): Promise<{ partition: Partition; lease: Lease } | undefined> {
  type Claimed = Omit<Partition, 'after' | 'until'> &
    Record<'after' | 'until', string | null> & { name: string; fence: number | null };
  const isLeft = sql`run_id = ${runId} AND NOT done AND ${isUntried(turnBeganAt)}`;
  const claim = sql<Claimed>`
    WITH next AS (
      SELECT number AS wanted, ${LEASE_NAME} AS name FROM reconciler.key_range WHERE ${isLeft} AND NOT ${isLeased(LEASE_NAME)}
      ORDER BY tried_at NULLS FIRST, number LIMIT 1
    ), won AS (${takingLease(sql`next`, leaseMs)}), taken AS (
      UPDATE reconciler.key_range SET tried_at = now() FROM next, won WHERE number = wanted AND ${isLeft}
      RETURNING number, prefix, after_key AS after, until, position
    )
    SELECT name, fence, taken.* FROM next LEFT JOIN won ON true LEFT JOIN taken ON true`;
  // Between selecting a range and leasing it, another process may take the range, or even finish it.
  for (;;) {
    const [next] = await rows(db, claim);
    if (!next) return undefined;
    const { name, fence, after, until, ...range } = next;
    if (fence === null) continue;
    const partition = { ...range, after: after ?? undefined, until: until ?? undefined };
    if (range.number) return { lease: { name, fence, durationMs: leaseMs }, partition };
    await revokeLease(db, name);
  }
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
): Promise<boolean> {
  const place = rest ? sql`after_key = ${rest.after ?? null}, position = ${rest.position}` : sql`done = true`;
  const advanced = await rows(
    db,
    sql`
      WITH held AS (${usingLease(lease, !rest)}), advanced AS (
        UPDATE reconciler.key_range
        SET ${place}, error = NULL, listed = listed + ${listed}, checked = checked + ${checked},
          before_coverage = before_coverage + ${beforeCoverage}
        WHERE run_id = ${runId} AND number = ${number} AND EXISTS (SELECT FROM held)
        RETURNING number
      ) ${splitPoints ? replacingSplitPoints(pipelineId, splitPoints.span, splitPoints.points) : sql``}
      SELECT ${limitIdleTime(idleLimitOf(lease))} FROM advanced`,
  );
  return advanced.length > 0;
}

export async function failRange(tx: Database, runId: number, number: number, error: string): Promise<void> {
  await updateRange(tx, runId, number).set({ error, tried_at: NOW }).execute();
}

interface RangesLeft {
  left: number;
  /** Those that a process lists, or that this turn has yet to try. */
  pending: number;
  /** Those that have not failed since their last page. */
  sound: number;
  /** The error of a range that failed in this turn. */
  error: string | null;
}

export function rangesLeft(db: Database, runId: number, turnBeganAt: number): Promise<RangesLeft> {
  const untried = isUntried(turnBeganAt);
  return rangesOf(db, runId)
    .select(({ fn, or, not }) => [
      fn.countAll<number>().as('left'),
      fn
        .countAll<number>()
        .filterWhere(or([untried, isLeased(LEASE_NAME)]))
        .as('pending'),
      fn.countAll<number>().filterWhere('error', 'is', null).as('sound'),
      fn.min('error').filterWhere(not(untried)).as('error'),
    ])
    .where('done', '=', false)
    .executeTakeFirstOrThrow();
}

/** A listed key, with a summary of the writes between the previous split point and this one. */
export interface SplitPoint {
  key: string;
  writes: number;
  /** The deepest folder that holds all of those writes, and how many of that folder's entries they make up. */
  folder: string;
  entries: number;
}

/** In key order. */
export function readSplitPoints(db: Database, pipelineId: number, prefix: string): Promise<SplitPoint[]> {
  return db
    .selectFrom('reconciler.split_point')
    .select(['key', 'writes', 'folder', 'entries'])
    .where('pipeline_id', '=', pipelineId)
    .where(hasPrefix('key', prefix))
    .orderBy('key')
    .execute();
}

/** Further parts of a statement that has `advanced` a range. */
const replacingSplitPoints = (pipelineId: number, span: KeySpan, points: readonly SplitPoint[]) => sql`,
  found AS (
    SELECT p.* FROM advanced, json_to_recordset(${JSON.stringify(points)}) AS p (key text, writes bigint, folder text, entries bigint)
  ), stale AS (
    DELETE FROM reconciler.split_point
    WHERE pipeline_id = ${pipelineId} AND ${keyInSpan(span)} AND key NOT IN (SELECT key FROM found) AND EXISTS (SELECT FROM advanced)
  ), noted AS (
    INSERT INTO reconciler.split_point AS known (pipeline_id, key, writes, folder, entries)
    SELECT DISTINCT ON (key) ${pipelineId}, * FROM found
    ON CONFLICT (pipeline_id, key) DO UPDATE
    SET writes = excluded.writes, folder = excluded.folder, entries = excluded.entries
    WHERE known IS DISTINCT FROM excluded
  )`;
