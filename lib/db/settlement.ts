import { type RawBuilder, sql } from 'kysely';
import { DISMISSALS, type Dismissal, type GapState, SENDABLE, UNFINISHED, type Withheld } from '../model/gap-states.js';
import type { Problem } from '../support/problem.js';
import { describeProblem } from '../support/problem-text.js';
import { type Database, rows } from './database.js';
import { isAnyOf, stateIn } from './fragments.js';
import type { OutboxRow } from './outbox.js';
import type { RetryPolicy } from './resends.js';

// Stores what became of the writes that a drain took from the outbox.

export interface Prepared {
  message: string;
  sequencer: string;
}

export interface Closing {
  state: 'late' | 'superseded' | 'dismissed';
  dismissal?: Dismissal;
}

export interface Withholding {
  /** Null lets the gap be sent again. */
  withheld: Withheld | null;
}

/** `refused` says that the sink turned down this very message. */
export type StepOutcome =
  | ({ is: 'prepared' } & Prepared)
  | { is: 'sent' }
  | ({ is: 'closed' } & Closing)
  | ({ is: 'withheld' } & Withholding)
  | { is: 'failed'; problem: Problem; refused: boolean };

export interface Step {
  row: OutboxRow;
  outcome: StepOutcome;
}

/** The ids of the rows that were changed. If a prepared row already had a message, its id maps to that message. */
type Settled = Map<number, Prepared | null>;

/** The wait for the consumer's record doubles this often at most. */
const MAX_DOUBLINGS = 6;
/** To the millisecond, so that it can be a cursor. */
const FAILED_NOW = sql.raw("date_trunc('milliseconds', clock_timestamp())");

/** The steps with one kind of outcome, as rows for `changing`. */
function rowsOf<Is extends StepOutcome['is']>(
  steps: readonly Step[],
  is: Is,
  fieldsOf: (outcome: StepOutcome & { is: Is }, row: OutboxRow) => object,
): object[] {
  return steps.flatMap(({ row, outcome }) =>
    outcome.is === is ? { id: row.id, gap_id: row.gapId, ...fieldsOf(outcome as StepOutcome & { is: Is }, row) } : [],
  );
}

/**
 * The rows `u` whose gap is in one of `states`, and can be locked. A locked gap is being recorded by a consumer, and is
 * skipped: waiting could deadlock the consumer's transaction, while skipping costs at most a duplicate.
 */
const changing = (changes: object[], columns: string, states: readonly GapState[] = SENDABLE) => sql`(
  SELECT given.* FROM json_to_recordset(${JSON.stringify(changes)}) AS given (id bigint, gap_id bigint, ${sql.raw(columns)})
  CROSS JOIN LATERAL (SELECT state FROM reconciler.gap WHERE id = given.gap_id FOR UPDATE SKIP LOCKED) free
  WHERE (${stateIn('free.state', states)}) IS TRUE -- keeps it a look-up by id
) u`;

