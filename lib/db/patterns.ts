import { sql } from 'kysely';
import { isMemberOf, isPattern } from '../config/patterns.js';
import type { Configured, Pattern, Pipeline } from '../config/pipeline.js';
import { filterOf } from '../model/filter.js';
import type { Database } from './database.js';
import { filterColumns, NOW, timestamp } from './fragments.js';

// What the database knows of patterns and their members.

/** Starts the coverage of the buckets that fit, also of those that are yet to be made. */
export async function registerPattern(db: Database, pattern: Pattern): Promise<void> {
  const { name, leftOut } = pattern;
  await db
    .insertInto('reconciler.pattern')
    .values(filterOf(pattern).events.map((kind) => ({ name, ...filterColumns(pattern), kind, left_out: leftOut })))
    .onConflict((conflict) => conflict.doNothing())
    .execute();
  if (leftOut.length === 0) return;
  await sql`
    UPDATE reconciler.pattern SET left_out = ARRAY(SELECT DISTINCT unnest(left_out || ${leftOut}::text[]))
    WHERE name = ${name} AND NOT left_out @> ${leftOut}::text[]`.execute(db);
}

export interface Member {
  pipeline: Pipeline;
  isDeleted: boolean;
}

/** The registered members of the patterns among these pipelines. */
export async function registeredMembers(db: Database, pipelines: readonly Configured[]): Promise<Member[]> {
  const patterns = pipelines.filter(isPattern);
  if (patterns.length === 0) return [];
  const found = await db
    .selectFrom('reconciler.pipeline')
    .select(['name', 'bucket', 'bucket_deleted_at'])
    .orderBy('name')
    .execute();
  return found.flatMap(({ name, bucket, bucket_deleted_at }) =>
    patterns.flatMap((pattern) => {
      const pipeline = pattern.memberFor(bucket);
      return pipeline?.name === name ? { pipeline, isDeleted: bucket_deleted_at !== null } : [];
    }),
  );
}

/** The registered members whose buckets are not known to be deleted. */
export async function liveMembers(db: Database, pipelines: readonly Configured[]): Promise<Pipeline[]> {
  return (await registeredMembers(db, pipelines)).flatMap(({ pipeline, isDeleted }) => (isDeleted ? [] : pipeline));
}

/** For read-only commands: expands patterns into members. A pattern with no bucket is kept, as a pipeline that never ran. */
export async function withRegisteredMembers(db: Database, pipelines: readonly Configured[]): Promise<Configured[]> {
  const members = await registeredMembers(db, pipelines);
  return pipelines.flatMap((each) => {
    const own = members.filter(({ pipeline }) => isMemberOf(pipeline, each));
    return [...own.map(({ pipeline }) => pipeline), ...(own.every(({ isDeleted }) => isDeleted) ? [each] : [])];
  });
}

const named = (names: readonly string[]) => sql<boolean>`name = ANY (${names}::text[])`;

export async function noteBucketsError(db: Database, names: readonly string[], error: string | null): Promise<void> {
  await db
    .updateTable('reconciler.pipeline')
    .set({ buckets_error: error })
    .where(named(names))
    .where('buckets_error', 'is distinct from', error)
    .execute();
}

/** The pipeline's gaps are kept, so that nothing is lost if the bucket turns out to exist after all. */
export async function noteBucketDeleted(db: Database, name: string): Promise<void> {
  await db
    .updateTable('reconciler.pipeline')
    .set({ bucket_deleted_at: NOW })
    .where('name', '=', name)
    .where('bucket_deleted_at', 'is', null)
    .execute();
}

/**
 * Notes when a new member's bucket was made, if that was within its coverage. AWS also moves that date when a bucket's policy
 * changes, so there it counts only if an earlier turn has found the pattern's other buckets without this one.
 */
export async function noteBucketCreated(
  db: Database,
  id: number,
  createdAt: number,
  isDateSure: boolean,
): Promise<void> {
  await sql`
    UPDATE reconciler.pipeline p SET bucket_created_at = least(${timestamp(createdAt)}, now())
    WHERE id = ${id} AND bucket_created_at IS NULL
      AND ${timestamp(createdAt)} > (SELECT min(since) FROM reconciler.coverage WHERE pipeline_id = p.id)
      AND (${isDateSure} OR EXISTS (SELECT FROM reconciler.pipeline WHERE pattern = p.pattern AND last_full_at < ${timestamp(createdAt)}))`.execute(
    db,
  );
}

export async function isBucketDeleted(db: Database, name: string): Promise<boolean> {
  const found = db.selectFrom('reconciler.pipeline').select('id').where('name', '=', name);
  return (await found.where('bucket_deleted_at', 'is not', null).executeTakeFirst()) !== undefined;
}

/**
 * Records that these members' buckets exist. A recreated bucket lost its objects without events, so their removals are
 * no longer inferred. Only on MinIO does a newer creation date alone prove this: on AWS a policy change also moves the date.
 */
export async function noteBuckets(db: Database, found: { name: string; createdAt: number | null }[]): Promise<void> {
  await sql`
    WITH found AS (
      SELECT p.id, p.bucket_deleted_at, p.store_type, p.registered_at, reconciler.from_millis(f."createdAt") AS created_at
      FROM json_to_recordset(${JSON.stringify(found)}) AS f (name text, "createdAt" bigint)
      JOIN reconciler.pipeline p USING (name)
    ), remade AS (
      UPDATE reconciler.coverage c SET since = f.created_at, since_by_database = now(), on_store_clock = true FROM found f
      WHERE c.pipeline_id = f.id AND c.kind = 'removed' AND f.created_at > greatest(c.since, f.registered_at)
        AND (f.bucket_deleted_at IS NOT NULL OR f.store_type = 'minio')
      RETURNING f.id, f.created_at
    ), forgotten AS (
      DELETE FROM reconciler.live_key k USING remade
      WHERE k.pipeline_id = remade.id AND (k.written_at >= remade.created_at) IS NOT TRUE
    )
    UPDATE reconciler.pipeline SET bucket_deleted_at = NULL
    WHERE id IN (SELECT id FROM found WHERE bucket_deleted_at IS NOT NULL)`.execute(db);
}
