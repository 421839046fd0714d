import { sql } from 'kysely';
import { type FoundBy, type GapState, REOPENABLE, UNFINISHED } from '../model/gap-states.js';
import type { Write } from '../model/types.js';
import { errorCode } from '../support/errors.js';
import { type Database, rows } from './database.js';
import { COUNT, gapOfWrite, isAnyOf, lockableGapsOf, millis, stateIn, timestamp, writeRows } from './fragments.js';

/** A write that must be announced, as a run or `watch` found it. */
export interface Finding extends Write {
  foundBy: FoundBy;
  inferred: boolean;
  latency: number;
  latencyIsBound: boolean;
  /** If the key's last event contradicts the store, the time at which that event was recorded. */
  wrongSince?: number | undefined;
  /** The write is sent only because nothing can prove that its event arrived. It does not count as a loss. */
  isAnnouncement?: boolean;
  /** Only a sweep could find it, because the time in its key is not that of the write. */
  missesLayout?: boolean;
}

/** The fields are copied one by one: a flood creates very many findings, and object spread is ten times slower. */
export function findingOf(write: Write, foundBy: FoundBy, latency: number, latencyIsBound: boolean): Finding {
  const { key, versionId, kind, etag, writtenAt, current } = write;
  return { key, versionId, kind, etag, writtenAt, current, foundBy, inferred: false, latency, latencyIsBound };
}

export type FoundGap = Pick<
  Finding,
  'foundBy' | 'inferred' | 'writtenAt' | 'latency' | 'latencyIsBound' | 'isAnnouncement'
> & {
  id: number;
};

export interface Finder {
  pipelineId: number;
  /** Absent for `watch`, whose gaps belong to no run. */
  runId?: number;
  /** On the database's clock, before the ledger was read. */
  turnBeganAt: number;
}

/** Rows of `w` and `f` that together are the findings. */
function findingRows(findings: readonly Finding[]) {
  const column = (name: keyof Finding) => findings.map((finding) => finding[name] ?? null);
  return sql`${writeRows(findings)}
    JOIN unnest(${column('foundBy')}::text[], ${column('inferred')}::boolean[], ${column('latency')}::float8[],
      ${column('latencyIsBound')}::boolean[], ${column('wrongSince')}::float8[], ${column('isAnnouncement')}::boolean[],
      ${column('missesLayout')}::boolean[])
      WITH ORDINALITY AS f (found_by, inferred, latency, is_bound, wrong_since, is_announcement, misses_layout, place) USING (place)`;
}

/** The gap `g` was dismissed for settings or a rule that may have changed again. */
const WAS_OUT_OF_SCOPE = sql`g.dismissal IN ('outside_filter', 'unannounced')`;

/** Whether the gap `g` reopens: it was closed unsent, or a wrong event for its key was recorded after it closed. */
const reopens = (turnBeganAt: number) => sql`(${stateIn('g.state', REOPENABLE)} OR ${WAS_OUT_OF_SCOPE}
  OR (g.state = 'repaired' AND (f.inferred OR f.wrong_since IS NOT NULL) AND g.closed_at < ${timestamp(turnBeganAt)})
  OR (g.state = 'dismissed' AND g.closed_at < to_timestamp(f.wrong_since / 1000)))`;

const FOUND_GAP = sql`g.id, g.found_by AS "foundBy", g.inferred, ${millis('g.written_at')} AS "writtenAt",
  ${millis('g.detection_latency')} AS latency, g.is_announcement AS "isAnnouncement"`;

