import { sql } from 'kysely';
import { endOfPrefix, type KeySpan } from '../model/keys.js';
import { type Database, rows } from './database.js';
import { keyInSpan } from './fragments.js';

// Where the last listing found keys, so that the next can be split evenly.

/** A listed key, with a summary of the writes between the previous split point and this one. */
export interface SplitPoint {
  key: string;
  writes: number;
  /** The deepest folder that holds all of those writes, and how many of that folder's entries they make up. */
  folder: string;
  entries: number;
}

/** For each span, its points in key order. */
export async function readSplitPoints(
  db: Database,
  pipelineId: number,
  spans: readonly KeySpan[],
): Promise<SplitPoint[][]> {
  const points = spans.map((): SplitPoint[] => []);
  const found = await rows(
    db,
    sql<SplitPoint & { place: number }>`
      SELECT place, p.* FROM unnest(${spans.map(({ prefix }) => prefix)}::text[], ${spans.map(({ after = '' }) => after)}::text[])
        WITH ORDINALITY span (prefix, after_key, place)
      CROSS JOIN LATERAL (
        SELECT key, writes, folder, entries FROM reconciler.split_point
        WHERE pipeline_id = ${pipelineId} AND key BETWEEN prefix AND prefix || ${endOfPrefix('')} AND key > after_key OFFSET 0
      ) p ORDER BY place, key`,
  );
  for (const { place, ...point } of found) points[place - 1]?.push(point);
  return points;
}

/** Further parts of a statement that has `advanced` a range. */
export const replacingSplitPoints = (pipelineId: number, span: KeySpan, points: readonly SplitPoint[]) => sql`,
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
