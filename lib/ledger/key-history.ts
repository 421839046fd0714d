import { sql } from 'kysely';
import type { LedgerEvent, Write } from '../events/types.js';
import { type Database, rows } from './database.js';
import type { GapOrigin, GapState } from './findings.js';
import { millis } from './fragments.js';
import type { Recorder } from './record.js';

export interface Delivery extends LedgerEvent {
  versionId: string;
  source: Recorder | 'adopted' | 'assumed';
  recordedAt: number;
  /** Empty unless it is a forced replay. */
  replayId: string;
}

export interface GapHistory extends Write {
  id: number;
  state: GapState;
  origin: GapOrigin;
  inferred: boolean;
  detectedAt: number;
  latency: number;
  latencyIsBound: boolean;
  sentAt: Date[];
  closedAt: number | null;
  lastError: string | null;
  reason: string | null;
}

/** The newest deliveries of one key. */
export function deliveriesOfKey(db: Database, pipelineId: number, key: string, limit: number): Promise<Delivery[]> {
  return rows(
    db,
    sql<Delivery>`
      SELECT version_id AS "versionId", kind, etag, sequencer, ${millis('event_time')} AS "eventTime",
        from_listing AS "fromListing", source, ${millis('recorded_at')} AS "recordedAt", replay_id AS "replayId"
      FROM reconciler.ledger WHERE (pipeline_id, key) = (${pipelineId}, ${key})
      ORDER BY event_time DESC LIMIT ${limit}`,
  );
}

/** The gaps of one key's newest writes. */
export function gapsOfKey(db: Database, pipelineId: number, key: string, limit: number): Promise<GapHistory[]> {
  return rows(
    db,
    sql<GapHistory>`
      SELECT id, key, version_id AS "versionId", kind, etag, ${millis('written_at')} AS "writtenAt",
        was_current AS current, state, origin, inferred, ${millis('detected_at')} AS "detectedAt",
        ${millis('detection_latency')} AS latency, latency_is_bound AS "latencyIsBound", sent_at AS "sentAt",
        ${millis('closed_at')} AS "closedAt", last_error AS "lastError", reason
      FROM reconciler.gap WHERE (pipeline_id, key) = (${pipelineId}, ${key})
      ORDER BY written_at DESC, id DESC LIMIT ${limit}`,
  );
}
