import { sql } from 'kysely';
import { type Database, rows } from './database.js';
import { millis } from './fragments.js';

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
  await sql`
    INSERT INTO reconciler.check_result (kind, pipeline_id, passed, detail)
    VALUES (${result.kind}, ${result.pipelineId ?? null}, ${result.passed}, ${JSON.stringify(result.detail)})`.execute(
    db,
  );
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
