import { sql } from 'kysely';
import type { NotificationRule, RuleHistory, RuleReading } from '../model/rules.js';
import { type Database, rows } from './database.js';
import { interval, millis, timestamp } from './fragments.js';

/** Of a row of `pipeline`: its rules as the job last found them. Before the first turn, the settings alone decide. */
export const PUBLISHED_RULES = sql<RuleHistory>`'{"state": "none", "periods": []}' || coalesce(rules, '{}')`;

/** One answer of the store. Its times are on the store's clock. */
export interface RuleAnswer {
  rules: NotificationRule[];
  askedAt: number;
  answeredAt: number;
}

/** Extends the latest reading, or starts a new one. An answer that another process has overtaken changes nothing. */
export async function recordRules(
  db: Database,
  pipelineId: number,
  answer: RuleAnswer,
  storeNow: number,
): Promise<void> {
  const rules = JSON.stringify(answer.rules);
  const readAt = sql`now() - ${interval(Math.max(0, storeNow - answer.askedAt))}`;
  await sql`
    WITH latest AS (
      SELECT id, rules = ${rules} AS is_same, read_at > ${readAt} AS is_newer FROM reconciler.rule_reading
      WHERE pipeline_id = ${pipelineId} ORDER BY id DESC LIMIT 1
    ), extended AS (
      UPDATE reconciler.rule_reading SET last_seen = ${timestamp(answer.askedAt)}, read_at = ${readAt}
      WHERE id = (SELECT id FROM latest WHERE is_same AND NOT is_newer)
    )
    INSERT INTO reconciler.rule_reading (pipeline_id, rules, first_seen, last_seen, read_at)
    SELECT ${pipelineId}, ${rules}, ${timestamp(answer.answeredAt)}, ${timestamp(answer.askedAt)}, ${readAt}
    WHERE NOT EXISTS (SELECT FROM latest WHERE is_same OR is_newer)`.execute(db);
}

/** Oldest first. */
export function readRuleReadings(db: Database, pipelineId: number): Promise<RuleReading[]> {
  return rows(
    db,
    sql<RuleReading>`
      SELECT rules, ${millis('first_seen')} AS "firstSeen", ${millis('last_seen')} AS "lastSeen"
      FROM reconciler.rule_reading WHERE pipeline_id = ${pipelineId} ORDER BY id`,
  );
}
