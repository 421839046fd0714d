import { sql } from 'kysely';
import { pipelineNamed } from '../config/patterns.js';
import { type Configured, labelsOf, type Pipeline } from '../config/pipeline.js';
import { filterContains, filtersOverlap, type KeyFilter } from '../model/filter.js';
import { type Database, rows, transaction } from './database.js';
import { problemJson } from './fragments.js';
import { moveUnsent } from './unsent-events.js';

// A pipeline that was renamed, or whose bucket a pattern took over, goes on where the former ones stopped.

/** An event can reach the ledger this long before the watermark passes its write, by the stores' clocks. */
const SKEW = sql`interval '5 minutes'`;

interface Successor {
  pipeline: Pipeline;
  id: number;
  /** As `sinkName` gives it. */
  sink: string;
  configured: readonly Configured[];
}

/** The pipelines that last checked any of its keys for the same sink, and are no longer configured. The latest is first. */
async function predecessorsOf(db: Database, { pipeline, id, sink, configured }: Successor): Promise<number[]> {
  const others = await db
    .selectFrom('reconciler.pipeline')
    .select(['id', 'name', 'prefix', 'suffix', 'exclude_prefixes as excludePrefixes'])
    .where((other) => other.and({ bucket: pipeline.bucket, minio_instance: labelsOf(pipeline).minio_instance }))
    // 0.1.0 did not store the sink.
    .where(sql<boolean>`coalesce(sink, ${sink}) = ${sink}`)
    .where('id', '<', id)
    .orderBy('watermark_by_database', (order) => order.desc().nullsLast())
    .execute();
  const found: (KeyFilter & { id: number })[] = [];
  for (const other of others) {
    if (pipelineNamed(configured, other.name) || !filtersOverlap(other, pipeline)) continue;
    if (!found.some((later) => filterContains(later, other) || filterContains(later, pipeline))) found.push(other);
  }
  return found.map((each) => each.id);
}

/**
 * Copies the predecessors' state and leaves it in place, since a predecessor may belong to another installation. Only
 * unsent events are moved, as they are for the same sink. Call this before the successor's first run.
 */
export async function takeOver(db: Database, successor: Successor): Promise<void> {
  const { id, pipeline } = successor;
  const formerIds = await predecessorsOf(db, successor);
  if (formerIds.length === 0) return;
  await transaction(db, async (tx) => {
    const { numAffectedRows } = await sql`
      UPDATE reconciler.pipeline p SET predecessor_ids = ${formerIds}
      WHERE id = ${id} AND predecessor_ids = '{}'
        AND NOT EXISTS (SELECT FROM reconciler.run WHERE pipeline_id = p.id AND kind <> 'backfill')`.execute(tx);
    if (!numAffectedRows) return;
    await sql`UPDATE reconciler.pipeline SET has_successor = true WHERE id = ANY (${formerIds})`.execute(tx);
    for (const former of formerIds) await copyState(tx, former, id);
    await moveUnsent(tx, formerIds, id, pipeline);
    await copyRules(tx, formerIds[0] as number, id);
    await copyDeliveries(tx, { from: formerIds, to: id, uncheckedBy: formerIds });
  });
}

/** For a pipeline that has got its old name back: what was delivered under the other name since is not lost. */
export async function takeBack(db: Database, id: number): Promise<void> {
  const successors = await db
    .selectFrom('reconciler.pipeline')
    .select('id')
    .where(sql<boolean>`${id} = ANY (predecessor_ids)`)
    .where(
      sql<boolean>`watermark_by_database > (SELECT watermark_by_database FROM reconciler.pipeline WHERE id = ${id})`,
    )
    .execute();
  const from = successors.map((each) => each.id);
  if (from.length > 0) await transaction(db, (tx) => copyDeliveries(tx, { from, to: id, uncheckedBy: [id] }));
}

