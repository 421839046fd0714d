import { sql } from 'kysely';
import type { Pipeline } from '../config/pipeline.js';
import { isUnfed } from './brakes.js';
import { type Database, databaseNow, row } from './database.js';
import { interval, timestamp } from './fragments.js';
import { fenced, type Lease } from './leases.js';
import { lastRecordByConsumer } from './ledger.js';

// When a message that waits for the consumer's record is sent again, and when its gap is exhausted.
// In the conditions, `o` is a row of the outbox and `g` is its gap.

const LAST_SENT = sql.raw('g.sent_at[cardinality(g.sent_at)]');

/** Times are on the database's clock. */
export interface RetryPolicy {
  pipelineId: number;
  /** A gap that is sent or fails after this time is not due again in this turn. */
  turnBeganAt: number;
  confirmTimeout: number;
  maxAttempts: number;
  confirm: Pipeline['confirm'];
  consumerSeenAt: number | null;
}

/** When a consumer last recorded anything. The search goes back only to the oldest send that is still unconfirmed. */
async function consumerSeenAt(db: Database, pipelineId: number): Promise<number | null> {
  // Asked first: as a subquery the planner could not see the bound, and would read the whole ledger.
  const { oldestSend } = await row(
    db,
    sql<{ oldestSend: Date | null }>`
      SELECT min(${LAST_SENT}) AS "oldestSend" FROM reconciler.gap g
      WHERE g.pipeline_id = ${pipelineId} AND g.state = 'sent'`,
  );
  return oldestSend && lastRecordByConsumer(db, pipelineId, oldestSend);
}

/** Call it as a turn begins. */
export async function retryPolicyOf(
  db: Database,
  pipelineId: number,
  { confirm, confirmTimeout, maxAttempts }: Pipeline,
): Promise<RetryPolicy> {
  const turnBeganAt = await databaseNow(db);
  const seenAt = await consumerSeenAt(db, pipelineId);
  return { pipelineId, turnBeganAt, confirm, confirmTimeout, maxAttempts, consumerSeenAt: seenAt };
}

const isOverdue = ({ confirmTimeout, turnBeganAt }: RetryPolicy) =>
  sql`o.state = 'sent' AND ${LAST_SENT} + ${interval(confirmTimeout)} * 2 ^ o.doublings <= ${timestamp(turnBeganAt)}`;

export const consumerWasAlive = (policy: RetryPolicy) =>
  sql`coalesce(${timestamp(policy.consumerSeenAt)} > ${LAST_SENT}, false)`;

/** The gap has used up its attempts, and the consumer has recorded other events since the last send. */
const isSpent = (policy: RetryPolicy) => sql`${consumerWasAlive(policy)} AND g.attempts >= ${policy.maxAttempts}`;

export const mayResend = (policy: RetryPolicy) =>
  sql`${isOverdue(policy)} AND NOT (${isSpent(policy)}) AND NOT ${isUnfed(policy.pipelineId)}`;

export async function exhaustUnconfirmed(db: Database, lease: Lease, policy: RetryPolicy): Promise<void> {
  if (policy.consumerSeenAt === null) return;
  const exhaust = sql`
    UPDATE reconciler.gap SET state = 'exhausted', last_error = 'the consumer recorded other events, but not this one'
    WHERE id = ANY (ARRAY(
      SELECT spent.id FROM reconciler.outbox o CROSS JOIN LATERAL (
        SELECT g.id FROM reconciler.gap g
        WHERE g.id = o.gap_id AND (g.state = 'sent' AND ${isOverdue(policy)} AND ${isSpent(policy)}) IS TRUE
        FOR UPDATE SKIP LOCKED
      ) spent
      WHERE o.pipeline_id = ${policy.pipelineId} AND o.state = 'sent'
    ))`;
  await fenced(db, lease, (tx) => exhaust.execute(tx));
}
