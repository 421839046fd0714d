import { type RawBuilder, sql } from 'kysely';
import type { Dismissal, GapOrigin, UNFINISHED, Withheld } from '../model/gap-states.js';
import type { Write } from '../model/types.js';
import type { Database } from './database.js';
import { isAnyOf, millis, timestamp } from './fragments.js';

// What a drain reads and writes, and in which order. Gaps and replays each have an outbox.

/** A gap, or a write of a replay, that is due to be sent. */
export interface Due extends Write {
  id: number;
  runId: number | null;
  state: (typeof UNFINISHED)[number];
  origin: GapOrigin;
  /** On the database's clock. */
  foundAt: number;
  withheld: Withheld | null;
  /** `watch` saw its event in the store's live stream. */
  announced: boolean;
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

interface Asking {
  lane: Lane;
  /** The last row that this pass over the lane has read. */
  after: Due | undefined;
  /** Ids that are being worked on. */
  except: number[];
  limit: number;
}

export interface Prepared {
  id: number;
  message: string;
  sequencer: string;
}

export interface Closing {
  id: number;
  state: 'late' | 'superseded' | 'dismissed';
  dismissal?: Dismissal;
}

export interface Withholding {
  id: number;
  /** Null lets the gap be sent again. */
  withheld: Withheld | null;
}

interface FailedSend {
  id: number;
  error: string;
  /** The sink turned down this very message. */
  refused: boolean;
}

/** What one commit of a drain stores. */
export interface Settlement {
  prepared: Prepared[];
  sent: Pick<Due, 'id' | 'usesAttempt'>[];
  closed: Closing[];
  withheld: Withholding[];
  failed: FailedSend[];
}

export interface Outbox {
  /** The id of a forced backfill, whose writes are sent whatever the ledger says. */
  replayId?: number;
  /** Each key's writes come oldest first. What has failed in this turn does not come again. */
  due(asking: Asking): Promise<Due[]>;
  /** Returns the changed ids. If a prepared row already had a message, its id maps to that message, which must be sent. */
  apply(tx: Database, changes: Settlement): Promise<Map<number, Prepared | null>>;
}

/** To the millisecond, so that it can be a cursor. */
export const FAILED_NOW = sql.raw("date_trunc('milliseconds', clock_timestamp())");
export const WRITE_COLUMNS = sql`g.id, g.run_id AS "runId", g.key, g.version_id AS "versionId", g.kind, g.etag,
  ${millis('g.written_at')} AS "writtenAt", g.was_current AS current, ${millis('g.failed_at')} AS "failedAt"`;

type Paging = Omit<Asking, 'lane'>;

function nextRows(order: RawBuilder<unknown>, last: RawBuilder<unknown>, { after, except, limit }: Paging) {
  return sql`${after ? sql`(${order}) > (${last}, ${after.id})` : sql`true`} AND NOT ${isAnyOf('g.id', except)}
    ORDER BY ${order} LIMIT ${limit}`;
}

/** Orders by run and then by key, since a run's keys are adjacent in the store. */
export function inKeyOrder(paging: Paging): RawBuilder<unknown> {
  const { after } = paging;
  const last = sql`${after?.runId ?? 0}, ${after?.key}, ${timestamp(after?.writtenAt)}`;
  return nextRows(sql`coalesce(g.run_id, 0), g.key, g.written_at, g.id`, last, paging);
}

/** The end of a query for a lane's next rows, in the order of an index. */
export function nextInLane(asking: Asking, turnBeganAt: number): RawBuilder<unknown> {
  const { lane, after } = asking;
  if (lane !== 'retries') return sql`g.failed_at IS NULL AND ${inKeyOrder(asking)}`;
  const last = sql`${timestamp(after?.failedAt)}, ${timestamp(after?.writtenAt)}`;
  return sql`g.failed_at <= ${timestamp(turnBeganAt)} AND ${nextRows(sql`g.failed_at, g.written_at, g.id`, last, asking)}`;
}
