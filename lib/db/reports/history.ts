import { sql } from 'kysely';
import type { Dismissal, GapState } from '../../model/gap-states.js';
import type { LedgerEvent, Write } from '../../model/types.js';
import { type Database, rows } from '../database.js';
import { interval, millis, timestamp } from '../fragments.js';
import type { Recorder } from '../ledger.js';
import { latestRuns, type Run } from '../runs.js';
import type { GapRow } from './gap-search.js';

/** The time since `from`, cut into slots that are `step` long. */
interface Slots {
  from: number;
  step: number;
}

export interface GapSlot {
  pipeline: string;
  at: number;
  gaps: number;
  unfinished: number;
  breached: number;
  /** The highest of the exact latencies, or null if there is none. */
  worstLatency: number | null;
  /** The smallest `maxInterval` that was in force for these gaps. */
  limit: number;
  boundGaps: number;
  backfillGaps: number;
  announcements: number;
}

/** Only the slots in which something was found. A slot is a whole number of hours. */
export function gapSlots(db: Database, pipelines: string[], { from, step }: Slots): Promise<GapSlot[]> {
  const total = (column: string) => sql`coalesce(sum(${sql.ref(column)}), 0)::bigint`;
  return rows(
    db,
    sql<GapSlot>`
      SELECT pipeline, ${millis('slot')} AS at, ${total('gaps')} AS gaps, ${total('unfinished')} AS unfinished,
        ${total('breached')} AS breached, ${millis('max(latency_max)')} AS "worstLatency",
        ${millis('min(max_interval) FILTER (WHERE gaps > 0 OR backfill_gaps > 0 OR announcements > 0)')} AS "limit",
        ${total('bound_gaps')} AS "boundGaps", ${total('backfill_gaps')} AS "backfillGaps", ${total('announcements')} AS announcements
      FROM reconciler.gap_stats, date_bin(${interval(step)}, hour, ${timestamp(from)}) slot
      WHERE pipeline = ANY (${pipelines}) AND hour >= ${timestamp(from)}
      GROUP BY pipeline, slot HAVING sum(gaps) > 0 OR sum(backfill_gaps) > 0 OR sum(announcements) > 0 ORDER BY slot`,
  );
}

export interface RunSlot {
  pipeline: string;
  at: number;
  /** Runs that checked their whole window. */
  complete: number;
  failed: number;
}

/** Only the slots in which a scheduled run started. */
export function runSlots(db: Database, pipelines: string[], { from, step }: Slots): Promise<RunSlot[]> {
  return rows(
    db,
    sql<RunSlot>`
      SELECT pipeline, ${millis('slot')} AS at, complete, failed FROM (
        SELECT pipeline, date_bin(${interval(step)}, started_at, ${timestamp(from)}) AS slot,
          count(*) FILTER (WHERE window_checked) AS complete, count(*) FILTER (WHERE state = 'failed') AS failed
        FROM reconciler.runs
        WHERE pipeline = ANY (${pipelines}) AND started_at >= ${timestamp(from)} AND kind <> 'backfill'
        GROUP BY 1, 2
      ) slots ORDER BY slot`,
  );
}

export interface RecentRun
  extends Pick<Run, 'id' | 'kind' | 'state' | 'windowChecked' | 'listed' | 'gaps' | 'sent' | 'problem'> {
  pipeline: string;
  startedAt: number;
  took: number | null;
}

/** The last `each` runs of every pipeline, newest first. */
export function recentRuns(db: Database, pipelines: string[], each: number): Promise<RecentRun[]> {
  return rows(
    db,
    sql<RecentRun>`
      SELECT r.id, p.name AS pipeline, r.kind, r.state, r.window_checked AS "windowChecked", r.listed, r.gaps, r.sent, r.problem,
        ${millis('r.started_at')} AS "startedAt", ${millis('r.finished_at - r.started_at')} AS took
      FROM reconciler.pipeline p CROSS JOIN LATERAL ${latestRuns(sql`p.id`, { limit: each, withBackfills: true })} r
      WHERE p.name = ANY (${pipelines}) ORDER BY r.started_at DESC, r.id DESC`,
  );
}

export interface Delivery extends LedgerEvent {
  versionId: string;
  source: Recorder | 'table' | 'adopted' | 'assumed';
  recordedAt: number;
  /** Empty unless it is a forced replay. */
  replayId: string;
}

export interface GapHistory
  extends Write,
    Pick<GapRow, 'origin' | 'foundBy' | 'breached' | 'withheld' | 'isAnnouncement'> {
  id: number;
  state: GapState;
  inferred: boolean;
  detectedAt: number;
  latency: number;
  latencyIsBound: boolean;
  limit: number;
  sentAt: Date[];
  closedAt: number | null;
  lastError: string | null;
  reason: string | null;
  dismissal: Dismissal | null;
}

/** The newest deliveries of one key. */
export function deliveriesOfKey(db: Database, pipelineId: number, key: string, limit: number): Promise<Delivery[]> {
  return db
    .selectFrom('reconciler.ledger')
    .select(['version_id as versionId', 'kind', 'etag', 'sequencer', 'source', 'from_listing as fromListing'])
    .select(['replay_id as replayId', millis('event_time').as('eventTime'), millis('recorded_at').as('recordedAt')])
    .where((row) => row.and({ pipeline_id: pipelineId, key }))
    .orderBy('event_time', 'desc')
    .limit(limit)
    .execute();
}

const fromView = <Value>(column: string) =>
  sql<Value>`(SELECT ${sql.ref(column)} FROM reconciler.gaps WHERE gaps.id = gap.id)`;

/** The gaps of one key's newest writes. */
export function gapsOfKey(db: Database, pipelineId: number, key: string, limit: number): Promise<GapHistory[]> {
  return db
    .selectFrom('reconciler.gap')
    .select(['id', 'key', 'version_id as versionId', 'kind', 'etag', 'was_current as current', 'state'])
    .select([
      'inferred',
      'latency_is_bound as latencyIsBound',
      'sent_at as sentAt',
      'last_error as lastError',
      'reason',
      'dismissal',
      'is_announcement as isAnnouncement',
    ])
    .select([
      millis('written_at').as('writtenAt'),
      millis('detected_at').as('detectedAt'),
      millis('detection_latency').as('latency'),
      millis('max_interval').as('limit'),
      millis<number | null>('closed_at').as('closedAt'),
      fromView<GapRow['withheld']>('withheld').as('withheld'),
      fromView<GapRow['origin']>('origin').as('origin'),
      fromView<GapRow['foundBy']>('found_by').as('foundBy'),
      fromView<boolean>('breached').as('breached'),
    ])
    .where((gap) => gap.and({ pipeline_id: pipelineId, key }))
    .orderBy('written_at', 'desc')
    .orderBy('id', 'desc')
    .limit(limit)
    .execute();
}
