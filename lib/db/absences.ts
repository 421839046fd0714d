import { sql } from 'kysely';
import type { Subject } from '../model/types.js';
import { type Database, rows } from './database.js';
import { timestamp } from './fragments.js';

// A degraded store can deny that a live object exists, so `prune` treats an object as gone only after a long absence.

type Version = Pick<Subject, 'key' | 'versionId'>;

const versionRows = (versions: readonly Version[]) => sql`
  unnest(${versions.map(({ key }) => key)}::text[], ${versions.map(({ versionId }) => versionId)}::text[])
    WITH ORDINALITY AS given (key, version_id, place)`;

/** Those of the versions that an earlier `prune` found gone before this time. */
export async function goneSince<Own extends Version>(
  db: Database,
  pipelineId: number,
  versions: readonly Own[],
  before: number,
): Promise<Own[]> {
  const found = await rows(
    db,
    sql<{ place: number }>`
      SELECT place FROM ${versionRows(versions)} WHERE EXISTS (
        SELECT FROM reconciler.absence a
        WHERE (a.pipeline_id, a.key, a.version_id) = (${pipelineId}, given.key, given.version_id) AND since < ${timestamp(before)} OFFSET 0
      )`,
  );
  return found.map(({ place }) => versions[place - 1] as Own);
}

export async function noteAbsences(db: Database, pipelineId: number, versions: readonly Version[]): Promise<void> {
  if (versions.length === 0) return;
  await sql`
    INSERT INTO reconciler.absence (pipeline_id, key, version_id)
    SELECT DISTINCT ${pipelineId}::integer, key, version_id FROM ${versionRows(versions)} ORDER BY key, version_id
    ON CONFLICT (pipeline_id, key, version_id) DO UPDATE SET seen_at = excluded.seen_at`.execute(db);
}
