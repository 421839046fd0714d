import { type RawBuilder, sql } from 'kysely';
import { type FoundBy, SENDABLE, UNFINISHED, type Withheld } from '../model/gap-states.js';
import type { Write } from '../model/types.js';
import { isHeldBack } from './brakes.js';
import { type Database, row, rows } from './database.js';
import { isAnyOf, millis, timestamp } from './fragments.js';
import { consumerWasAlive, mayResend, type RetryPolicy } from './resends.js';

// Selects what is due from the outbox, in the order of sending. `o` is a row of the outbox, and `g` its gap, if it has one.

/** A write whose message is to be sent. */
export interface OutboxRow extends Write {
  /** Of its row in the outbox. */
  id: number;
  /** Null for a replay, which is a write that a forced backfill sends whatever the ledger says. */
  gapId: number | null;
  purpose: 'repair' | 'backfill' | 'replay';
  /** The run or backfill that queued it, or 0. */
  runId: number;
  state: (typeof UNFINISHED)[number];
  foundBy: FoundBy;
  /** On the database's clock. */
  foundAt: number;
  withheld: Withheld | null;
  /** `watch` saw its event in the store's live stream. */
  seenByWatch: boolean;
  inferred: boolean;
  /** The message corrects a key whose last event contradicts the store. */
  corrects: boolean;
  /** It was closed, and then a run found it again. */
  reopened: boolean;
  /** An inferred removal whose key was seen again. */
  outlived: boolean;
  /** Null until the message is first prepared. Every later attempt sends the same message. */
  message: string | null;
  sends: number;
  /** False while the consumer has recorded nothing since the last send, which is taken for an outage. */
  usesAttempt: boolean;
  /** Null unless its last try failed. */
  failedAt: number | null;
}

/** The lanes, in the order in which they are served. Anything that has failed moves to `retries`, from any lane. */
export const LANES = ['first attempts', 'resends', 'backfill', 'retries'] as const;
export type Lane = (typeof LANES)[number];

/** Who drains the outbox. That decides which rows are theirs. */
export type Sender = { role: 'turn' | 'watch' } | { role: 'backfill' | 'replay'; runId: number };

/**
 * The run that queued a row keeps it from a turn's drain for a while. A backfill sends its rows at its own rate, and what a
 * scheduled run finds may prove to be a flood until its listing ends or is interrupted.
 */
const IS_RELEASED = sql`o.state = 'open' AND NOT EXISTS (
  SELECT FROM reconciler.run r WHERE r.id = o.run_id AND r.state = 'running'
    AND (r.kind = 'backfill' OR o.queued_at > coalesce(r.interrupted_at, '-infinity'))
)`;

const IS_RUNLESS = sql`o.state = 'open' AND o.purpose = 'repair' AND o.run_id = 0`;

const isOfBackfill = (runId: number) => sql`o.state = 'open' AND (o.run_id = ${runId} OR ${runId} = ANY (o.wanted_by))`;

/**
 * `fixes` is how many of the leading columns of `inKeyOrder` the condition sets to one value. A cursor must leave those out,
 * or Postgres starts each page at the lane's first row.
 */
type LaneQuery = { where: RawBuilder<unknown>; fixes?: 1 | 2 };

/** The lanes that a sender serves. */
function lanesOf(sender: Sender, policy: RetryPolicy): Partial<Record<Lane, LaneQuery>> {
  switch (sender.role) {
    case 'turn':
      return {
        'first attempts': { where: sql`o.purpose = 'repair' AND ${IS_RELEASED}`, fixes: 1 },
        resends: { where: mayResend(policy) },
        backfill: { where: sql`o.purpose = 'backfill' AND ${IS_RELEASED}`, fixes: 1 },
        retries: { where: sql`o.gap_id IS NOT NULL AND (${IS_RELEASED} OR ${mayResend(policy)})` },
      };
    case 'watch':
      // Resends, and messages that the sink has refused, are left to the scheduled job.
      return {
        'first attempts': { where: IS_RUNLESS, fixes: 2 },
        retries: { where: sql`${IS_RUNLESS} AND g.attempts = 0` },
      };
    case 'backfill': {
      const where = isOfBackfill(sender.runId);
      return { 'first attempts': { where }, retries: { where } };
    }
    case 'replay': {
      const where = sql`o.state = 'open' AND o.purpose = 'replay' AND o.run_id = ${sender.runId}`;
      return { 'first attempts': { where, fixes: 2 }, retries: { where } };
    }
  }
}