async function settleGaps(tx: Database, steps: readonly Step[], { confirm, maxAttempts }: RetryPolicy) {
  const settled: Settled = new Map();
  async function update(changes: object[], statement: (changes: object[]) => RawBuilder<unknown>): Promise<number[]> {
    if (changes.length === 0) return [];
    const changed = (await rows(tx, statement(changes))) as { id: number; earlier?: Prepared | null }[];
    for (const { id, earlier = null } of changed) settled.set(id, earlier);
    return changed.map(({ id }) => id);
  }

  // An earlier message stays, so that every attempt is the same.
  await update(
    rowsOf(steps, 'prepared', ({ message, sequencer }) => ({ message, sequencer })),
    (changes) => sql`
      UPDATE reconciler.outbox o
      SET message = coalesce(o.message, u.message), sequencer = CASE WHEN o.message IS NULL THEN u.sequencer ELSE o.sequencer END
      FROM ${changing(changes, 'message text, sequencer text')} WHERE o.id = u.id
      RETURNING u.id, CASE WHEN o.message <> u.message THEN json_build_object('message', o.message, 'sequencer', o.sequencer) END AS earlier`,
  );

  const noteSend = sql`sent_at = g.sent_at || clock_timestamp(), attempts = g.attempts + u.attempts, last_error = NULL`;
  const sent = await update(
    rowsOf(steps, 'sent', (_, { usesAttempt }) => ({ attempts: Number(usesAttempt) })),
    (changes) =>
      confirm === 'consumer'
        ? sql`
          UPDATE reconciler.gap g SET state = 'sent', ${noteSend}
          FROM ${changing(changes, 'attempts integer')} WHERE g.id = u.gap_id RETURNING u.id`
        : sql`
          WITH dequeued AS (
            DELETE FROM reconciler.outbox o USING ${changing(changes, 'attempts integer')} WHERE o.id = u.id RETURNING u.*, o.sequencer
          )
          UPDATE reconciler.gap g SET state = 'repaired', closed_at = clock_timestamp(), sequencer = u.sequencer, ${noteSend}
          FROM dequeued u WHERE g.id = u.gap_id RETURNING u.id`,
  );
  if (confirm === 'consumer' && sent.length > 0) {
    const resent = steps.flatMap(({ row }) => (row.state === 'sent' ? row.id : []));
    await sql`
      UPDATE reconciler.outbox
      SET failed_at = NULL, doublings = least(doublings + ${isAnyOf('id', resent)}::integer, ${MAX_DOUBLINGS})
      WHERE ${isAnyOf('id', sent)} AND (${isAnyOf('id', resent)} OR failed_at IS NOT NULL) IS TRUE`.execute(tx);
  }

  await update(
    rowsOf(steps, 'closed', ({ state, dismissal }) => ({
      state,
      dismissal,
      reason: dismissal && DISMISSALS[dismissal],
    })),
    (changes) => sql`
      UPDATE reconciler.gap g
      SET state = u.state, dismissal = u.dismissal, reason = u.reason, closed_at = now(),
        original_seen_at = coalesce(g.original_seen_at, CASE WHEN u.state = 'late' THEN now() END)
      FROM ${changing(changes, 'state text, dismissal text, reason text', UNFINISHED)} WHERE g.id = u.gap_id RETURNING u.id`,
  );

  await update(
    rowsOf(steps, 'withheld', ({ withheld }) => ({ withheld })),
    (changes) => sql`
      UPDATE reconciler.outbox o SET withheld = u.withheld, failed_at = NULL
      FROM ${changing(changes, 'withheld text')} WHERE o.id = u.id RETURNING u.id`,
  );

  const failed = await update(
    rowsOf(steps, 'failed', ({ problem, refused }) => ({ error: describeProblem(problem), refused })),
    (changes) => sql`
      UPDATE reconciler.gap g
      SET last_error = u.error, attempts = g.attempts + u.refused::integer,
        state = CASE WHEN u.refused AND g.attempts + 1 >= ${maxAttempts} THEN 'exhausted' ELSE g.state END
      FROM ${changing(changes, 'error text, refused boolean')} WHERE g.id = u.gap_id RETURNING u.id`,
  );
  await moveToBack(tx, failed);
  return settled;
}

async function moveToBack(tx: Database, ids: number[]): Promise<void> {
  if (ids.length > 0)
    await sql`UPDATE reconciler.outbox SET failed_at = ${FAILED_NOW} WHERE ${isAnyOf('id', ids)}`.execute(tx);
}

/** A replay that is refused or withheld is given up. After any other failure it stays queued for a resumed backfill. */
async function settleReplays(tx: Database, steps: readonly Step[]): Promise<Settled> {
  const ended: number[] = [];
  const failed: number[] = [];
  for (const { row, outcome } of steps) {
    if (outcome.is === 'failed' && !outcome.refused) failed.push(row.id);
    else if (outcome.is !== 'prepared') ended.push(row.id);
  }
  if (ended.length > 0) await tx.deleteFrom('reconciler.outbox').where(isAnyOf('id', ended)).execute();
  await moveToBack(tx, failed);
  return new Map(steps.map(({ row }) => [row.id, null]));
}

/** Stores the steps of one drain, which are either all of gaps or all of replays. When a gap closes, its row is deleted here or by the trigger `sync_outbox`. */
export function settle(tx: Database, steps: readonly Step[], policy: RetryPolicy): Promise<Settled> {
  return steps[0]?.row.purpose === 'replay' ? settleReplays(tx, steps) : settleGaps(tx, steps, policy);
}
