// Made by "npm run snapshot" from a migrated database. sql/schema.sql says what each column means.

import type { ColumnType } from "kysely";

export type ArrayType<T> = ArrayTypeImpl<T> extends (infer U)[]
  ? U[]
  : ArrayTypeImpl<T>;

export type ArrayTypeImpl<T> = T extends ColumnType<infer S, infer I, infer U>
  ? ColumnType<S[], I[], U[]>
  : T[];

export type Generated<T> = T extends ColumnType<infer S, infer I, infer U>
  ? ColumnType<S, I | undefined, U>
  : ColumnType<T, T | undefined, T>;

export interface ReconcilerAbsence {
  key: string;
  pipeline_id: number;
  seen_at: Generated<Date>;
  since: Generated<Date>;
  version_id: string;
}

export interface ReconcilerCheckResult {
  checked_at: Generated<Date>;
  detail: unknown;
  id: Generated<number>;
  kind: "capacity" | "rehearsal" | "drill";
  passed: boolean;
  pipeline_id: number | null;
}

export interface ReconcilerCoverage {
  exclude_prefixes: Generated<string[]>;
  kind: "created" | "removed";
  on_store_clock: Generated<boolean>;
  pipeline_id: number;
  prefix: string;
  since: Generated<Date>;
  since_by_database: Generated<Date>;
  suffix: string;
}

export interface ReconcilerEventOrigin {
  fields: unknown;
  has_raw_keys: boolean;
  noted_at: Date;
  pipeline_id: number;
}

export interface ReconcilerFailedAttempt {
  failed_at: Generated<Date>;
  id: number;
  kind: Generated<"window" | "full">;
  pipeline_id: number;
  problem: unknown;
  window_end: Date | null;
  window_start: Date | null;
}

export interface ReconcilerFeed {
  error: string | null;
  of_sink: Generated<boolean>;
  pattern: string | null;
  pipeline_id: number;
  read_until: Date | null;
  reader: string | null;
  registered_at: Generated<Date>;
  source: string;
}

export interface ReconcilerFirstEvent {
  event_time: Date;
  kind: "created" | "removed";
  pipeline_id: number;
}

export interface ReconcilerGap {
  attempts: Generated<number>;
  backfill_covered: Generated<boolean>;
  closed_at: Date | null;
  corrects: Generated<boolean>;
  detected_at: Generated<Date>;
  detection_latency: unknown;
  dismissal: "replica" | "unannounced" | "outside_filter" | null;
  etag: string;
  found_by: "scheduled" | "watch" | "backfill" | "drill";
  happened_at: Date | null;
  id: Generated<number>;
  inferred: Generated<boolean>;
  is_announcement: Generated<boolean>;
  key: string;
  kind: "created" | "removed";
  last_error: string | null;
  latency_is_bound: boolean;
  max_interval: unknown;
  misses_layout: Generated<boolean>;
  original_seen_at: Date | null;
  pipeline_id: number;
  reason: string | null;
  reopened_at: Date | null;
  seen_by_watch: Generated<boolean>;
  sent_at: Generated<ArrayType<Date>>;
  sequencer: string | null;
  state: Generated<"open" | "sent" | "repaired" | "late" | "superseded" | "exhausted" | "dismissed">;
  version_id: string;
  was_current: Generated<boolean>;
  written_at: Date;
}

export interface ReconcilerGaps {
  attempts: number;
  breached: boolean;
  bucket: string;
  closed_at: Date | null;
  detected_at: Date;
  detection_latency: unknown;
  etag: string;
  found_by: "reconcile" | "backfill" | "watch";
  id: number;
  is_announcement: boolean;
  key: string;
  kind: "created" | "removed";
  last_error: string | null;
  latency_is_bound: boolean;
  max_interval: unknown;
  origin: "scheduled" | "backfill" | "drill";
  original_seen_at: Date | null;
  pipeline: string;
  reason: string | null;
  state: "open" | "sent" | "repaired" | "late" | "superseded" | "exhausted" | "dismissed";
  version_id: string;
  withheld: "ledger_unfed" | "target_ambiguous" | "removals_undecided" | "replicas_undecided" | null;
  written_at: Date;
}

export interface ReconcilerGapTotal {
  breached: boolean;
  bucket: number;
  gaps: number;
  last_found_at: Date;
  latency_is_bound: boolean;
  latency_seconds: number;
  origin: string;
  pipeline_id: number;
}

export interface ReconcilerKeyRange {
  after_key: string | null;
  before_coverage: Generated<number>;
  checked: Generated<number>;
  done: Generated<boolean>;
  is_folder: Generated<boolean>;
  is_last: Generated<boolean>;
  list_calls: Generated<number>;
  listed: Generated<number>;
  number: number;
  position: Generated<number>;
  prefix: string;
  priority: Generated<number>;
  problem: unknown | null;
  run_id: number;
  tried_at: Date | null;
  until: string | null;
}