const selectDue = (policy: RetryPolicy) => sql`
  SELECT o.id, o.gap_id AS "gapId", o.purpose, o.run_id AS "runId", o.state, o.withheld, o.message,
    o.key, o.version_id AS "versionId", o.kind, o.etag, ${millis('o.written_at')} AS "writtenAt", o.was_current AS current,
    ${millis('o.failed_at')} AS "failedAt", ${millis('coalesce(g.detected_at, o.queued_at)')} AS "foundAt",
    coalesce(g.found_by, 'backfill') AS "foundBy", g.seen_by_watch IS TRUE AS "seenByWatch", g.inferred IS TRUE AS inferred,
    g.corrects IS TRUE AS corrects, g.reopened_at IS NOT NULL AS reopened, coalesce(cardinality(g.sent_at), 0) AS sends,
    o.state = 'open' OR ${consumerWasAlive(policy)} AS "usesAttempt",
    g.inferred IS TRUE AND EXISTS (
      SELECT FROM reconciler.live_key k WHERE (k.pipeline_id, k.key) = (o.pipeline_id, o.key) AND absent_since IS NULL OFFSET 0
    ) AS outlived
  FROM reconciler.outbox o LEFT JOIN LATERAL (SELECT * FROM reconciler.gap WHERE id = o.gap_id OFFSET 0) g ON true
  WHERE o.pipeline_id = ${policy.pipelineId}`;

interface Paging {
  /** The last row that this pass has read. */
  after: OutboxRow | undefined;
  /** Ids that are being worked on. */
  except: number[];
  limit: number;
}

function nextRows(order: RawBuilder<unknown>, last: RawBuilder<unknown>, { after, except, limit }: Paging) {
  return sql`${after ? sql`(${order}) > (${last}, ${after.id})` : sql`true`} AND NOT ${isAnyOf('o.id', except)}
    ORDER BY ${order} LIMIT ${limit}`;
}

/** The end of a query for the next rows in the order of the index `outbox_due`. */
function inKeyOrder(paging: Paging, fixes = 0): RawBuilder<unknown> {
  const { after } = paging;
  const columns = ['o.purpose', 'o.run_id', 'o.key', 'o.written_at', 'o.id'].slice(fixes);
  const last = [after?.purpose, after?.runId, after?.key, timestamp(after?.writtenAt)].slice(fixes);
  return nextRows(sql.raw(columns.join(', ')), sql.join(last), paging);
}

/** The same for the index `outbox_failed`. */
function inOrderOfFailure(paging: Paging): RawBuilder<unknown> {
  const last = sql`${timestamp(paging.after?.failedAt)}, ${timestamp(paging.after?.writtenAt)}`;
  return nextRows(sql`o.failed_at, o.written_at, o.id`, last, paging);
}

const MOST_BROUGHT_ALONG = 100;

/** One sender's part of a pipeline's outbox. */
export class Outbox {
  readonly policy: RetryPolicy;
  readonly #db: Database;
  readonly #lanes: ReturnType<typeof lanesOf>;
  readonly #sendable: RawBuilder<unknown>;
  /** What has failed in this turn does not come again. */
  readonly #failedEarlier: RawBuilder<unknown>;

  constructor(db: Database, policy: RetryPolicy, sender: Sender) {
    this.policy = policy;
    this.#db = db;
    this.#lanes = lanesOf(sender, policy);
    this.#sendable = sql`${selectDue(policy)} AND NOT ${isHeldBack(policy.pipelineId)}`;
    this.#failedEarlier = sql`o.failed_at <= ${timestamp(policy.turnBeganAt)}`;
  }

