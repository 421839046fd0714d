import { type RawBuilder, sql } from 'kysely';
import type { Pipeline } from '../config/pipeline.js';
import { needsStandingReader, readerFlagOf, sinkName } from '../config/sinks.js';
import type { Problem } from '../support/problem.js';
import { type Database, row, rows } from './database.js';
import { millis } from './fragments.js';
import type { Lease } from './leases.js';

// Which sources feed each ledger, and how far they have been read: the feed's watermark.

/** The pipelines that share one source. */
export interface FeedScope {
  source: string;
  /** The name of the first pipeline or pattern that the source is read for. */
  firstEntry: string;
  pipelines: {
    name: string;
    /** The source is this pipeline's own sink. */
    ofSink: boolean;
    /** The pattern through which the reader found this pipeline. */
    pattern: string | undefined;
  }[];
}

/**
 * Finds the pipelines' reader id: the one furthest behind among their own readers, or else their predecessors'. A new
 * id is the same on every replica but differs between databases, since two ledgers sharing a reader would each get half
 * the events. The id is null if the first entry is not registered. The watermark is null unless every pipeline has one.
 */
export function findReader(db: Database, { source, firstEntry, pipelines }: FeedScope) {
  return row(
    db,
    sql<{ reader: string | null; watermark: number | null; wasRead: boolean }>`
      WITH own AS (
        SELECT f.*, p.id, p.name, p.registered_at AS known_since, p.predecessor_ids
        FROM reconciler.pipeline p LEFT JOIN reconciler.feed f ON f.pipeline_id = p.id AND f.source = ${source}
        WHERE p.name = ANY (${pipelines.map(({ name }) => name)}::text[])
      ), seed AS (
        SELECT name, known_since, 0 AS rank FROM own
        UNION ALL SELECT name, since, 1 FROM reconciler.pattern WHERE name = ${firstEntry}
        ORDER BY rank, known_since, name LIMIT 1
      )
      SELECT coalesce(
          (SELECT reader FROM own WHERE reader IS NOT NULL ORDER BY read_until, registered_at, id LIMIT 1),
          (SELECT f.reader FROM own JOIN reconciler.feed f ON f.pipeline_id = ANY (own.predecessor_ids) AND f.source = ${source}
            ORDER BY f.read_until LIMIT 1),
          (SELECT left(encode(sha256(convert_to(
            concat_ws(' ', ${source}::text, name, extract(epoch FROM known_since)), 'UTF8')), 'hex'), 12) FROM seed)
        ) AS reader,
        CASE WHEN bool_and(read_until IS NOT NULL) THEN ${millis('min(read_until)')} END AS watermark,
        coalesce(bool_or(read_until IS NOT NULL), false) AS "wasRead"
      FROM own`,
  );
}

/**
 * Registers the reader, so that these pipelines' runs wait for it. A pipeline that has left the set gets a new reader,
 * since this one skips its events. Returns how many of the pipelines exist in the database.
 */
export async function registerFeed(tx: Database, { source, pipelines }: FeedScope, reader: string): Promise<number> {
  const registered = await rows(
    tx,
    sql`
      WITH own AS (
        SELECT p.id, s."ofSink", s.pattern
        FROM json_to_recordset(${JSON.stringify(pipelines)}) s (name text, "ofSink" boolean, pattern text)
        JOIN reconciler.pipeline p USING (name)
      ), parted AS (
        UPDATE reconciler.feed SET reader = left(gen_random_uuid()::text, 13), registered_at = now()
        WHERE reader = ${reader} AND pipeline_id NOT IN (SELECT id FROM own)
      ), replaced AS (
        DELETE FROM reconciler.feed f USING own WHERE f.pipeline_id = own.id AND own."ofSink" AND f.of_sink AND f.source <> ${source}
      )
      INSERT INTO reconciler.feed AS f (pipeline_id, source, reader, of_sink, pattern)
      SELECT id, ${source}, ${reader}, "ofSink", pattern FROM own ORDER BY id
      ON CONFLICT (pipeline_id, source) DO UPDATE SET reader = excluded.reader, of_sink = excluded.of_sink, pattern = excluded.pattern,
        registered_at = CASE WHEN f.reader = excluded.reader THEN f.registered_at ELSE now() END
      RETURNING pipeline_id`,
  );
  return registered.length;
}

