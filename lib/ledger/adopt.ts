import { sql } from 'kysely';
import type { Write } from '../events/types.js';
import { type Database, rows } from './database.js';
import { gapOfWrite, timestamp, writeRows } from './fragments.js';

/** Takes writes as delivered without an event, and counts them. A write that is a known gap stays one. */
export async function adoptWrites(
  db: Database,
  pipelineId: number,
  source: 'adopted' | 'assumed',
  writes: readonly Write[],
): Promise<number> {
  if (writes.length === 0) return 0;
  const { numAffectedRows } = await sql`
    INSERT INTO reconciler.ledger (pipeline_id, key, version_id, etag, sequencer, kind, event_time, from_listing, source)
    SELECT DISTINCT ON (w.key, w.version_id) ${pipelineId}, w.key, w.version_id, w.etag, '', w.kind, w.written_at, true, ${source}
    FROM ${writeRows(writes)}
    WHERE NOT EXISTS (
      SELECT FROM reconciler.gap g WHERE ${gapOfWrite(pipelineId)} AND g.state IN ('open', 'sent', 'exhausted') OFFSET 0
    )
    ON CONFLICT (pipeline_id, key, version_id, etag, sequencer, kind) DO UPDATE
    SET event_time = excluded.event_time, from_listing = true, source = excluded.source, recorded_at = excluded.recorded_at
  `.execute(db);
  return Number(numAffectedRows);
}

/** Dismisses the unsent gaps of writes in [from, to), and counts them. */
export async function dismissSpan(
  db: Database,
  pipelineId: number,
  span: { from: number; to: number },
  reason: string,
): Promise<number> {
  const [counted] = await rows(
    db,
    sql<{ count: number }>`
      WITH dismissed AS (
        UPDATE reconciler.gap SET state = 'dismissed', closed_at = now(), reason = ${reason}
        WHERE pipeline_id = ${pipelineId} AND state = 'open' AND NOT inferred
          AND written_at >= ${timestamp(span.from)} AND written_at < ${timestamp(span.to)}
        RETURNING id
      )
      SELECT count(*) FROM dismissed`,
  );
  return counted?.count ?? 0;
}