  /** A lane's next rows. Each key's writes come oldest first. */
  async due(lane: Lane, paging: Paging): Promise<OutboxRow[]> {
    const query = this.#lanes[lane];
    if (!query) return [];
    const next =
      lane === 'retries'
        ? sql`${this.#failedEarlier} AND ${inOrderOfFailure(paging)}`
        : sql`o.failed_at IS NULL AND ${inKeyOrder(paging, query.fixes)}`;
    const due = await rows(this.#db, sql<OutboxRow>`${this.#sendable} AND ${query.where} AND ${next}`);
    return lane === 'resends' ? due : [...(await this.#earlierVersions(due, paging.except)), ...due];
  }

  /** The earlier versions of these keys whose send failed. They go first, so that versions are sent in order where possible. */
  async #earlierVersions(due: OutboxRow[], except: number[]): Promise<OutboxRow[]> {
    const newest = new Map(due.flatMap(({ key, versionId, writtenAt }) => (versionId ? [[key, writtenAt]] : [])));
    if (newest.size === 0) return [];
    return rows(
      this.#db,
      sql<OutboxRow>`
        SELECT known.* FROM unnest(${[...newest.keys()]}::text[], ${[...newest.values()]}::bigint[]) AS w (key, written)
        CROSS JOIN LATERAL (
          ${this.#sendable} AND o.key = w.key AND o.written_at < reconciler.from_millis(w.written) AND o.failed_at IS NOT NULL
            AND (${this.#lanes.retries?.where} AND ${this.#failedEarlier}) IS TRUE -- keeps it a look-up by key
            AND NOT ${isAnyOf('o.id', [...except, ...due.map(({ id }) => id)])}
          ORDER BY o.written_at LIMIT ${MOST_BROUGHT_ALONG}
        ) known
        WHERE EXISTS (SELECT FROM reconciler.outbox WHERE pipeline_id = ${this.policy.pipelineId} AND failed_at IS NOT NULL)
        ORDER BY "writtenAt" LIMIT ${MOST_BROUGHT_ALONG}`,
    );
  }

  /** The unfinished gaps that no drain would reach: the held-back ones, or all. A running backfill's gaps are left to it. */
  async *toReview(which: 'held back' | 'all'): AsyncGenerator<OutboxRow[]> {
    const { policy } = this;
    // Its first half spares most rows the look-up of their gap.
    const isHeld = sql`(o.withheld IS NOT NULL OR o.kind = 'removed') AND ${isHeldBack(policy.pipelineId)}`;
    const chosen = sql`o.gap_id IS NOT NULL AND ${which === 'all' ? sql`true` : isHeld}
      AND NOT EXISTS (SELECT FROM reconciler.run r WHERE r.id = o.run_id AND r.state = 'running' AND r.kind = 'backfill')`;
    for (const state of which === 'all' ? UNFINISHED : SENDABLE) {
      for (let after: OutboxRow | undefined; ; ) {
        const next = inKeyOrder({ after, except: [], limit: 1000 });
        const gaps = await rows(
          this.#db,
          sql<OutboxRow>`${selectDue(policy)} AND o.state = ${sql.lit(state)} AND ${chosen} AND ${next}`,
        );
        if (gaps.length === 0) break;
        yield gaps;
        after = gaps.at(-1);
      }
    }
  }
}

/** Counts the gaps and replays that a backfill has found but not yet sent. */
export async function countUnsentOfBackfill(db: Database, pipelineId: number, runId: number): Promise<number> {
  const counting = sql<{ unsent: number }>`
    SELECT count(*) AS unsent FROM reconciler.outbox o
    WHERE o.pipeline_id = ${pipelineId} AND o.withheld IS NULL AND ${isOfBackfill(runId)}`;
  return (await row(db, counting)).unsent;
}

/** The names of the pipelines that have gaps for `watch` to send. */
export async function pipelinesWithRunlessGaps(db: Database): Promise<Set<string>> {
  const found = await rows(
    db,
    sql<{ name: string }>`
      SELECT name FROM reconciler.pipeline p WHERE EXISTS (
        SELECT FROM reconciler.outbox o WHERE o.pipeline_id = p.id AND ${IS_RUNLESS} AND o.withheld IS NULL OFFSET 0
      )`,
  );
  return new Set(found.map(({ name }) => name));
}