export interface ReconcilerLateCheck {
  ends_at: Date;
  pipeline_id: number;
  starts_at: Date;
}

export interface ReconcilerLease {
  expires_at: Date;
  fence: Generated<number>;
  name: string;
}

export interface ReconcilerLedger {
  etag: string;
  event_time: Date;
  from_listing: boolean;
  key: string;
  kind: "created" | "removed";
  pipeline_id: number;
  recorded_at: Generated<Date>;
  replay_id: Generated<string>;
  sender: number | null;
  sent_after: Date | null;
  sequencer: string;
  source: "sink" | "consumer" | "import" | "table" | "adopted" | "assumed";
  version_id: string;
}

export interface ReconcilerLiveKey {
  absent_since: Date | null;
  error: string | null;
  etag: string | null;
  failing_since: Date | null;
  key: string;
  live_at: Date | null;
  pipeline_id: number;
  unlisted: Generated<boolean>;
  written_at: Date | null;
}

export interface ReconcilerMigration {
  applied_at: Generated<Date>;
  definitions: string | null;
  version: number;
}

export interface ReconcilerOperatorAction {
  acted_at: Generated<Date>;
  action: string;
  actor: string;
  detail: Generated<unknown>;
  id: Generated<number>;
  pipeline_id: number | null;
  reason: string | null;
}

export interface ReconcilerOutbox {
  doublings: Generated<number>;
  etag: string;
  failed_at: Date | null;
  gap_id: number | null;
  id: Generated<number>;
  key: string;
  kind: "created" | "removed" | null;
  last_error: string | null;
  message: string | null;
  pipeline_id: number;
  purpose: "repair" | "backfill" | "replay" | "original";
  queued_at: Generated<Date>;
  refusals: Generated<number>;
  run_id: Generated<number>;
  sequencer: string | null;
  state: Generated<"open" | "sent" | "exhausted">;
  version_id: string;
  wanted_by: Generated<ArrayType<number>>;
  was_current: boolean;
  withheld: "ledger_unfed" | "target_ambiguous" | "removals_undecided" | "replicas_undecided" | null;
  written_at: Date;
}

export interface ReconcilerPastLimit {
  max_interval: unknown;
  pipeline_id: number;
  until: Date;
}

export interface ReconcilerPattern {
  exclude_prefixes: Generated<string[]>;
  kind: string;
  left_out: Generated<string[]>;
  name: string;
  prefix: string;
  since: Generated<Date>;
  suffix: string;
}

export interface ReconcilerPipeline {
  bucket: string;
  bucket_created_at: Date | null;
  bucket_deleted_at: Date | null;
  buckets_error: string | null;
  checked_filter: unknown | null;
  confirm: "sink" | "consumer";
  date_prefix: string | null;
  deployment_checked: Generated<boolean>;
  deployment_ids: Generated<string[]>;
  event_keys: "encoded" | "raw" | null;
  events: ArrayType<"created" | "removed">;
  exclude_prefixes: Generated<string[]>;
  feed: Generated<"push" | "sink" | "queue" | "table" | "none">;
  feed_source: string | null;
  filter_mismatch: string | null;
  full_every: unknown;
  has_successor: Generated<boolean>;
  hold: unknown | null;
  id: Generated<number>;
  imported_from: Date | null;
  infers_removals: Generated<boolean>;
  key_offset_minutes: number | null;
  last_full_at: Date | null;
  ledger_pruned_before: Date | null;
  max_interval: unknown;
  minio_instance: Generated<string>;
  minio_target: Generated<string>;
  mode: "repair" | "observe";
  name: string;
  pattern: string | null;
  pause_reason: string | null;
  paused_at: Date | null;
  predecessor_ids: Generated<number[]>;
  prefix: string;
  pruned_before: Date | null;
  pulls_feed: Generated<boolean>;
  query_mismatch: string | null;
  registered_at: Generated<Date>;
  removals_hold: unknown | null;
  rules: unknown | null;
  sends_unsubscribed: Generated<boolean>;
  shared_settings: unknown | null;
  sink: string | null;
  store_type: "minio" | "aws" | "ceph" | "garage" | "seaweedfs" | "rustfs" | "other" | null;
  suffix: string;
  table_error: string | null;
  undated_key: string | null;
  unfed_gaps: Generated<number>;
  watermark: Date | null;
  watermark_by_database: Date | null;
}

export interface ReconcilerPipelines {
  bucket: string;
  bucket_deleted_at: Date | null;
  confirm: "sink" | "consumer";
  coverage_start: Date;
  events: ArrayType<"created" | "removed">;
  exhausted_gaps: number;
  feed: "push" | "sink" | "queue" | "table" | "none";
  feed_lag: unknown | null;
  full_every: unknown;
  healthy: boolean;
  held: boolean;
  last_full_at: Date | null;
  last_run_id: number | null;
  max_interval: unknown;
  mode: "repair" | "observe";
  oldest_unfinished_at: Date | null;
  open_gaps: number;
  pause_reason: string | null;
  paused_at: Date | null;
  pipeline: string;
  prefix: string;
  problems: string[];
  sent_gaps: number;
  suffix: string;
  unsent_events: number;
  watermark: Date | null;
  watermark_age: unknown | null;
}

