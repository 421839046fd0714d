import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { withDatabase } from '../../lib/db/database.js';
import { migrate } from '../../lib/db/migrations.js';
import { createDatabase, type Database } from '../services/postgres.js';

export async function migratedDatabase(create = createDatabase): Promise<Database> {
  const db = await create();
  await withDatabase({ databaseUrl: db.url }, migrate);
  return db;
}

/** A database that holds sample-day.sql. */
export async function sampleDay(create = createDatabase): Promise<Database> {
  const db = await migratedDatabase(create);
  await db.query(readFileSync(new URL('sample-day.sql', import.meta.url), 'utf8'));
  return db;
}

export interface GapValues {
  key?: string;
  kind?: string;
  inferred?: boolean;
  written_at?: Date | string;
  detected_at?: Date | string;
  closed_at?: Date | string;
  reopened_at?: Date;
  sent_at?: Date[];
  detection_latency?: string;
  latency_is_bound?: boolean;
  found_by?: string;
  state?: string;
  reason?: string;
  last_error?: string;
}

/** Unless told otherwise, each is a repaired gap of five minutes ago, which took a minute to find. `isOld` is for 0.1.0's schema. */
export async function addGaps(db: Database, pipeline: string, gaps: GapValues[], isOld = false): Promise<void> {
  const usual = { detection_latency: '1m', latency_is_bound: false, found_by: 'scheduled', state: 'repaired' };
  const written_at = new Date(Date.now() - 300_000);
  const values = gaps.map((gap) => ({ ...usual, key: randomUUID(), written_at, ...gap }));
  await db.query(
    `INSERT INTO reconciler.gap (pipeline_id, key, version_id, kind, etag, written_at, detected_at, detection_latency,
      latency_is_bound, ${isOld ? 'origin' : 'found_by'}, state, reason, last_error, max_interval, inferred, closed_at, sent_at${isOld ? '' : ', dismissal, reopened_at'})
    SELECT p.id, g.key, '', coalesce(g.kind, 'created'), md5(g.key), g.written_at,
      coalesce(g.detected_at, g.written_at + g.detection_latency), g.detection_latency,
      g.latency_is_bound, g.${isOld ? 'origin' : 'found_by'}, g.state, g.reason, g.last_error, p.max_interval, g.inferred IS TRUE,
      coalesce(g.closed_at, CASE WHEN g.state NOT IN ('open', 'sent', 'exhausted') THEN coalesce(g.detected_at, g.written_at + g.detection_latency) END),
      coalesce(g.sent_at, '{}')${isOld ? '' : ', g.dismissal, g.reopened_at'}
    FROM reconciler.pipeline p, json_populate_recordset(NULL::reconciler.gap, $2) g WHERE p.name = $1`,
    [pipeline, JSON.stringify(values.map((gap) => ({ ...gap, origin: gap.found_by })))],
  );
}

/** Without a watermark it has never run. */
export async function addPipeline(db: Database, name: string, since: Date | string, watermark?: Date | string) {
  await db.query(
    `WITH added AS (
      INSERT INTO reconciler.pipeline (name, bucket, prefix, suffix, events, confirm, mode, max_interval, full_every, watermark)
      VALUES ($1, $1, '', '', '{created}', 'sink', 'repair', '15m', '24h', $3) RETURNING id
    )
    INSERT INTO reconciler.coverage (pipeline_id, prefix, suffix, kind, since) SELECT id, '', '', 'created', $2 FROM added`,
    [name, since, watermark],
  );
}

export const hoursAgo = (hours: number) => new Date(Date.now() - hours * 3_600_000);