/** Copies the ledger's rows since the earliest watermark of `uncheckedBy`. They do not show that `to` is being fed. */
async function copyDeliveries(
  tx: Database,
  { from, to, uncheckedBy }: { from: number[]; to: number; uncheckedBy: number[] },
) {
  const firstEvents = tx.selectFrom('reconciler.first_event').select('kind').where('pipeline_id', '=', to);
  const ownKinds = (await firstEvents.execute()).map(({ kind }) => kind);
  await sql`
    INSERT INTO reconciler.ledger (pipeline_id, key, version_id, etag, sequencer, kind, event_time, from_listing, replay_id,
      source, recorded_at, sender, sent_after)
    SELECT ${to}, key, version_id, etag, sequencer, kind, event_time, from_listing, replay_id, source, recorded_at, sender, sent_after
    FROM reconciler.ledger
    WHERE pipeline_id = ANY (${from}) AND recorded_at >= (
      SELECT min(coalesce(watermark_by_database, registered_at)) - ${SKEW} FROM reconciler.pipeline WHERE id = ANY (${uncheckedBy})
    )
    ON CONFLICT DO NOTHING`.execute(tx);
  await sql`DELETE FROM reconciler.first_event WHERE pipeline_id = ${to} AND kind <> ALL (${ownKinds})`.execute(tx);
}

async function copyRules(tx: Database, former: number, id: number): Promise<void> {
  await sql`
    WITH replaced AS (
      DELETE FROM reconciler.rule_reading
      WHERE pipeline_id = ${id} AND EXISTS (SELECT FROM reconciler.rule_reading WHERE pipeline_id = ${former})
    )
    INSERT INTO reconciler.rule_reading (pipeline_id, rules, first_seen, last_seen, read_at)
    SELECT ${id}, rules, first_seen, last_seen, read_at FROM reconciler.rule_reading WHERE pipeline_id = ${former} ORDER BY id`.execute(
    tx,
  );
}

/**
 * Copies the former pipeline's coverage from its watermark on, its live keys, and its brakes. A rename must not release
 * gaps that were held or paused.
 */
async function copyState(tx: Database, former: number, id: number): Promise<void> {
  const [unfed] = await rows(
    tx,
    sql<{ name: string }>`
      SELECT name FROM reconciler.pipeline p WHERE id = ${former}
        AND EXISTS (SELECT FROM reconciler.outbox WHERE pipeline_id = p.id AND state = 'open' AND withheld = 'ledger_unfed')`,
  );
  const hold = problemJson(unfed && { code: 'predecessor_unfed', predecessor: unfed.name });
  await sql`
    WITH former AS (
      SELECT *, coalesce(hold, ${hold}::jsonb) AS any_hold FROM reconciler.pipeline WHERE id = ${former}
    ), braked AS (
      UPDATE reconciler.pipeline p
      SET paused_at = coalesce(p.paused_at, f.paused_at, CASE WHEN f.any_hold IS NOT NULL THEN now() END),
        pause_reason = CASE WHEN coalesce(p.hold, f.any_hold) IS NULL THEN coalesce(p.pause_reason, f.pause_reason) END,
        hold = coalesce(p.hold, f.any_hold), removals_hold = coalesce(p.removals_hold, f.removals_hold),
        sends_unsubscribed = p.sends_unsubscribed OR f.sends_unsubscribed,
        deployment_ids = ARRAY(SELECT DISTINCT unnest(p.deployment_ids || f.deployment_ids)),
        deployment_checked = p.deployment_checked OR f.deployment_checked
      FROM former f WHERE p.id = ${id}
    ), covered AS (
      INSERT INTO reconciler.coverage AS own (pipeline_id, prefix, suffix, exclude_prefixes, kind, on_store_clock, since, since_by_database)
      SELECT ${id}, c.prefix, c.suffix, c.exclude_prefixes, c.kind, c.on_store_clock, greatest(c.since, f.watermark),
        greatest(c.since_by_database, date_trunc('milliseconds', f.watermark_by_database))
      FROM reconciler.coverage c, former f WHERE c.pipeline_id = f.id
      ON CONFLICT (pipeline_id, prefix, suffix, kind, exclude_prefixes) DO UPDATE
      SET since = excluded.since, since_by_database = excluded.since_by_database, on_store_clock = excluded.on_store_clock
      WHERE excluded.since_by_database < own.since_by_database
    )
    INSERT INTO reconciler.live_key (pipeline_id, key, etag, written_at, unlisted, live_at, absent_since)
    SELECT ${id}, key, etag, written_at, unlisted, live_at, absent_since FROM reconciler.live_key WHERE pipeline_id = ${former}
    ON CONFLICT DO NOTHING`.execute(tx);
}
