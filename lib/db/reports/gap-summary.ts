import { type RawBuilder, sql } from 'kysely';
import { UNFINISHED } from '../../model/gap-states.js';
import { commonFolder } from '../../model/keys.js';
import { type Database, row, rows } from '../database.js';
import { interval, millis, stateIn } from '../fragments.js';
import { type GapFilter, matchingGaps } from './gap-search.js';

export interface Tallied {
  gaps: number;
  unfinished: number;
}

export interface GapSummary extends Tallied {
  /** This list and the next hold only the largest groups, the largest first. */
  byPipeline: (Tallied & { pipeline: string })[];
  byPrefix: (Tallied & { prefix: string })[];
  byTime: (Tallied & { from: Date })[];
  stepSeconds: number;
}

const MOST_GROUPS = 20;
const MINUTE = 60_000;
const STEPS = [1, 5, 15, 60, 6 * 60, 24 * 60, 7 * 24 * 60, 30 * 24 * 60].map((minutes) => minutes * MINUTE);
const MOST_STEPS = 30;

const TALLY = sql`count(*) AS gaps, count(*) FILTER (WHERE ${stateIn('state', UNFINISHED)}) AS unfinished`;

/** Counts gaps by pipeline, by time of write, and by the first folder in which their keys differ. Call it in a snapshot. */
export async function summariseGaps(db: Database, filter: GapFilter): Promise<GapSummary> {
  const gaps = sql`(${matchingGaps(db, filter).select(['pipeline', 'key', 'state', 'written_at'])}) matching`;
  const { first, last, span, ...total } = await row(
    db,
    sql<Tallied & { first: string; last: string; span: number }>`
      SELECT ${TALLY}, coalesce(min(key), '') AS first, coalesce(max(key), '') AS last,
        coalesce(${millis('max(written_at) - min(written_at)')}, 0) AS span
      FROM ${gaps}`,
  );
  const largest = <Row>(group: RawBuilder<unknown>) =>
    rows(
      db,
      sql<Tallied & Row>`SELECT ${group}, ${TALLY} FROM ${gaps} GROUP BY 1 ORDER BY gaps DESC, 1 LIMIT ${MOST_GROUPS}`,
    );
  const folder = commonFolder(first, last);
  const step = STEPS.find((each) => span / each < MOST_STEPS) ?? 365 * 24 * 60 * MINUTE;
  return {
    ...total,
    byPipeline: await largest<{ pipeline: string }>(sql`pipeline`),
    byPrefix: await largest<{ prefix: string }>(
      sql`${folder} || coalesce(substring(substr(key, length(${folder}) + 1) FROM '^[^/]*/'), '') AS prefix`,
    ),
    byTime: await rows(
      db,
      sql<GapSummary['byTime'][number]>`
        SELECT date_bin(${interval(step)}, written_at, to_timestamp(0)) AS "from", ${TALLY} FROM ${gaps} GROUP BY 1 ORDER BY 1`,
    ),
    stepSeconds: step / 1000,
  };
}
