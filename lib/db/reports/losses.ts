import { type RawBuilder, sql } from 'kysely';
import { type GapState, UNFINISHED } from '../../model/gap-states.js';
import type { Period } from '../../model/window.js';
import { type Database, row, rows } from '../database.js';
import { millis, stateIn, timestamp } from '../fragments.js';

// What a report reads. The SQL functions that these queries call decide what a loss, a breach and a kept promise are.

export interface UncheckedSpan extends Period {
  reason:
    | 'before_coverage'
    | 'past_watermark'
    | 'checked_late'
    | 'pruned'
    | 'assumed'
    | 'dates_mismatch'
    | 'ledger_unfed';
}

/** The parts of a period that were not checked, or not in time. Oldest first. */
export function uncheckedSpans(db: Database, pipeline: string, { from, to }: Period): Promise<UncheckedSpan[]> {
  return rows(
    db,
    sql<UncheckedSpan>`
      SELECT reason, ${millis('since')} AS "from", ${millis('until')} AS "to"
      FROM reconciler.unchecked_spans, greatest(starts_at, ${timestamp(from)}) since, least(ends_at, ${timestamp(to)}) until
      WHERE pipeline = ${pipeline} AND since < until ORDER BY since, reason`,
  );
}

/** Up to when writes are checked, or should be by now. */
export async function dueUntil(db: Database, pipeline: string): Promise<number> {
  const query = sql<{ due: number }>`
    SELECT floor(date_part('epoch', greatest(starts_at, now() - max_interval)) * 1000) AS due
    FROM reconciler.unchecked_spans JOIN reconciler.pipeline ON name = pipeline
    WHERE pipeline = ${pipeline} AND reason = 'past_watermark'`;
  return (await row(db, query)).due;
}

const LOST_AT = sql`coalesce(happened_at, written_at)`;
const IS_PROMISED = sql`reconciler.is_promised(found_by, backfill_covered)`;
const IS_BREACH = sql`reconciler.is_breach(found_by, backfill_covered, latency_is_bound, detection_latency, max_interval)`;
const IS_OVERDUE = sql`reconciler.is_overdue(detected_at, reopened_at, sent_at, closed_at, max_interval)`;
const IS_IN_DOUBT = sql`reconciler.is_in_doubt(latency_is_bound, detection_latency, max_interval)`;

/** The condition on the hour is there for the index. */
const lossesIn = (pipeline: string | RawBuilder<unknown>, { from, to }: Period) => sql`reconciler.gap
  WHERE pipeline_id = (SELECT id FROM reconciler.pipeline WHERE name = ${pipeline}) AND reconciler.is_owed(found_by, dismissal)
    AND date_bin('1 hour', ${LOST_AT}, to_timestamp(0)) BETWEEN ${timestamp(from - 3_600_000)} AND ${timestamp(to)}
    AND ${LOST_AT} >= ${timestamp(from)} AND ${LOST_AT} < ${timestamp(to)}`;

/** In seconds: the median, the 95th percentile and the worst. Null when none was measured. */
export type Latencies = [number, number, number] | null;

export interface LossCounts {
  verdict: 'kept' | 'broken' | 'unproven';
  losses: number;
  repaired: number;
  open: number;
  late: number;
  superseded: number;
  dismissed: number;
  breaches: number;
  /** Those that stayed unsent, or still do, for longer than the limit. */
  overdue: number;
  inDoubt: number;
  /** Under `feed: none`. They are no losses, but they count among the breaches and in the latencies. */
  announcements: number;
  openAnnouncements: number;
  /** Found by backfills outside coverage, and in no other count. */
  outsideCoverage: number;
  detection: Latencies;
  repair: Latencies;
}

