import { sql } from 'kysely';
import { type GapState, UNFINISHED } from '../model/gap-states.js';
import { Failure } from '../support/errors.js';
import { type Database, rows, transaction } from './database.js';
import { deleteFeeds } from './feeds.js';
import { millis, NOW, stateIn } from './fragments.js';
import { type GapFilter, matchingGaps } from './reports/gap-search.js';
import { forgetUnusedCheckpoints } from './stream-checkpoints.js';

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
  await db
    .insertInto('reconciler.operator_action')
    .values({ pipeline_id: pipelineId, action, actor, reason: reason ?? null, detail: JSON.stringify(detail) })
    .execute();
}

export type GapAction = 'retry' | 'dismiss';

/** The states that each action may apply to, and the states that it applies to by default. */
export const ACTION_STATES: Record<GapAction, { allowed: GapState[]; usual: GapState[] }> = {
  retry: { allowed: ['exhausted', 'dismissed', 'sent'], usual: ['exhausted'] },
  dismiss: { allowed: UNFINISHED, usual: UNFINISHED },
};

/** Changes the pipeline's gaps that pass the filter, logs who did it and why, and counts them. */
export function actOnGaps(
  db: Database,
  pipelineId: number,
  action: GapAction,
  filter: GapFilter,
  operator: Operator,
): Promise<number> {
  return transaction(db, async (tx) => {
    // A locked row is being sent or recorded just now, and waiting for it could deadlock a consumer.
    const chosen = tx
      .selectFrom('reconciler.gap')
      .select('id')
      .where('pipeline_id', '=', pipelineId)
      .where(stateIn('state', filter.states ?? ACTION_STATES[action].usual))
      .where('id', 'in', matchingGaps(tx, filter).select('id'))
      .forUpdate()
      .skipLocked();
    const { numUpdatedRows } = await tx
      .updateTable('reconciler.gap')
      .set(
        action === 'dismiss'
          ? { state: 'dismissed', closed_at: NOW, reason: operator.reason ?? null }
          : { state: 'open', closed_at: null, reason: null, dismissal: null, attempts: 0 },
      )
      .where('id', 'in', chosen)
      .executeTakeFirstOrThrow();
    const gaps = Number(numUpdatedRows);
    const dateOf = (time: number | undefined) => (time === undefined ? undefined : new Date(time));
    const detail = { gaps, ...filter, pipelines: undefined, from: dateOf(filter.from), to: dateOf(filter.to) };
    if (gaps > 0) await logAction(tx, pipelineId, `gaps ${action}`, operator, detail);
    return gaps;
  });
}

/** Deletes and returns the pipelines' feeds. A feed that is still read or configured is refused: it would come back. */
export function retireFeeds(db: Database, pipelines: string[], operator: Operator) {
  return transaction(db, async (tx) => {
    const retired = await deleteFeeds(tx, pipelines);
    const alive = retired.find((feed) => feed.alive);
    const set = retired.find((feed) => feed.isSet);
    if (set)
      throw new Failure(
        `the job's settings name ${set.source} as the feed of ${set.pipeline}: change feed there, and its next turn retires it`,
      );
    if (alive) throw new Failure(`a process still reads ${alive.source}: stop it, and try again`);
    await forgetUnusedCheckpoints(tx);
    for (const { id, source } of retired) await logAction(tx, id, 'retire feed', operator, { sink: source });
    return retired;
  });
}

export interface OperatorAction {
  pipeline: string | null;
  actedAt: number;
  actor: string;
  action: string;
  reason: string | null;
  /** How many gaps it changed, if it is about gaps. */
  gaps: number | null;
}

/** What people have done to these pipelines, or to none, in the last 30 days. Newest first. */
export function latestActions(db: Database, pipelines: readonly string[], limit: number): Promise<OperatorAction[]> {
  return rows(
    db,
    sql<OperatorAction>`
      SELECT pipeline, ${millis('acted_at')} AS "actedAt", actor, action, reason,
        CASE WHEN action LIKE 'gaps %' THEN (detail ->> 'gaps')::bigint END AS gaps
      FROM reconciler.operator_actions
      WHERE (pipeline = ANY (${pipelines}::text[]) OR pipeline IS NULL) AND actor <> 'bucket-reconciler' AND acted_at > now() - interval '30 days'
      ORDER BY id DESC LIMIT ${limit}`,
  );
}
