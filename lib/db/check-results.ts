import { sql } from 'kysely';
import { type GapState, UNFINISHED } from '../model/gap-states.js';
import type { RuleHistory } from '../model/rules.js';
import { type Database, rows } from './database.js';
import { millis, NOW, stateIn } from './fragments.js';
import { PUBLISHED_RULES } from './rules.js';

export type CheckKind = 'capacity' | 'rehearsal' | 'drill';

export interface CheckResult<Detail> {
  /** The pipeline's name; null when the check was run without one. */
  pipeline: string | null;
  checkedAt: number;
  /** On the database's clock. */
  ageMs: number;
  passed: boolean;
  detail: Detail;
}

/** A drill is weekly, so an older result proves nothing of today. */
export const DRILL_DUE_MS = 8 * 86_400_000;

export interface DrillDetail {
  key: string;
  detectionMs?: number | null;
  repairMs?: number | null;
  maxIntervalMs: number;
  /** Why it did not pass. */
  failure?: string | null;
}

export async function saveCheckResult(
  db: Database,
  result: { kind: CheckKind; pipelineId?: number; passed: boolean; detail: object },
): Promise<void> {
  const { kind, pipelineId, passed, detail } = result;
  await db
    .insertInto('reconciler.check_result')
    .values({ kind, pipeline_id: pipelineId, passed, detail: JSON.stringify(detail) })
    .execute();
}

/** Each pipeline's latest result of a kind, newest first. `matching` keeps those whose detail contains it. */
export function latestCheckResults<Detail>(
  db: Database,
  kind: CheckKind,
  matching: object = {},
): Promise<CheckResult<Detail>[]> {
  return rows(
    db,
    sql<CheckResult<Detail>>`
      SELECT p.name AS pipeline, ${millis('checked_at')} AS "checkedAt", ${millis('now() - checked_at')} AS "ageMs",
        passed, detail
      FROM (
        SELECT DISTINCT ON (pipeline_id) * FROM reconciler.check_result
        WHERE kind = ${kind} AND detail @> ${JSON.stringify(matching)}::jsonb
        ORDER BY pipeline_id, id DESC
      ) latest LEFT JOIN reconciler.pipeline p ON p.id = latest.pipeline_id
      ORDER BY latest.id DESC`,
  );
}

/** A pipeline as its scheduled job last published it. */
export interface DrillTarget {
  id: number;
  prefix: string;
  suffix: string;
  excludePrefixes: string[];
  rules: RuleHistory;
  events: string[];
  mode: string;
  maxInterval: number;
  pauseReason: string | null;
}

export function readDrillTarget(db: Database, pipelineId: number): Promise<DrillTarget> {
  return db
    .selectFrom('reconciler.pipeline')
    .select(['id', 'prefix', 'suffix', 'events', 'mode'])
    .select(sql<string | null>`coalesce(hold ->> 'text', pause_reason)`.as('pauseReason'))
    .select(['exclude_prefixes as excludePrefixes', PUBLISHED_RULES.as('rules')])
    .select(millis('max_interval').as('maxInterval'))
    .where('id', '=', pipelineId)
    .executeTakeFirstOrThrow();
}

/** Both times count from the write. */
export interface CanaryGap {
  state: GapState;
  scheduled: boolean;
  detectionMs: number;
  repairMs: number | null;
  lastError: string | null;
}

export async function findCanaryGap(db: Database, pipelineId: number, key: string): Promise<CanaryGap | undefined> {
  // A PUT that was retried may have left two versions: the one that got further counts.
  const [gap] = await rows(
    db,
    sql<CanaryGap>`
      SELECT g.state, g.found_by = 'drill' AS scheduled,
        ${millis('g.detection_latency')} AS "detectionMs", g.last_error AS "lastError",
        CASE WHEN g.state = 'repaired' THEN ${millis('g.detection_latency + (g.closed_at - g.detected_at)')} END AS "repairMs"
      FROM reconciler.gap g
      WHERE g.pipeline_id = ${pipelineId} AND g.key = ${key} AND g.kind = 'created'
      ORDER BY g.state = 'repaired' DESC, g.id DESC LIMIT 1`,
  );
  return gap;
}

/** The gap of a removed canary must not be sent, nor keep any pipeline of the bucket unhealthy. */
export async function dismissCanaryGaps(db: Database, bucket: string, keys: readonly string[]): Promise<void> {
  await db
    .updateTable('reconciler.gap')
    .set({ state: 'dismissed', reason: 'the drill ended', closed_at: NOW })
    .where(sql<boolean>`pipeline_id = ANY (ARRAY(SELECT id FROM reconciler.pipeline WHERE bucket = ${bucket}))`)
    .where('key', 'in', keys)
    .where(stateIn('state', UNFINISHED))
    .execute();
}