export function countLosses(db: Database, pipeline: string, period: Period, isChecked: boolean): Promise<LossCounts> {
  const promised = (condition: unknown) => sql`count(*) FILTER (WHERE ${IS_PROMISED} AND ${condition})`;
  const losses = (condition: unknown) => promised(sql`NOT is_announcement AND ${condition}`);
  const inState = (...states: GapState[]) => losses(stateIn('state', states));
  const latencies = (latency: unknown, condition = sql`true`) => sql`
    percentile_disc('{0.5, 0.95, 1}'::float8[]) WITHIN GROUP (ORDER BY date_part('epoch', ${latency}))
    FILTER (WHERE ${IS_PROMISED} AND NOT latency_is_bound AND ${condition})`;
  return row(
    db,
    sql<LossCounts>`
      SELECT reconciler.verdict(breaches + overdue, "inDoubt", ${isChecked}) AS verdict, * FROM (
        SELECT ${losses(sql`true`)} AS losses, ${inState('repaired')} AS repaired, ${inState(...UNFINISHED)} AS open,
          ${inState('late')} AS late, ${inState('superseded')} AS superseded, ${inState('dismissed')} AS dismissed,
          ${promised(IS_BREACH)} AS breaches, ${promised(IS_OVERDUE)} AS overdue,
          ${promised(IS_IN_DOUBT)} AS "inDoubt", ${promised(sql`is_announcement`)} AS announcements,
          ${promised(sql`is_announcement AND ${stateIn('state', UNFINISHED)}`)} AS "openAnnouncements",
          count(*) FILTER (WHERE NOT ${IS_PROMISED}) AS "outsideCoverage",
          ${latencies(sql`detection_latency`)} AS detection,
          -- A gap that was opened again, to correct a last event, has forgotten its first repair.
          ${latencies(sql`detection_latency + (closed_at - detected_at)`, sql`state = 'repaired' AND NOT corrects`)} AS repair
        FROM ${lossesIn(pipeline, period)}
      ) counted`,
  );
}

/** The ids of a period's breaches, or of its losses in doubt. The slowest first. */
export async function slowLosses(
  db: Database,
  pipeline: string,
  period: Period,
  { inDoubt, limit }: { inDoubt: boolean; limit: number },
): Promise<number[]> {
  const found = await rows(
    db,
    sql<{ id: number }>`
      SELECT id FROM ${lossesIn(pipeline, period)} AND ${IS_PROMISED} AND ${inDoubt ? IS_IN_DOUBT : IS_BREACH}
      ORDER BY detection_latency DESC, id LIMIT ${limit}`,
  );
  return found.map(({ id }) => id);
}

/** The gaps that each figure counts: the losses that runs and `watch` found, announcements, or all that a report counts. */
const COUNTED = {
  scheduled: sql`reconciler.origin_of(found_by) = 'scheduled' AND NOT is_announcement`,
  announcements: sql`is_announcement`,
  reported: IS_PROMISED,
};

export type Counted = keyof typeof COUNTED;

/** The ids of the gaps behind a figure. Like the figure, it goes by when a loss happened, which is not always the write's time. */
export const countedIds = (counted: Counted, pipelines: readonly string[], period: Period) => sql<number>`(
  SELECT own.id FROM unnest(${pipelines}::text[]) chosen, LATERAL (SELECT id FROM ${lossesIn(sql`chosen`, period)} AND ${COUNTED[counted]}) own
)`;

/** The limits that the breaches of a period exceeded, the shortest first. */
export async function breachedLimits(db: Database, pipeline: string, period: Period): Promise<number[]> {
  const asking = sql<{ allowed: number }>`
    SELECT DISTINCT ${millis('max_interval')} AS allowed FROM ${lossesIn(pipeline, period)} AND ${IS_BREACH} ORDER BY 1`;
  return (await rows(db, asking)).map(({ allowed }) => allowed);
}

/** The limits that were in force in a period, oldest first. */
export async function limitsIn(db: Database, pipeline: string, { from, to }: Period): Promise<number[]> {
  const found = await rows(
    db,
    sql<{ allowed: number }>`
      SELECT ${millis('max_interval')} AS allowed FROM (
        SELECT l.max_interval, until, lag(until) OVER (ORDER BY until) AS since
        FROM reconciler.pipeline p, LATERAL (
          SELECT until, max_interval FROM reconciler.past_limit WHERE pipeline_id = p.id
          UNION ALL SELECT 'infinity', p.max_interval
        ) l WHERE name = ${pipeline}
      ) limits WHERE until > ${timestamp(from)} AND coalesce(since < ${timestamp(to)}, true) ORDER BY until`,
  );
  return found.map(({ allowed }) => allowed);
}
