import { sql } from 'kysely';
import type { KeySpan } from '../events/keys.js';
import { type Database, rows } from './database.js';
import { hasPrefix, keyInSpan } from './fragments.js';

/** A listed key, and what lay between the point before and this one. */
export interface SplitPoint {
  key: string;
  writes: number;
  /** The deepest folder that holds all of it, and how many of that folder's entries it is. */
  folder: string;
  entries: number;
}

/** In key order. */
export function readSplitPoints(db: Database, pipelineId: number, prefix: string): Promise<SplitPoint[]> {
  return rows(
    db,
    sql<SplitPoint>`
      SELECT key, writes, folder, entries FROM reconciler.split_point
      WHERE pipeline_id = ${pipelineId} AND ${hasPrefix('key', prefix)} ORDER BY key`,
  );
}

/** Makes these the only points of a span that was listed to its end. */
export async function replaceSplitPoints(
  db: Database,
  pipelineId: number,
  span: KeySpan,
  points: readonly SplitPoint[],
): Promise<void> {
  await sql`
    WITH found AS (
      SELECT * FROM json_to_recordset(${JSON.stringify(points)}) AS p (key text, writes bigint, folder text, entries bigint)
    ), stale AS (
      DELETE FROM reconciler.split_point
      WHERE pipeline_id = ${pipelineId} AND ${keyInSpan(span)} AND key NOT IN (SELECT key FROM found)
    )
    INSERT INTO reconciler.split_point AS known (pipeline_id, key, writes, folder, entries)
    SELECT DISTINCT ON (key) ${pipelineId}, * FROM found
    ON CONFLICT (pipeline_id, key) DO UPDATE
    SET writes = excluded.writes, folder = excluded.folder, entries = excluded.entries
    WHERE known IS DISTINCT FROM excluded`.execute(db);
}
