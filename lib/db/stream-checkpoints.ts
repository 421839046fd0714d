import { sql } from 'kysely';
import { type Database, row, rows } from './database.js';
import { interval, millis, NOW } from './fragments.js';
import { fenced, type Lease } from './leases.js';

export interface StreamHealth {
  stream: string;
  /** Since the feed's watermark. It goes on growing when nothing reads. */
  lagMs: number;
  /** Null when the service does not give it. */
  retentionMs: number | null;
  /** When a reader last found that records may have expired unread, in milliseconds since the epoch. */
  expiredAt: number | null;
}

/** One row for each source of a feed. A stream goes by its bare name. */
export function readStreamHealth(db: Database): Promise<StreamHealth[]> {
  return rows(
    db,
    sql<StreamHealth>`
      SELECT regexp_replace(f.source, '^stream ', '') AS stream,
        greatest(0, ${millis('now() - min(coalesce(f.read_until, f.registered_at))')}) AS "lagMs",
        ${millis('min(r.retention)')} AS "retentionMs", ${millis('max(r.expired_at)')} AS "expiredAt"
      FROM reconciler.feed f
      JOIN reconciler.pipeline p ON p.id = f.pipeline_id AND p.bucket_deleted_at IS NULL
      LEFT JOIN reconciler.stream_reader r USING (reader)
      GROUP BY 1 ORDER BY 1`,
  );
}

interface DescribedStream {
  incarnation: string;
  retentionMs: number | undefined;
  shardIds: string[];
  /** By shard, the number of the oldest record that is kept, where records are numbered without holes. */
  oldestOffsets: Record<string, string>;
}

export interface Checkpoint {
  readerId: number;
  shardId: string;
  sequenceNumber: string | null;
}

/** Brings a reader's checkpoints in line with its stream, and gives those of the shards that are still to be read. */
async function syncShards(tx: Database, reader: string, described: DescribedStream) {
  const { incarnation, retentionMs, shardIds } = described;
  const replaced = await rows(
    tx,
    sql`DELETE FROM reconciler.stream_reader WHERE reader = ${reader} AND incarnation <> ${incarnation} RETURNING id`,
  );
  const { id } = await row(
    tx,
    sql<{ id: number }>`
      WITH known AS (SELECT id FROM reconciler.stream_reader WHERE reader = ${reader}),
      added AS (
        INSERT INTO reconciler.stream_reader (reader, incarnation)
        SELECT ${reader}, ${incarnation} WHERE NOT EXISTS (SELECT FROM known) RETURNING id
      )
      SELECT id FROM known UNION ALL SELECT id FROM added`,
  );
  await sql`
    INSERT INTO reconciler.stream_checkpoint (reader_id, shard_id, read_until)
    SELECT id, unnest(${shardIds}::text[]), described_at FROM reconciler.stream_reader WHERE id = ${id}
    ON CONFLICT DO NOTHING`.execute(tx);
  await tx
    .updateTable('reconciler.stream_reader')
    .set({ retention: interval(retentionMs), described_at: NOW })
    .where('id', '=', id)
    .execute();
  const expired = await noteExpiry(tx, id, described.oldestOffsets);
  await tx
    .deleteFrom('reconciler.stream_checkpoint')
    .where('reader_id', '=', id)
    .where(sql<boolean>`shard_id <> ALL (${shardIds})`)
    .execute();
  const unfinished = await tx
    .selectFrom('reconciler.stream_checkpoint')
    .select(['reader_id as readerId', 'shard_id as shardId', 'sequence_number as sequenceNumber'])
    .where((checkpoint) => checkpoint.and({ reader_id: id, finished: false }))
    .execute();
  return { unfinished, expired, recreated: replaced.length > 0 };
}

/** Whether the stream has dropped what a shard's checkpoint points at. Such a shard goes on from its oldest record. */
async function noteExpiry(tx: Database, readerId: number, oldestOffsets: Record<string, string>): Promise<boolean> {
  const noted = await rows(
    tx,
    sql`
      WITH overtaken AS (
        UPDATE reconciler.stream_checkpoint c SET sequence_number = NULL
        FROM reconciler.stream_reader r
        WHERE r.id = ${readerId} AND c.reader_id = r.id AND NOT c.finished AND (
          greatest(c.read_until, r.answerable_from) < now() - r.retention
          OR c.sequence_number::numeric + 1 < (${JSON.stringify(oldestOffsets)}::jsonb ->> c.shard_id)::numeric)
        RETURNING c.reader_id
      )
      UPDATE reconciler.stream_reader
      SET expired_at = now(), answerable_from = greatest(answerable_from, now() - retention)
      WHERE id IN (SELECT reader_id FROM overtaken) RETURNING id`,
  );
  return noted.length > 0;
}

/** Call it once the page's events are committed. */
async function saveCheckpoint(
  tx: Database,
  { readerId, shardId }: Checkpoint,
  page: { sequenceNumber: string | undefined; behindMs: number; last: boolean },
): Promise<void> {
  const read_until = sql<Date>`now() - ${interval(page.behindMs)}`;
  await tx
    .updateTable('reconciler.stream_checkpoint')
    .set({ sequence_number: page.sequenceNumber ?? null, read_until, finished: page.last })
    .where((checkpoint) => checkpoint.and({ reader_id: readerId, shard_id: shardId }))
    .execute();
}

export type Checkpoints = ReturnType<typeof checkpointsOf>;

/** Only the holder of the reader's lease can move the checkpoints. */
export function checkpointsOf(db: Database, reader: string, lease: Lease) {
  return {
    sync: (described: DescribedStream) => fenced(db, lease, (tx) => syncShards(tx, reader, described)),
    save: (checkpoint: Checkpoint, page: Parameters<typeof saveCheckpoint>[2]) =>
      fenced(db, lease, (tx) => saveCheckpoint(tx, checkpoint, page)),
  };
}

export async function forgetUnusedCheckpoints(tx: Database): Promise<void> {
  await sql`DELETE FROM reconciler.stream_reader r WHERE NOT EXISTS (SELECT FROM reconciler.feed WHERE reader = r.reader)`.execute(
    tx,
  );
}
