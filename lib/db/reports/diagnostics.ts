import { sql } from 'kysely';
import { type Database, row, rows } from '../database.js';
import { interval, millis } from '../fragments.js';
import { latestRuns } from '../runs.js';

export interface ServerFacts {
  version: string;
  role: string;
  readOnly: boolean;
  mayCreateSchema: boolean;
  /** How far its clock is ahead of this process's, in milliseconds. */
  clockLead: number;
}

export async function readServerFacts(db: Database): Promise<ServerFacts> {
  // Connecting takes time, which must not count as skew.
  await sql`SELECT`.execute(db);
  const askedAt = Date.now();
  const { now, ...facts } = await row(
    db,
    sql<Omit<ServerFacts, 'clockLead'> & { now: number }>`
      SELECT split_part(current_setting('server_version'), ' ', 1) AS version, current_user AS role,
        current_setting('transaction_read_only')::boolean AS "readOnly", ${millis('clock_timestamp()')} AS now,
        coalesce(
          (SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = 'reconciler'),
          has_database_privilege(current_database(), 'CREATE')
        ) AS "mayCreateSchema"`,
  );
  return { ...facts, clockLead: now - Math.min(Math.max(now, askedAt), Date.now()) };
}

/** The rights that the scheduled job needs and this role lacks, such as `INSERT on gap`. */
export async function missingRights(db: Database): Promise<string[]> {
  const found = await rows(
    db,
    sql<{ missing: string }>`
      SELECT privilege || ' on ' || relname AS missing
      FROM pg_class, unnest(CASE relname
        WHEN 'migration' THEN '{SELECT}' WHEN 'operator_action' THEN '{INSERT}' ELSE '{SELECT,INSERT,UPDATE,DELETE}'
      END::text[]) privilege
      WHERE relnamespace = 'reconciler'::regnamespace AND relkind = 'r' AND NOT has_table_privilege(oid, privilege)
      UNION ALL
      SELECT 'EXECUTE on ' || proname FROM pg_proc
      WHERE pronamespace = 'reconciler'::regnamespace AND prokind = 'f' AND NOT prosecdef
        AND NOT has_function_privilege(oid, 'EXECUTE')
      ORDER BY 1`,
  );
  return found.map(({ missing }) => missing);
}

export interface RunTiming {
  startedAt: number;
  /** Null unless it checked its window and ended. */
  duration: number | null;
}

/** A pipeline's last scheduled runs, newest first. */
export function recentRunTimings(db: Database, pipeline: string, limit: number): Promise<RunTiming[]> {
  const id = sql`(SELECT id FROM reconciler.pipeline WHERE name = ${pipeline})`;
  return rows(
    db,
    sql<RunTiming>`
      SELECT ${millis('started_at')} AS "startedAt", ${millis('CASE WHEN window_checked THEN finished_at - started_at END')} AS duration
      FROM ${latestRuns(id, { limit })} r
      -- A sweep that goes on beside windowed runs delays no detection.
      WHERE NOT is_sweep ORDER BY started_at DESC`,
  );
}

export interface RunCost {
  listed: number;
  listCalls: number;
}

/** What the latest run of a kind cost, among those that checked their window. */
export function latestRunCost(db: Database, pipelineId: number, kind: 'window' | 'full'): Promise<RunCost | undefined> {
  return db
    .selectFrom('reconciler.run')
    .select(['listed', 'list_calls as listCalls'])
    .where((run) => run.and({ pipeline_id: pipelineId, kind, window_checked: true }))
    .where('list_calls', '>', 0)
    .orderBy('started_at', 'desc')
    .limit(1)
    .executeTakeFirst();
}

interface BusiestSpan {
  events: number;
  endedAt: number;
}

/**
 * The most events that these pipelines had together in any span of `seconds`. Events count at their write time, so a
 * backlog that was recorded quickly is not a peak. Undefined if the ledger has no event within `withinMs`.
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