/** For findings that already have a gap. Gives the gaps that it opens again. */
async function reopenGaps(db: Database, finder: Finder, findings: readonly Finding[]): Promise<FoundGap[]> {
  const { pipelineId, runId = 0 } = finder;
  // A scheduled run takes gaps over from an unfinished backfill, so that a slow or stopped backfill delays no repair.
  // The run must not lock other open gaps, since its own drain would skip them. A backfill also sends any open gap.
  const isBackfill = findings.every(({ foundBy }) => foundBy === 'backfill');
  const concernsUs = isBackfill
    ? sql`o.run_id <> ${runId} AND ${runId} <> ALL (o.wanted_by)`
    : sql`(SELECT kind = 'backfill' AND state = 'running' FROM reconciler.run WHERE id = o.run_id)`;
  // The gap must be marked as a correction, or the write's own event would close it.
  const nowCorrects = sql`(f.wrong_since IS NOT NULL AND NOT g.corrects)`;
  // `watch` has no run, and sends only repairs.
  const takeOver = runId ? sql`run_id = ${runId}` : sql`run_id = 0, purpose = 'repair'`;
  const reopened = await rows(
    db,
    sql<FoundGap>`
      WITH known AS (
        SELECT g.*, f.wrong_since IS NOT NULL AS corrects FROM ${findingRows(findings)} CROSS JOIN LATERAL (
          SELECT g.id, g.state FROM reconciler.gap g
          WHERE ${gapOfWrite(pipelineId)} AND (${reopens(finder.turnBeganAt)} OR (g.state = 'open' AND (
            ${nowCorrects} OR (SELECT ${concernsUs} FROM reconciler.outbox o WHERE o.gap_id = g.id)
          )))
          FOR UPDATE SKIP LOCKED
        ) g
      ), corrected AS (
        UPDATE reconciler.gap SET corrects = true WHERE id = ANY (ARRAY(SELECT id FROM known WHERE state = 'open' AND corrects))
      ), shared AS (
        UPDATE reconciler.outbox SET ${isBackfill ? sql`wanted_by = wanted_by || ${runId}::bigint` : takeOver}
        WHERE gap_id = ANY (ARRAY(SELECT id FROM known WHERE state = 'open'))
      )
      UPDATE reconciler.gap g
      SET state = 'open', closed_at = NULL, reopened_at = now(), corrects = known.corrects, attempts = 0, reason = NULL, dismissal = NULL,
        -- The ledger has the sequencer of a message that was delivered.
        sequencer = CASE WHEN g.state <> 'repaired' THEN g.sequencer END
      FROM known WHERE g.id = known.id AND g.id = ANY (ARRAY(SELECT id FROM known WHERE state <> 'open'))
      RETURNING ${FOUND_GAP}, true AS "latencyIsBound"`,
  );
  // The trigger `sync_outbox` has queued them for no run.
  const ids = reopened.map(({ id }) => id);
  if (ids.length > 0) await sql`UPDATE reconciler.outbox SET ${takeOver} WHERE ${isAnyOf('gap_id', ids)}`.execute(db);
  return reopened;
}

/** For gaps that a run found before `watch` did. If the store announced a write, it is not a replica or an inferred removal. */
async function markSeenByWatch(db: Database, pipelineId: number, findings: readonly Finding[]): Promise<void> {
  await sql`
    WITH marked AS (
      UPDATE reconciler.gap SET seen_by_watch = true, state = CASE WHEN dismissal = 'replica' THEN 'superseded' ELSE state END
      WHERE id = ANY (${lockableGapsOf(pipelineId, findings, sql`NOT g.seen_by_watch`)})
      RETURNING id
    )
    UPDATE reconciler.outbox SET withheld = NULL, run_id = 0, purpose = 'repair'
    WHERE gap_id = ANY (ARRAY(SELECT id FROM marked)) AND (withheld IN ('replicas_undecided', 'removals_undecided')) IS TRUE`.execute(
    db,
  );
}

/**
 * Stores findings as gaps, queues them in the outbox, and gives those that are new or open again. The trigger `judge_gap`
 * stores with each the `maxInterval` that was in force when its event was lost.
 */
export async function openGaps(db: Database, finder: Finder, findings: readonly Finding[]): Promise<FoundGap[]> {
  if (findings.length === 0) return [];
  const { pipelineId, runId = 0 } = finder;
  const added = await rows(
    db,
    sql<FoundGap>`
      WITH added AS (
        INSERT INTO reconciler.gap (pipeline_id, key, version_id, kind, etag, written_at, was_current,
          found_by, inferred, corrects, detection_latency, latency_is_bound, seen_by_watch, is_announcement, misses_layout)
        SELECT ${pipelineId}, w.key, w.version_id, w.kind, w.etag, w.written_at, w.was_current, f.found_by, f.inferred,
          f.wrong_since IS NOT NULL, f.latency * interval '1 millisecond', f.is_bound, f.found_by = 'watch', f.is_announcement IS TRUE,
          f.misses_layout IS TRUE
        FROM ${findingRows(findings)}
        WHERE NOT EXISTS (SELECT FROM reconciler.gap g WHERE ${gapOfWrite(pipelineId)} OFFSET 0)
        ORDER BY place
        ON CONFLICT DO NOTHING
        RETURNING *
      ), queued AS (
        INSERT INTO reconciler.outbox (pipeline_id, purpose, gap_id, run_id, key, version_id, kind, etag, written_at, was_current)
        SELECT pipeline_id, CASE found_by WHEN 'backfill' THEN 'backfill' ELSE 'repair' END, id, ${runId},
          key, version_id, kind, etag, written_at, was_current
        FROM added
      )
      SELECT ${FOUND_GAP}, g.latency_is_bound AS "latencyIsBound" FROM added g`,
  );
  if (added.length === findings.length) return added;
  if (findings.some(({ foundBy }) => foundBy === 'watch')) await markSeenByWatch(db, pipelineId, findings);
  return [...added, ...(await reopenGaps(db, finder, findings))];
}

