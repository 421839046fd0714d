import { sql } from 'kysely';
import type { PipelineLabels } from '../config/labels.js';
import type { DrillDetail } from './check-results.js';
import { type Database, row, rows } from './database.js';
import type { GapOrigin, GapState } from './findings.js';
import { millis } from './fragments.js';

export interface GapTotal {
  origin: GapOrigin;
  latency_is_bound: boolean;
  breached: boolean;
  /** Null for the last bucket, which has no upper end. */
  bucket: number | null;
  gaps: number;
  latency_seconds: number;
  ageMs: number;
}

/** Durations are in milliseconds, on the database's clock; null when there is nothing to measure from. */
export interface PipelineSignals {
  labels: PipelineLabels;
  info: { bucket: string; store_type: string; confirm: string; mode: string };
  healthy: boolean;
  problems: string[];
  paused: boolean;
  watermarkAge: number | null;
  fullRunAge: number | null;
  maxInterval: number;
  unfinished: Record<'open' | 'sent' | 'exhausted', number>;
  oldestUnfinishedAge: number | null;
  /** Since the last drill, or else since registration. Null for a pipeline that cannot be drilled. */
  drillAge: number | null;
  drill: { passed: boolean; detail: DrillDetail } | null;
  gapTotals: GapTotal[];
  runTotals: { kind: string; result: string; runs: number }[];
}

export function readPipelineSignals(db: Database): Promise<PipelineSignals[]> {
  return rows(
    db,
    sql<PipelineSignals>`
      SELECT json_build_object('pipeline', p.name, 'minio_instance', p.minio_instance, 'target_id', p.minio_target) AS labels,
        json_build_object('bucket', v.bucket, 'store_type', coalesce(p.store_type, ''), 'confirm', v.confirm, 'mode', v.mode) AS info,
        v.healthy, v.problems, v.paused_at IS NOT NULL AS paused, ${millis('v.watermark_age')} AS "watermarkAge",
        ${millis('now() - v.last_full_at')} AS "fullRunAge", ${millis('v.max_interval')} AS "maxInterval",
        json_build_object('open', v.open_gaps, 'sent', v.sent_gaps, 'exhausted', v.exhausted_gaps) AS unfinished,
        ${millis('now() - v.oldest_unfinished_at')} AS "oldestUnfinishedAge",
        CASE WHEN 'created' = ANY (v.events) THEN ${millis('now() - coalesce(drill.checked_at, p.registered_at)')} END AS "drillAge",
        to_json(drill) AS drill,
        (SELECT coalesce(json_agg(total), '[]') FROM (
          SELECT origin, latency_is_bound, breached, nullif(bucket, 'Infinity') AS bucket, gaps, latency_seconds,
            ${millis('now() - last_found_at')} AS "ageMs"
          FROM reconciler.gap_total WHERE pipeline_id = p.id
        ) total) AS "gapTotals",
        (SELECT coalesce(json_agg(total), '[]') FROM reconciler.run_total total WHERE pipeline_id = p.id) AS "runTotals"
      FROM reconciler.pipelines v
      JOIN reconciler.pipeline p ON p.name = v.pipeline
      LEFT JOIN LATERAL (
        SELECT checked_at, passed, detail FROM reconciler.check_result
        WHERE kind = 'drill' AND pipeline_id = p.id ORDER BY id DESC LIMIT 1
      ) drill ON true
      ORDER BY p.name`,
  );
}

export interface ClosedGaps {
  pipeline: string;
  state: GapState;
  gaps: number;
}

/** Reads the whole table. */
export function countClosedGaps(db: Database): Promise<ClosedGaps[]> {
  return rows(
    db,
    sql<ClosedGaps>`
      SELECT p.name AS pipeline, state, gaps
      FROM (
        SELECT pipeline_id, state, count(*) AS gaps FROM reconciler.gap
        WHERE origin <> 'drill' AND state NOT IN ('open', 'sent', 'exhausted') GROUP BY pipeline_id, state
      ) counted JOIN reconciler.pipeline p ON p.id = counted.pipeline_id`,
  );
}

export interface SharedSignals {
  now: number;
  quarantined: number;
  /** The finite ones, in seconds. */
  latencyBuckets: number[];
}

export function readSharedSignals(db: Database): Promise<SharedSignals> {
  return row(
    db,
    sql<SharedSignals>`
      SELECT ${millis('now()')} AS now, (SELECT count(*) FROM reconciler.quarantined_message) AS quarantined,
        array_remove(reconciler.latency_buckets(), 'Infinity') AS "latencyBuckets"`,
  );
}
