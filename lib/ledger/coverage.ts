import { sql } from 'kysely';
import type { Pipeline } from '../config/settings.js';
import type { Coverage } from '../events/coverage.js';
import { type Database, rows } from './database.js';
import { interval, millis, timestamp } from './fragments.js';

/** Below this, a difference between the two clocks cannot be told from the coarseness of the store's Date header. */
const SKEW_NOISE_MS = 2000;

export function readCoverage(db: Database, pipelineId: number): Promise<Coverage[]> {
  return rows(
    db,
    sql<Coverage>`SELECT prefix, suffix, kind, ${millis('since')} AS since, baselined
                  FROM reconciler.coverage WHERE pipeline_id = ${pipelineId}`,
  );
}

/** Coverage starts on the database's clock, but is compared with the store's. This corrects each start, once. */
export async function alignCoverage(db: Database, pipelineId: number, storeNow: number): Promise<void> {
  await sql`
    UPDATE reconciler.coverage
    SET on_store_clock = true,
      since = since + CASE WHEN greatest(skew, -skew) > ${interval(SKEW_NOISE_MS)} THEN skew ELSE '0' END
    FROM (SELECT ${timestamp(storeNow)} - date_trunc('milliseconds', now()) AS skew) clocks
    WHERE pipeline_id = ${pipelineId} AND NOT on_store_clock`.execute(db);
}

export async function markBaselined(
  db: Database,
  pipelineId: number,
  { prefix, suffix, events }: Pipeline,
): Promise<void> {
  await sql`
    UPDATE reconciler.coverage SET baselined = true
    WHERE (pipeline_id, prefix, suffix) = (${pipelineId}, ${prefix}, ${suffix}) AND kind = ANY (${events})`.execute(db);
}
