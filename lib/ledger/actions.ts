import { sql } from 'kysely';
import type { Database } from './database.js';

/** Who acted, and why. */
export interface Operator {
  actor: string;
  reason?: string | undefined;
}

/** Call it in the transaction of the action itself. */
export async function logAction(
  db: Database,
  pipelineId: number | null,
  action: string,
  { actor, reason }: Operator,
  detail: object = {},
): Promise<void> {
  await sql`
    INSERT INTO reconciler.operator_action (pipeline_id, action, actor, reason, detail)
    VALUES (${pipelineId}, ${action}, ${actor}, ${reason ?? null}, ${JSON.stringify(detail)})`.execute(db);
}