/** Those findings that would be sent, if they were committed. */
export async function unsentFindings(
  db: Database,
  { pipelineId, turnBeganAt }: Pick<Finder, 'pipelineId' | 'turnBeganAt'>,
  findings: readonly Finding[],
): Promise<Finding[]> {
  if (findings.length === 0) return [];
  const found = await rows(
    db,
    sql<{ place: number }>`
      SELECT place FROM ${findingRows(findings)} WHERE NOT EXISTS (
        SELECT FROM reconciler.gap g
        WHERE ${gapOfWrite(pipelineId)} AND g.state <> 'open' AND ${reopens(turnBeganAt)} IS NOT TRUE OFFSET 0
      ) ORDER BY place`,
  );
  return found.map(({ place }) => findings[place - 1] as Finding);
}

/** For removals that were dismissed before their key was last seen. */
export async function endDismissals(tx: Database, pipelineId: number, removals: readonly Write[]): Promise<void> {
  if (removals.length === 0) return;
  await sql`
    UPDATE reconciler.gap SET state = 'superseded', dismissal = NULL WHERE id = ANY (${lockableGapsOf(pipelineId, removals, sql`g.state = 'dismissed'`)})`.execute(
    tx,
  );
}

/** The state of each write's gap, or null. A gap dismissed as out of scope gives null, since finding it again reopens it. */
export async function gapStatesOf(
  db: Database,
  pipelineId: number,
  writes: readonly Write[],
): Promise<(GapState | 'withheld' | null)[]> {
  if (writes.length === 0) return [];
  const found = await rows(
    db,
    sql<{ state: GapState | 'withheld' | null }>`
      SELECT (
        SELECT CASE WHEN (SELECT withheld IS NOT NULL FROM reconciler.outbox WHERE gap_id = g.id) THEN 'withheld'
          WHEN (${WAS_OUT_OF_SCOPE}) IS NOT TRUE THEN g.state END
        FROM reconciler.gap g WHERE ${gapOfWrite(pipelineId)}
      ) AS state
      FROM ${writeRows(writes)} ORDER BY w.place`,
  );
  return found.map(({ state }) => state);
}

const UNIQUE_VIOLATION = '23505';

/** Moves an open gap to a later write of its key. Returns false if that write already has a gap, or the gap is locked. */
export async function moveGap(db: Database, pipelineId: number, id: number, write: Write): Promise<boolean> {
  const moving = sql`
    WITH moved AS (
      UPDATE reconciler.gap SET etag = w.etag, written_at = w.written_at FROM ${writeRows([write])}
      WHERE id = (SELECT id FROM reconciler.gap WHERE id = ${id} AND (state = 'open') IS TRUE FOR UPDATE SKIP LOCKED)
        AND NOT EXISTS (SELECT FROM reconciler.gap g WHERE ${gapOfWrite(pipelineId)})
      RETURNING id, w.etag, w.written_at
    )
    UPDATE reconciler.outbox SET etag = moved.etag, written_at = moved.written_at, message = NULL FROM moved WHERE gap_id = ${id}`;
  try {
    return Boolean((await moving.execute(db)).numAffectedRows);
  } catch (error) {
    if (errorCode(error) === UNIQUE_VIOLATION) return false;
    throw error;
  }
}

type Unfinished = Record<(typeof UNFINISHED)[number], number>;

/** Only the states that are asked for are counted; the others are 0. */
export async function countUnfinished(
  db: Database,
  pipelineId: number,
  states: readonly (keyof Unfinished)[] = UNFINISHED,
): Promise<Unfinished> {
  const counted = await db
    .selectFrom('reconciler.gap')
    .select(['state', COUNT])
    .where('pipeline_id', '=', pipelineId)
    .where(stateIn('state', states))
    .groupBy('state')
    .execute();
  return { open: 0, sent: 0, exhausted: 0, ...Object.fromEntries(counted.map(({ state, count }) => [state, count])) };
}