/** A pattern's new member waits for the readers that follow the pattern, even while they cannot yet read for it. */
export async function inheritFeeds(tx: Database, pipelineId: number, { pattern, sink }: Pipeline): Promise<void> {
  await sql`
    INSERT INTO reconciler.feed (pipeline_id, source, of_sink, pattern, error)
    SELECT ${pipelineId}, CASE WHEN of_sink THEN ${sinkName(sink)} ELSE source END, of_sink, pattern, min(error)
    FROM reconciler.feed WHERE pattern = ${pattern?.name} AND NOT (of_sink AND ${sink === undefined}) GROUP BY 2, 3, 4
    ON CONFLICT DO NOTHING`.execute(tx);
}

/** A standing reader of the feed `f` of the pipeline `fed` has a recent heartbeat. */
const hasReader = (orHasJustStopped: boolean) => sql<boolean>`EXISTS (
  SELECT FROM reconciler.process_pipeline s JOIN reconciler.process r ON r.id = s.process_id
  WHERE s.pipeline IN (fed.name, f.pattern) AND (s.source = f.source OR (s.pipeline = f.pattern AND s.source IS NOT NULL))
    AND reconciler.is_alive(r.stopped AND NOT ${orHasJustStopped}, r.seen_at)
)`;

/**
 * Whether the sink may accept a message that reaches no application. RabbitMQ returns a message only if no queue takes
 * it, so when a reader's queue is bound, only the management API can detect this.
 */
export function hidesReturns({ name, sink }: Pipeline): RawBuilder<boolean> | undefined {
  if (sink?.kind !== 'amqp' || sink.managementUrl) return undefined;
  return sql`EXISTS (
    SELECT FROM reconciler.feed f JOIN reconciler.pipeline fed ON fed.id = f.pipeline_id
    WHERE f.source = ${sinkName(sink)} AND (fed.name = ${name} OR ${hasReader(true)})
  )`;
}

export async function cannotSeeReturns(db: Database, pipeline: Pipeline): Promise<boolean> {
  const hides = hidesReturns(pipeline);
  return hides !== undefined && (await row(db, sql<{ hides: boolean }>`SELECT ${hides} AS hides`)).hides;
}

/**
 * Only the scheduled job calls this. It registers the source that `feed` names and drops the one it named before.
 * Unless the feed is `push`, all other sources are dropped too. A source that still has a live reader is kept.
 */
export async function declareFeed(tx: Database, pipelineId: number, pipeline: Pipeline): Promise<void> {
  const { feed, feedSource, confirm } = pipeline;
  const source = feedSource ? sinkName(feedSource) : null;
  const takesReaders = feed === 'push' && confirm === 'sink';
  await sql`
    WITH dropped AS (
      DELETE FROM reconciler.feed f USING reconciler.pipeline fed
      WHERE fed.id = ${pipelineId} AND f.pipeline_id = fed.id AND f.source IS DISTINCT FROM ${source}
        AND (NOT ${takesReaders} OR f.source = fed.feed_source) AND NOT ${hasReader(false)}
    ), expected AS (
      INSERT INTO reconciler.feed (pipeline_id, source, of_sink)
      SELECT ${pipelineId}, ${source}, ${feed === 'sink'} WHERE ${source !== null} ON CONFLICT DO NOTHING
    )
    UPDATE reconciler.pipeline SET feed_source = ${source}, pulls_feed = ${!!feedSource && !needsStandingReader(feedSource)}
    WHERE id = ${pipelineId}`.execute(tx);
}

export interface FeedReport {
  reader: string;
  lease: Lease;
  /** On the database's clock. Without it, the report only says that reading works. */
  watermark?: number | undefined;
}

/** Gives the number of pipelines that each reader still has, and null once its lease is lost. */
export async function reportFeeds(db: Database, reports: FeedReport[]): Promise<(number | null)[]> {
  const flat = reports.map(({ lease, ...rest }) => ({ ...rest, ...lease }));
  const counted = await rows(
    db,
    sql<{ reader: string; pipelines: number }>`
      WITH held AS (
        SELECT reader, max(watermark) AS watermark
        FROM json_to_recordset(${JSON.stringify(flat)}) r (reader text, name text, fence bigint, watermark bigint)
        JOIN reconciler.lease USING (name, fence) GROUP BY reader
      ), updated AS (
        UPDATE reconciler.feed f SET error = NULL, read_until = coalesce(reconciler.from_millis(held.watermark), f.read_until)
        FROM held WHERE f.reader = held.reader RETURNING f.reader
      )
      SELECT reader, count(updated.reader) AS pipelines FROM held LEFT JOIN updated USING (reader) GROUP BY reader`,
  );
  return reports.map(({ reader }) => counted.find((each) => each.reader === reader)?.pipelines ?? null);
}

