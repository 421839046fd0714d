import { type RawBuilder, sql } from 'kysely';
import type { Pipeline } from '../config/pipeline.js';
import { DISMISSALS, type GapState, IN_OUTBOX, UNFINISHED } from '../model/gap-states.js';
import { isHeldBack, isUnfed } from './brakes.js';
import { type Database, databaseNow, row, rows } from './database.js';
import { COUNT, interval, isAnyOf, millis, stateIn, timestamp } from './fragments.js';
import { fenced, isLed, type Lease } from './leases.js';
import { lastRecordByConsumer } from './ledger.js';
import {
  type Due,
  FAILED_NOW,
  inKeyOrder,
  type Lane,
  nextInLane,
  type Outbox,
  type Prepared,
  type Settlement,
  WRITE_COLUMNS,
} from './outbox.js';

// Which gaps are due, and what a drain's commit does to them.

/** The wait for the consumer's record doubles this often at most. */
const MAX_DOUBLINGS = 6;
const MOST_BROUGHT_ALONG = 100;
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
  sql`g.state = 'sent' AND ${LAST_SENT} + ${interval(confirmTimeout)} * 2 ^ g.doublings <= ${timestamp(turnBeganAt)}`;

const consumerWasAlive = (policy: RetryPolicy) =>
  sql`coalesce(${timestamp(policy.consumerSeenAt)} > ${LAST_SENT}, false)`;

/** The gap has used up its attempts, and the consumer has recorded other events since the last send. */
const isSpent = (policy: RetryPolicy) => sql`${consumerWasAlive(policy)} AND g.attempts >= ${policy.maxAttempts}`;

const mayResend = (policy: RetryPolicy) =>
  sql`${isOverdue(policy)} AND NOT (${isSpent(policy)}) AND NOT ${isUnfed(policy.pipelineId)}`;

/**
 * Updates unfinished gaps from `u`, which has a JSON row for each. A locked gap is being recorded by a consumer, and is
 * skipped: waiting could deadlock the consumer's transaction, while skipping costs at most a duplicate.
 */
async function updateGaps(
  tx: Database,
  changes: readonly { id: number }[],
  columns: string,
  assignments: RawBuilder<unknown>,
  { earlier = sql`NULL`, states = IN_OUTBOX as readonly GapState[] } = {},
): Promise<{ id: number; earlier: Prepared | null }[]> {
  if (changes.length === 0) return [];
  return rows(
    tx,
    sql`
      UPDATE reconciler.gap g SET ${assignments}
      FROM json_to_recordset(${JSON.stringify(changes)}) AS u (id bigint, ${sql.raw(columns)})
      CROSS JOIN LATERAL (SELECT id, state FROM reconciler.gap WHERE id = u.id FOR UPDATE SKIP LOCKED) free
      WHERE g.id = free.id AND (${stateIn('free.state', states)}) IS TRUE -- keeps it a look-up by id
      RETURNING g.id, ${earlier} AS earlier`,
  );
}