export interface ReconcilerPreexisting {
  first_key: string;
  hashes: ArrayType<number>;
  last_key: string;
  listed_until: string | null;
  pipeline_id: number;
  scope: unknown | null;
  stem: string;
}

export interface ReconcilerProcess {
  id: string;
  role: "relay" | "reader" | "watch";
  seen_at: Date;
  stopped: boolean;
}

export interface ReconcilerProcessPipeline {
  pipeline: string;
  problem: string | null;
  process_id: string;
  settings: unknown;
  sink: string;
  source: string | null;
}

export interface ReconcilerQuarantinedMessage {
  body: Buffer;
  id: Generated<number>;
  pipeline: string | null;
  purpose: "forward" | "record";
  reason: string;
  received_at: Generated<Date>;
}

export interface ReconcilerRuleReading {
  first_seen: Date;
  id: Generated<number>;
  last_seen: Date;
  pipeline_id: number;
  read_at: Date;
  rules: unknown;
}

export interface ReconcilerRun {
  before_coverage: Generated<number>;
  checked: Generated<number>;
  finished_at: Date | null;
  gaps: Generated<number>;
  given_up: Generated<number>;
  id: Generated<number>;
  interrupted_at: Date | null;
  kind: "window" | "full" | "backfill";
  list_calls: Generated<number>;
  listed: Generated<number>;
  pipeline_id: number;
  plan: Generated<unknown>;
  problem: unknown | null;
  removals: Generated<number>;
  sent: Generated<number>;
  started_at: Generated<Date>;
  state: "running" | "sending" | "succeeded" | "failed" | "cancelled";
  window_checked: Generated<boolean>;
  window_end: Date | null;
  window_start: Date | null;
  worst_latency: unknown | null;
}

export interface ReconcilerRunTotal {
  kind: string;
  pipeline_id: number;
  result: string;
  runs: number;
}

export interface ReconcilerSplitPoint {
  entries: number;
  folder: string;
  key: string;
  pipeline_id: number;
  writes: number;
}

export interface ReconcilerStreamCheckpoint {
  finished: Generated<boolean>;
  read_until: Date;
  reader_id: number;
  sequence_number: string | null;
  shard_id: string;
}

export interface ReconcilerStreamReader {
  answerable_from: Generated<Date>;
  described_at: Generated<Date>;
  expired_at: Date | null;
  id: Generated<number>;
  incarnation: string;
  reader: string;
  retention: unknown | null;
}

export interface ReconcilerYoungWrite {
  key: string;
  pipeline_id: number;
  seen_at: Generated<Date>;
  written_at: Date;
}

export interface DB {
  "reconciler.absence": ReconcilerAbsence;
  "reconciler.check_result": ReconcilerCheckResult;
  "reconciler.coverage": ReconcilerCoverage;
  "reconciler.event_origin": ReconcilerEventOrigin;
  "reconciler.failed_attempt": ReconcilerFailedAttempt;
  "reconciler.feed": ReconcilerFeed;
  "reconciler.first_event": ReconcilerFirstEvent;
  "reconciler.gap": ReconcilerGap;
  "reconciler.gap_total": ReconcilerGapTotal;
  "reconciler.gaps": ReconcilerGaps;
  "reconciler.key_range": ReconcilerKeyRange;
  "reconciler.late_check": ReconcilerLateCheck;
  "reconciler.lease": ReconcilerLease;
  "reconciler.ledger": ReconcilerLedger;
  "reconciler.live_key": ReconcilerLiveKey;
  "reconciler.migration": ReconcilerMigration;
  "reconciler.operator_action": ReconcilerOperatorAction;
  "reconciler.outbox": ReconcilerOutbox;
  "reconciler.past_limit": ReconcilerPastLimit;
  "reconciler.pattern": ReconcilerPattern;
  "reconciler.pipeline": ReconcilerPipeline;
  "reconciler.pipelines": ReconcilerPipelines;
  "reconciler.preexisting": ReconcilerPreexisting;
  "reconciler.process": ReconcilerProcess;
  "reconciler.process_pipeline": ReconcilerProcessPipeline;
  "reconciler.quarantined_message": ReconcilerQuarantinedMessage;
  "reconciler.rule_reading": ReconcilerRuleReading;
  "reconciler.run": ReconcilerRun;
  "reconciler.run_total": ReconcilerRunTotal;
  "reconciler.split_point": ReconcilerSplitPoint;
  "reconciler.stream_checkpoint": ReconcilerStreamCheckpoint;
  "reconciler.stream_reader": ReconcilerStreamReader;
  "reconciler.young_write": ReconcilerYoungWrite;
}
