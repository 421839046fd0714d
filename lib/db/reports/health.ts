import { type RawBuilder, sql } from 'kysely';
import type { CommonSettings, PipelineLabels } from '../../config/pipeline.js';
import type { SharedSettings } from '../../config/shared-settings.js';
import { CLOSED, type GapOrigin, type GapState } from '../../model/gap-states.js';
import type { DateMisfit } from '../../model/recent-keys.js';
import type { RuleHistory } from '../../model/rules.js';
import type { Kind } from '../../model/types.js';
import type { Problem } from '../../support/problem.js';
import { type Brakes, brakesOf, type WithheldCounts, withheldCountsOf } from '../brakes.js';
import type { DrillDetail } from '../check-results.js';
import { type Database, row, rows } from '../database.js';
import { type FeedState, feedsOf } from '../feeds.js';
import { millis, stateIn } from '../fragments.js';
import { type ProcessState, processesOf } from '../processes.js';
import { PUBLISHED_RULES } from '../rules.js';
import { latestRuns } from '../runs.js';
import { type UnsentState, unsentStateOf } from '../unsent-events.js';

/** A row of the view `pipelines`, with its last scheduled run. Times and durations are in milliseconds. */
export interface PipelineHealth {
  pipeline: string;
  bucket: string;
  prefix: string;
  suffix: string;
  excludePrefixes: string[];
  /** The bucket's rules, as the scheduled job last read them. */
  rules: RuleHistory;
  /** Why the settings match no write, or null if there is no such problem. */
  filterMismatch: string | null;
  events: Kind[];
  confirm: 'sink' | 'consumer';
  mode: 'repair' | 'observe';
  healthy: boolean;
  problems: string[];
  coverageStart: number;
  watermark: number | null;
  watermarkAge: number | null;
  maxInterval: number;
  fullRunAge: number | null;
  fullEvery: number;
  /** The setting `prefix`, if it says where a key holds its time. */
  layout: string | null;
  openGaps: number;
  sentGaps: number;
  exhaustedGaps: number;
  oldestUnfinishedAge: number | null;
  /** The reasons for all holds or, if there is no hold, the reason for an operator's pause. */
  pauseReason: string | null;
  held: boolean;
  brakes: Brakes;
  withheld: WithheldCounts;
  lastRun: { id: number; state: string; age: number; problem: Problem | null } | null;
  /** The last run that failed, unless one has succeeded since. A run that hangs must not hide its cause. */
  lastFailure: { id: number; age: number; problem: Problem } | null;
  drill: { passed: boolean; age: number; failure: string | null } | null;
  /** The time since a breach was last found. */
  lastBreachAge: number | null;
  /** Events that were recorded before this may have been pruned. */
  prunedBefore: number | null;
  /** For a pattern's member: when its bucket was made, if that was within coverage. */
  bucketCreatedAt: number | null;
  /** Why a range of the unfinished full run fails, if one does. */
  fullRunProblem: Problem | null;
  /** Why HEAD will not say whether a key is gone, for the key that has waited longest. */
  removalError: string | null;
  /** The sink and the shared settings, as the scheduled job last stored them. */
  sink: string | null;
  sharedSettings: SharedSettings | null;
  /** While recent keys miss the date template. */
  dates: { template: string; misfit: DateMisfit } | null;
  /** For a pattern's member: when its bucket was found deleted, and why listing the store's buckets fails. */
  bucketDeletedAt: number | null;
  bucketsError: string | null;
  processes: ProcessState[];
  feed: CommonSettings['feed'];
  /** The sources that are read for it. */
  feeds: FeedState[];
  /** Why the last turn could not query the application's table, and why it judged the rows not to match the bucket. */
  tableError: string | null;
  queryMismatch: string | null;
  /** Null unless the relay has left events unsent. */
  unsent: UnsentState | null;
}

