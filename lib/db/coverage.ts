import { sql } from 'kysely';
import { fits } from '../config/patterns.js';
import type { Pipeline } from '../config/pipeline.js';
import { filterOf } from '../model/filter.js';
import type { Coverage } from '../model/scope.js';
import { type Database, rows } from './database.js';
import { filterColumns, interval, millis, timestamp } from './fragments.js';

// The coverage start of each filter that a pipeline has had.

/**
 * Starts the coverage of the pipeline's filter, if it is new. A pattern's member is covered from when the pattern had
 * that filter, unless the pattern has taken its bucket over since: the writes in between were another pipeline's, or
 * were left out on purpose.
 */
export async function startCoverage(
  tx: Database,
  pipelineId: number,
  pipeline: Pipeline,
  { wasMember }: { wasMember: boolean | undefined },
): Promise<void> {
  const { bucket, pattern } = pipeline;
  const columns = filterColumns(pipeline);
  const ofPattern =
    pattern &&
    (await rows(
      tx,
      sql<{ kind: string; since: number; leftOut: string[]; hasOther: boolean }>`
        SELECT kind, ${millis('since')} AS since, left_out AS "leftOut",
          EXISTS (SELECT FROM reconciler.pipeline WHERE bucket = ${bucket} AND id <> ${pipelineId}
            AND pattern IS NULL) AS "hasOther"
        FROM reconciler.pattern
        WHERE (name, prefix, suffix, exclude_prefixes) = (${pattern.name}, ${columns.prefix}, ${columns.suffix}, ${columns.exclude_prefixes})`,
    ));
  function startOf(kind: string) {
    const start = ofPattern?.find((each) => each.kind === kind);
    if (!start || !(wasMember ?? !(start.hasOther || start.leftOut.some((other) => fits(other, bucket))))) return {};
    return { since: timestamp(start.since), since_by_database: timestamp(start.since) };
  }
  await tx
    .insertInto('reconciler.coverage')
    .values(filterOf(pipeline).events.map((kind) => ({ pipeline_id: pipelineId, ...columns, kind, ...startOf(kind) })))
    .onConflict((conflict) => conflict.doNothing())
    .execute();
}

/** Starts the coverage of removals at the watermark, for a pipeline without `events` whose bucket's rule announces them. */
export async function coverRemovals(db: Database, pipelineId: number, pipeline: Pipeline): Promise<void> {
  const { prefix, suffix, exclude_prefixes } = filterColumns(pipeline);
  await sql`
    INSERT INTO reconciler.coverage (pipeline_id, prefix, suffix, exclude_prefixes, kind, on_store_clock, since, since_by_database)
    SELECT p.id, c.prefix, c.suffix, c.exclude_prefixes, 'removed', c.on_store_clock, greatest(c.since, p.watermark),
      greatest(c.since_by_database, date_trunc('milliseconds', p.watermark_by_database))
    FROM reconciler.coverage c JOIN reconciler.pipeline p ON p.id = c.pipeline_id
    WHERE (p.id, c.prefix, c.suffix, c.exclude_prefixes, c.kind) = (${pipelineId}, ${prefix}, ${suffix}, ${exclude_prefixes}, 'created')
    ON CONFLICT DO NOTHING`.execute(db);
}

export function readCoverage(db: Database, pipelineId: number): Promise<Coverage[]> {
  return db
    .selectFrom('reconciler.coverage')
    .select(['prefix', 'suffix', 'exclude_prefixes as excludePrefixes', 'kind', millis('since').as('since')])
    .where('pipeline_id', '=', pipelineId)
    .execute();
}

/** Below this, a difference between the two clocks cannot be told from the coarseness of the store's Date header. */
const SKEW_NOISE_MS = 2000;

/**
 * Coverage starts on the database's clock but is compared with the store's, so the first contact corrects each start.
 * If the store's clock is set back later, the start moves back too, and a full run becomes due. The start moves before
 * its time on the database's clock only if it would otherwise be in the store's future, since older objects are then sent.
 */
export async function alignCoverage(db: Database, pipelineId: number, storeNow: number): Promise<void> {
  const now = timestamp(storeNow);
  const noise = interval(SKEW_NOISE_MS);
  await sql`
    WITH due AS (
      SELECT prefix, suffix, exclude_prefixes, kind, on_store_clock AS moves, start
      FROM reconciler.coverage, LATERAL (SELECT ${now} - date_trunc('milliseconds', now()) AS skew) clocks, LATERAL (
        SELECT CASE
          WHEN NOT on_store_clock THEN since + CASE WHEN greatest(skew, -skew) > ${noise} THEN skew ELSE '0' END
          WHEN since > ${now} THEN since_by_database + skew
          ELSE since_by_database + greatest(skew, '0')
        END AS start
      ) corrected
      WHERE pipeline_id = ${pipelineId} AND (NOT on_store_clock OR start < since - 2 * ${noise})
    ), aligned AS (
      UPDATE reconciler.coverage c SET on_store_clock = true, since = start - CASE WHEN moves THEN ${noise} ELSE '0' END FROM due
      WHERE (c.pipeline_id, c.prefix, c.suffix, c.exclude_prefixes, c.kind, c.on_store_clock)
        = (${pipelineId}, due.prefix, due.suffix, due.exclude_prefixes, due.kind, due.moves)
    )
    UPDATE reconciler.pipeline SET last_full_at = NULL
    WHERE id = ${pipelineId} AND EXISTS (SELECT FROM due WHERE moves)`.execute(db);
}