async function applyToGaps(
  tx: Database,
  { prepared, sent, closed, withheld, failed }: Settlement,
  policy: RetryPolicy,
) {
  const { maxAttempts, confirm } = policy;
  // An earlier message stays, so that every attempt is the same.
  const preparing = sql`message = coalesce(g.message, u.message),
    sequencer = CASE WHEN g.message IS NULL THEN u.sequencer ELSE g.sequencer END`;
  const earlier = sql`CASE WHEN g.message <> u.message
    THEN json_build_object('id', g.id, 'message', g.message, 'sequencer', g.sequencer) END`;
  const accepted = confirm === 'sink' ? sql`state = 'repaired', closed_at = clock_timestamp()` : sql`state = 'sent'`;
  const sending = sql`${accepted}, sent_at = g.sent_at || clock_timestamp(), last_error = NULL, failed_at = NULL,
    attempts = g.attempts + u."usesAttempt"::integer,
    doublings = CASE WHEN g.state = 'sent' THEN least(g.doublings + 1, ${MAX_DOUBLINGS}) ELSE 0 END`;
  const closing = sql`state = u.state, dismissal = u.dismissal, reason = u.reason, closed_at = now(), failed_at = NULL,
    original_seen_at = coalesce(g.original_seen_at, CASE WHEN u.state = 'late' THEN now() END)`;
  const failing = sql`last_error = u.error, failed_at = ${FAILED_NOW}, attempts = g.attempts + u.refused::integer,
    state = CASE WHEN u.refused AND g.attempts + 1 >= ${maxAttempts} THEN 'exhausted' ELSE g.state END`;
  const closings = closed.map((each) => ({ ...each, reason: each.dismissal && DISMISSALS[each.dismissal] }));
  const changed = [
    ...(await updateGaps(tx, prepared, 'message text, sequencer text', preparing, { earlier })),
    ...(await updateGaps(tx, sent, '"usesAttempt" boolean', sending)),
    ...(await updateGaps(tx, closings, 'state text, dismissal text, reason text', closing, { states: UNFINISHED })),
    ...(await updateGaps(tx, withheld, 'withheld text', sql`withheld = u.withheld, failed_at = NULL`)),
    ...(await updateGaps(tx, failed, 'error text, refused boolean', failing)),
  ];
  return new Map(changed.map(({ id, earlier }) => [id, earlier]));
}

const selectDue = (policy: RetryPolicy) => sql`
  SELECT ${WRITE_COLUMNS}, g.state, g.origin, ${millis('g.detected_at')} AS "foundAt", g.withheld, g.announced, g.inferred,
    g.corrects, g.reopened_at IS NOT NULL AS reopened, g.message,
    g.inferred AND EXISTS (
      SELECT FROM reconciler.live_key k WHERE (k.pipeline_id, k.key) = (g.pipeline_id, g.key) AND absent_since IS NULL OFFSET 0
    ) AS outlived,
    cardinality(g.sent_at) AS sends, g.state = 'open' OR ${consumerWasAlive(policy)} AS "usesAttempt"
  FROM reconciler.gap g WHERE g.pipeline_id = ${policy.pipelineId}`;

/** The unfinished gaps that no drain would reach: the held-back ones, or all. A running backfill's gaps are left to it. */
export async function* gapsToReview(
  db: Database,
  policy: RetryPolicy,
  which: 'held back' | 'all',
): AsyncGenerator<Due[]> {
  const chosen = sql`${which === 'all' ? sql`true` : isHeldBack(policy.pipelineId)}
    AND NOT EXISTS (SELECT FROM reconciler.run r WHERE r.id = g.run_id AND r.state = 'running' AND r.kind = 'backfill')`;
  for (const state of which === 'all' ? UNFINISHED : IN_OUTBOX) {
    for (let after: Due | undefined; ; ) {
      const next = inKeyOrder({ after, except: [], limit: 1000 });
      const gaps = await rows(
        db,
        sql<Due>`${selectDue(policy)} AND g.state = ${sql.lit(state)} AND ${chosen} AND ${next}`,
      );
      if (gaps.length === 0) break;
      yield gaps;
      after = gaps.at(-1);
    }
  }
}

