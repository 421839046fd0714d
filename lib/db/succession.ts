import { sql } from 'kysely';
import { labelsOf, type Pipeline } from '../config/settings.js';
import { type Database, transaction } from './database.js';

// A pipeline that was renamed, or whose bucket a pattern took over, goes on where the former one stopped.

/** An event can reach the ledger this long before the watermark passes its write, by the stores' clocks. */
const SKEW = sql`interval '5 minutes'`;

interface Successor {
  pipeline: Pipeline;
  id: number;
  /** As `sinkName` gives it. */
  sink: string;
  isConfigured(name: string): boolean;
}

/**
 * Takes over from the pipeline that last checked the same bucket for the same sink, and is no longer configured. It only
 * copies, since that one may belong to another installation. Call it before the successor's first run.
 */
export async function takeOver(db: Database, { pipeline, id, sink, isConfigured }: Successor): Promise<void> {
  const others = await db
    .selectFrom('reconciler.pipeline')
    .select(['id', 'name'])
    .where((other) => other.and({ bucket: pipeline.bucket, minio_instance: labelsOf(pipeline).minio_instance }))
    // 0.1.0 did not store the sink.
    .where(sql<boolean>`coalesce(sink, ${sink}) = ${sink}`)
    .where('id', '<', id)
    .orderBy('watermark_by_database', (order) => order.desc().nullsLast())
    .execute();
  const former = others.find(({ name }) => !isConfigured(name))?.id;
  if (former !== undefined) await transaction(db, (tx) => copyState(tx, former, id));
}

async function copyState(tx: Database, former: number, id: number): Promise<void> {
  // A new name must not release what was held or paused.
  const { numAffectedRows } = await sql`
    UPDATE reconciler.pipeline p
    SET predecessor_id = f.id, paused_at = coalesce(p.paused_at, f.paused_at), pause_reason = coalesce(p.pause_reason, f.pause_reason),
      held = p.held OR f.held, removals_held = coalesce(p.removals_held, f.removals_held), unfed_gaps = p.unfed_gaps + f.unfed_gaps
    FROM reconciler.pipeline f
    WHERE p.id = ${id} AND f.id = ${former} AND p.predecessor_id IS NULL
      AND NOT EXISTS (SELECT FROM reconciler.run WHERE pipeline_id = p.id AND plan ? 'filter')`.execute(tx);
  if (!numAffectedRows) return;
  await sql`
    WITH former AS (SELECT * FROM reconciler.pipeline WHERE id = ${former}), covered AS (
      INSERT INTO reconciler.coverage AS own (pipeline_id, prefix, suffix, exclude_prefixes, kind, on_store_clock, since, since_by_database)
      SELECT ${id}, c.prefix, c.suffix, c.exclude_prefixes, c.kind, c.on_store_clock, greatest(c.since, f.watermark),
        greatest(c.since_by_database, date_trunc('milliseconds', f.watermark_by_database))
      FROM reconciler.coverage c, former f WHERE c.pipeline_id = f.id
      ON CONFLICT (pipeline_id, prefix, suffix, kind, exclude_prefixes) DO UPDATE
      SET since = excluded.since, since_by_database = excluded.since_by_database, on_store_clock = excluded.on_store_clock
      WHERE excluded.since_by_database < own.since_by_database
    ), delivered AS (
      INSERT INTO reconciler.ledger (pipeline_id, key, version_id, etag, sequencer, kind, event_time, from_listing, replay_id,
        source, recorded_at, sender, sent_after)
      SELECT ${id}, key, version_id, etag, sequencer, kind, event_time, from_listing, replay_id, source, recorded_at, sender, sent_after
      FROM reconciler.ledger
      WHERE pipeline_id = ${former} AND recorded_at >= (SELECT coalesce(watermark_by_database, registered_at) - ${SKEW} FROM former)
      ON CONFLICT DO NOTHING
    ), fed AS (
      INSERT INTO reconciler.first_event SELECT ${id}, kind, event_time FROM reconciler.first_event WHERE pipeline_id = ${former}
    ), replaced AS (
      DELETE FROM reconciler.rule_reading
      WHERE pipeline_id = ${id} AND EXISTS (SELECT FROM reconciler.rule_reading WHERE pipeline_id = ${former})
    ), ruled AS (
      INSERT INTO reconciler.rule_reading (pipeline_id, rules, first_seen, last_seen, read_at)
      SELECT ${id}, rules, first_seen, last_seen, read_at FROM reconciler.rule_reading WHERE pipeline_id = ${former} ORDER BY id
    )
    INSERT INTO reconciler.live_key (pipeline_id, key, etag, written_at, unlisted, live_at, absent_since)
    SELECT ${id}, key, etag, written_at, unlisted, live_at, absent_since FROM reconciler.live_key WHERE pipeline_id = ${former}
    ON CONFLICT DO NOTHING`.execute(tx);
}