/** Records the error only for the pipelines whose runs already wait for this source. */
export async function noteFeedError(db: Database, source: string, names: string[], error: string): Promise<void> {
  await sql`
    UPDATE reconciler.feed f SET error = ${error} FROM reconciler.pipeline p
    WHERE p.id = f.pipeline_id AND p.name = ANY (${names}::text[]) AND f.source = ${source}`.execute(db);
}

export interface FeedState {
  source: string;
  ofSink: boolean;
  /** The scheduled job reads the source itself, in each turn. */
  isPulled: boolean;
  /** `alive` if a standing reader is running, and `stopped` if it stopped so recently that it may be restarting. */
  reader: 'alive' | 'stopped' | null;
  /** Why reading fails, while it does. */
  error: string | null;
  /** The time since the feed's watermark. Null until the feed has first caught up. */
  lagMs: number | null;
}

/** The pipeline's feeds, starting with the one that is furthest behind. */
export const feedsOf = (name: RawBuilder<unknown> | string) => sql<FeedState[]>`(
  SELECT coalesce(json_agg(json_build_object('source', f.source, 'ofSink', f.of_sink,
    'isPulled', fed.pulls_feed AND f.source = fed.feed_source,
    'reader', CASE WHEN ${hasReader(false)} THEN 'alive' WHEN ${hasReader(true)} THEN 'stopped' END,
    'error', f.error, 'lagMs', ${millis('now() - f.read_until')}) ORDER BY f.read_until NULLS FIRST), '[]')
  FROM reconciler.feed f JOIN reconciler.pipeline fed ON fed.id = f.pipeline_id WHERE fed.name = ${name}
)`;

export async function readFeeds(db: Database, name: string): Promise<FeedState[]> {
  return (await row(db, sql<{ feeds: FeedState[] }>`SELECT ${feedsOf(name)} AS feeds`)).feeds;
}

/** The feed lag of each pipeline that has a feed, by name. The lag is infinite until the feed has first caught up. */
export async function readFeedLags(db: Database): Promise<Map<string, number>> {
  const feeds = await rows(
    db,
    sql<{ name: string; lagMs: number | null }>`
      SELECT p.name, CASE WHEN bool_and(f.read_until IS NOT NULL) THEN ${millis('now() - min(f.read_until)')} END AS "lagMs"
      FROM reconciler.feed f JOIN reconciler.pipeline p ON p.id = f.pipeline_id GROUP BY p.name`,
  );
  return new Map(feeds.map(({ name, lagMs }) => [name, lagMs ?? Infinity]));
}

/** Deletes these pipelines' feeds, and gives them. */
export function deleteFeeds(tx: Database, pipelines: string[]) {
  return rows(
    tx,
    sql<{ id: number; pipeline: string; source: string; reader: string | null; alive: boolean; isSet: boolean }>`
      DELETE FROM reconciler.feed f USING reconciler.pipeline fed WHERE fed.id = f.pipeline_id AND fed.name = ANY (${pipelines})
      RETURNING fed.id, fed.name AS pipeline, f.source, f.reader, ${hasReader(false)} AS alive,
        f.source IS NOT DISTINCT FROM fed.feed_source AS "isSet"`,
  );
}

/** Whether the feed cannot catch up without help: reading fails, or nothing reads it. */
export const isStalled = ({ isPulled, reader, error }: FeedState) => error !== null || !(isPulled || reader);

/** Why the ledger cannot be judged. */
export function stallOf({ source, isPulled, reader, error }: FeedState): Problem {
  if (!isPulled && !reader) return { code: 'feed_without_reader', source, flag: readerFlagOf(source) };
  if (error) return { code: 'feed_unreadable', source, reason: error };
  return { code: reader ? 'feed_behind' : 'feed_never_read', source };
}
