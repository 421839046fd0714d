import type { Database } from '../services/postgres.js';

/** Records MinIO's events of a key that got other bytes 300 times a second, up to `until`. */
export const addHistory = (db: Database, pipelineId: number, key: string, length: number, until: number) =>
  db.query(
    `INSERT INTO reconciler.ledger (pipeline_id, key, version_id, etag, sequencer, kind, event_time, from_listing, source)
    SELECT $1, $2, '', md5(ago::text), upper(to_hex(at * 1000000)), 'created', reconciler.from_millis(at), false, 'sink'
    FROM generate_series($3::bigint, 1, -1) ago, LATERAL (SELECT $4::bigint - ago * 10 / 3 AS at) written`,
    [pipelineId, key, length, until],
  );