/** Every registered pipeline, by name. */
export function readHealth(db: Database): Promise<PipelineHealth[]> {
  const id = sql`(SELECT id FROM reconciler.pipeline WHERE name = p.pipeline)`;
  const stored = <Value>(column: RawBuilder<Value>) =>
    sql<Value>`(SELECT ${column} FROM reconciler.pipeline WHERE name = p.pipeline)`;
  return db
    .selectFrom('reconciler.pipelines as p')
    .select([
      'pipeline',
      'bucket',
      'prefix',
      'suffix',
      'events',
      'confirm',
      'mode',
      'healthy',
      'problems',
      'held',
      'feed',
    ])
    .select(['open_gaps as openGaps', 'sent_gaps as sentGaps', 'exhausted_gaps as exhaustedGaps'])
    .select([
      'pause_reason as pauseReason',
      millis('coverage_start').as('coverageStart'),
      millis('max_interval').as('maxInterval'),
      millis('full_every').as('fullEvery'),
      millis<number | null>('watermark').as('watermark'),
      millis<number | null>('watermark_age').as('watermarkAge'),
      millis<number | null>('now() - last_full_at').as('fullRunAge'),
      millis<number | null>('now() - oldest_unfinished_at').as('oldestUnfinishedAge'),
      sql<PipelineHealth['lastRun']>`(
        SELECT json_build_object('id', id, 'state', state, 'age', ${millis('now() - started_at')}, 'problem', problem)
        FROM ${latestRuns(id, { limit: 1 })} r
      )`.as('lastRun'),
      sql<PipelineHealth['lastFailure']>`(
        SELECT CASE WHEN problem IS NOT NULL THEN json_build_object('id', id, 'age', ${millis('now() - started_at')}, 'problem', problem) END
        FROM ${latestRuns(id, { limit: 10 })} r WHERE problem IS NOT NULL OR state = 'succeeded' ORDER BY started_at DESC LIMIT 1
      )`.as('lastFailure'),
      sql<PipelineHealth['drill']>`(
        SELECT json_build_object('passed', passed, 'age', ${millis('now() - checked_at')}, 'failure', detail -> 'failure')
        FROM reconciler.check_result WHERE kind = 'drill' AND pipeline_id = ${id} ORDER BY id DESC LIMIT 1
      )`.as('drill'),
      sql<number | null>`(
        SELECT ${millis('now() - max(last_found_at)')} FROM reconciler.gap_total WHERE pipeline_id = ${id} AND breached
      )`.as('lastBreachAge'),
      stored(millis<number | null>('greatest(pruned_before, ledger_pruned_before)')).as('prunedBefore'),
      stored(millis<number | null>('bucket_created_at')).as('bucketCreatedAt'),
      sql<Problem | null>`(
        SELECT k.problem FROM reconciler.run r JOIN reconciler.key_range k ON k.run_id = r.id
        WHERE r.pipeline_id = ${id} AND r.state = 'running' AND r.kind = 'full' AND k.problem IS NOT NULL AND NOT k.is_last
        ORDER BY k.run_id, k.number LIMIT 1
      )`.as('fullRunProblem'),
      sql<string | null>`(
        SELECT error FROM reconciler.live_key WHERE pipeline_id = ${id} AND failing_since IS NOT NULL
        ORDER BY failing_since LIMIT 1
      )`.as('removalError'),
      sql<PipelineHealth['dates']>`(
        SELECT json_strip_nulls(json_build_object('template', date_prefix,
          'misfit', json_build_object('key', undated_key, 'offsetMinutes', key_offset_minutes)))
        FROM reconciler.pipeline WHERE name = p.pipeline AND undated_key IS NOT NULL
      )`.as('dates'),
      millis<number | null>('bucket_deleted_at').as('bucketDeletedAt'),
      stored(sql<string | null>`nullif(date_prefix, '')`).as('layout'),
      stored(sql<string | null>`buckets_error`).as('bucketsError'),
      stored(sql<string[]>`exclude_prefixes`).as('excludePrefixes'),
      stored(sql<string | null>`filter_mismatch`).as('filterMismatch'),
      stored(sql<string | null>`table_error`).as('tableError'),
      stored(sql<string | null>`query_mismatch`).as('queryMismatch'),
      stored(PUBLISHED_RULES).as('rules'),
      brakesOf(id).as('brakes'),
      withheldCountsOf(id).as('withheld'),
      stored(sql<string | null>`sink`).as('sink'),
      stored(sql<SharedSettings | null>`shared_settings`).as('sharedSettings'),
      processesOf(sql`p.pipeline`).as('processes'),
      feedsOf(sql`p.pipeline`).as('feeds'),
      unsentStateOf(id).as('unsent'),
    ])
    .orderBy('pipeline')
    .execute();
}

export interface GapTotal {
  origin: GapOrigin | 'announcement';
  latency_is_bound: boolean;
  breached: boolean;
  /** Null for the last bucket, which has no upper end. */
  bucket: number | null;
  gaps: number;
  latency_seconds: number;
  ageMs: number;
}

/** What the metrics need beside a pipeline's health. */
export interface PipelineSignals {
  labels: PipelineLabels;
  storeType: string | null;
  /** Milliseconds since the last drill, or else since registration. Null for a pipeline that cannot be drilled. */
  drillAge: number | null;
  drill: { passed: boolean; detail: DrillDetail } | null;
  gapTotals: GapTotal[];
  runTotals: { kind: string; result: string; runs: number }[];
}

export function readPipelineSignals(db: Database): Promise<PipelineSignals[]> {
  return rows(
    db,
    sql<PipelineSignals>`
      SELECT json_build_object('pipeline', name, 'minio_instance', minio_instance, 'target_id', minio_target) AS labels,
        store_type AS "storeType", CASE WHEN bucket_deleted_at IS NULL THEN to_json(drill) END AS drill,
        CASE WHEN 'created' = ANY (events) AND bucket_deleted_at IS NULL
          THEN ${millis('now() - coalesce(drill.checked_at, registered_at)')} END AS "drillAge",
        (SELECT coalesce(json_agg(total), '[]') FROM (
          SELECT origin, latency_is_bound, breached, nullif(bucket, 'Infinity') AS bucket, gaps, latency_seconds,
            ${millis('now() - last_found_at')} AS "ageMs"
          FROM reconciler.gap_total WHERE pipeline_id = p.id
        ) total) AS "gapTotals",
        (SELECT coalesce(json_agg(total), '[]') FROM reconciler.run_total total WHERE pipeline_id = p.id) AS "runTotals"
      FROM reconciler.pipeline p
      LEFT JOIN LATERAL (
        SELECT checked_at, passed, detail FROM reconciler.check_result
        WHERE kind = 'drill' AND pipeline_id = p.id ORDER BY id DESC LIMIT 1
      ) drill ON true`,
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
        WHERE found_by <> 'drill' AND ${stateIn('state', CLOSED)} GROUP BY pipeline_id, state
      ) counted JOIN reconciler.pipeline p ON p.id = counted.pipeline_id`,
  );
}

export interface SharedSignals {
  now: number;
  quarantined: number;
  /** The finite upper bounds of the latency buckets, in seconds. */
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