/** `lanes` gives the SQL condition for each lane, or undefined for a lane that this outbox does not use. */
export function gapOutbox(
  db: Database,
  policy: RetryPolicy,
  lanes: () => Record<Lane, RawBuilder<unknown> | undefined>,
): Outbox {
  const selectGaps = sql`${selectDue(policy)} AND NOT ${isHeldBack(policy.pipelineId)}`;

  /** Adds each key's earlier versions whose send failed, so that versions are sent in order where possible. */
  async function withEarlierVersions(gaps: Due[], except: number[]): Promise<Due[]> {
    const newest = new Map(gaps.flatMap(({ key, versionId, writtenAt }) => (versionId ? [[key, writtenAt]] : [])));
    if (newest.size === 0) return gaps;
    const earlier = await rows(
      db,
      sql<Due>`
        SELECT known.* FROM unnest(${[...newest.keys()]}::text[], ${[...newest.values()]}::bigint[]) AS w (key, written)
        CROSS JOIN LATERAL (
          ${selectGaps} AND g.key = w.key AND g.written_at < reconciler.from_millis(w.written)
            AND (${lanes().retries} AND g.failed_at <= ${timestamp(policy.turnBeganAt)}) IS TRUE -- keeps it a look-up by key
            AND NOT ${isAnyOf('g.id', [...except, ...gaps.map(({ id }) => id)])}
          ORDER BY g.written_at LIMIT ${MOST_BROUGHT_ALONG}
        ) known
        WHERE EXISTS (
          SELECT FROM reconciler.gap
          WHERE pipeline_id = ${policy.pipelineId} AND failed_at IS NOT NULL AND ${stateIn('state', IN_OUTBOX)}
        )
        ORDER BY "writtenAt" LIMIT ${MOST_BROUGHT_ALONG}`,
    );
    return [...earlier, ...gaps];
  }

  return {
    async due(asking) {
      const belongs = lanes()[asking.lane];
      if (!belongs) return [];
      const gaps = await rows(db, sql<Due>`${selectGaps} AND ${belongs} AND ${nextInLane(asking, policy.turnBeganAt)}`);
      return asking.lane === 'resends' ? gaps : withEarlierVersions(gaps, asking.except);
    },
    apply: (tx, changes) => applyToGaps(tx, changes, policy),
  };
}

/**
 * All of a pipeline's gaps except two kinds: those of an unfinished backfill, which sends them at its own rate, and
 * those found by a turn that is still listing, which may prove to be a flood. `listing` gives the runs that this turn lists.
 */
export function scheduledOutbox(db: Database, policy: RetryPolicy, listing: () => number[]): Outbox {
  return gapOutbox(db, policy, () => {
    const foundAt = sql`coalesce(g.reopened_at, g.detected_at)`;
    const isFree = sql`g.state = 'open' AND NOT EXISTS (
      SELECT FROM reconciler.run r WHERE r.id = g.run_id AND r.state = 'running' AND CASE
        WHEN r.kind = 'backfill' THEN true
        WHEN ${isAnyOf('r.id', listing())} AND ${foundAt} >= ${timestamp(policy.turnBeganAt)} THEN true
        ELSE ${foundAt} >= r.turn_began_at AND ${isLed('r.id')}
      END
    )`;
    return {
      'first attempts': sql`${isFree} AND g.origin <> 'backfill'`,
      resends: mayResend(policy),
      backfill: sql`${isFree} AND g.origin = 'backfill'`,
      retries: sql`${stateIn('g.state', IN_OUTBOX)} AND (${isFree} OR ${mayResend(policy)})`,
    };
  });
}

export async function exhaustUnconfirmed(db: Database, lease: Lease, policy: RetryPolicy): Promise<void> {
  if (policy.consumerSeenAt === null) return;
  const giveUp = sql`
    UPDATE reconciler.gap SET state = 'exhausted', last_error = 'the consumer recorded other events, but not this one'
    WHERE id IN (
      SELECT id FROM reconciler.gap g
      WHERE g.pipeline_id = ${policy.pipelineId} AND ${isOverdue(policy)} AND ${isSpent(policy)}
      FOR UPDATE SKIP LOCKED
    )`;
  await fenced(db, lease, (tx) => giveUp.execute(tx));
}

type Unfinished = Record<(typeof UNFINISHED)[number], number>;

/** Only the states that are asked for are counted; the others are 0. */
export async function countUnfinished(
  db: Database,
  pipelineId: number,
  states: readonly (keyof Unfinished)[] = UNFINISHED,
): Promise<Unfinished> {
  const counted = await db
    .selectFrom('reconciler.gap')
    .select(['state', COUNT])
    .where('pipeline_id', '=', pipelineId)
    .where(stateIn('state', states))
    .groupBy('state')
    .execute();
  return { open: 0, sent: 0, exhausted: 0, ...Object.fromEntries(counted.map(({ state, count }) => [state, count])) };
}
