import { sql } from 'kysely';
import { type Database, rows } from './database.js';
import { interval, millis } from './fragments.js';

export interface BusiestSpan {
  events: number;
  endedAt: number;
}

/**
 * The most events of these pipelines together in any `seconds` running. They count when the write happened: a backlog
 * that was recorded in a rush is no peak. Nothing when the ledger has no event that recent.
 */
export async function busiestSpan(
  db: Database,
  pipelines: string[],
  { seconds, withinMs }: { seconds: number; withinMs: number },
): Promise<BusiestSpan | undefined> {
  const since = sql`now() - ${interval(withinMs)}`;
  const [busiest] = await rows(
    db,
    sql<BusiestSpan>`
      SELECT (sum(events) OVER span)::bigint AS events, ${millis('second')} + 1000 AS "endedAt"
      FROM (
        SELECT date_trunc('second', event_time) AS second, count(*) AS events
        FROM reconciler.ledger
        WHERE recorded_at >= ${since} AND event_time >= ${since}
          AND pipeline_id IN (SELECT id FROM reconciler.pipeline WHERE name = ANY(${pipelines}::text[]))
        GROUP BY 1
      ) per_second
      WINDOW span AS (ORDER BY second RANGE ${interval((seconds - 1) * 1000)} PRECEDING)
      ORDER BY 1 DESC, 2 DESC LIMIT 1`,
  );
  return busiest;
}
