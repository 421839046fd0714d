import { sql } from 'kysely';
import { type Database, transaction } from './database.js';
import { COUNT, isAnyOf } from './fragments.js';
import { logAction, type Operator } from './operator-actions.js';

export interface SetAside {
  /** What a retry must do: forward it to the sink, or only record it. */
  purpose: 'forward' | 'record';
  /** The pipeline that the sender named, if any. */
  pipeline?: string | undefined;
  reason: string;
  body: Buffer;
}

export async function quarantineMessages(db: Database, messages: readonly SetAside[]): Promise<void> {
  if (messages.length > 0) await db.insertInto('reconciler.quarantined_message').values(messages).execute();
}

export async function countQuarantined(db: Database): Promise<number> {
  return (await db.selectFrom('reconciler.quarantined_message').select(COUNT).executeTakeFirstOrThrow()).count;
}

export interface Quarantined extends Omit<SetAside, 'pipeline'> {
  id: number;
  receivedAt: Date;
  pipeline: string | null;
}

/** A body can be a mebibyte. */
const PAGE_SIZE = 50;

const isChosen = (ids: readonly number[] | undefined) => (ids ? isAnyOf('id', ids) : sql<boolean>`true`);

/** These messages, or all, oldest first. */
export async function* quarantinedPages(db: Database, ids?: readonly number[]): AsyncGenerator<Quarantined[]> {
  for (let after = 0; ; ) {
    const page = await db
      .selectFrom('reconciler.quarantined_message')
      .select(['id', 'received_at as receivedAt', 'purpose', 'pipeline', 'reason', 'body'])
      .where('id', '>', after)
      .where(isChosen(ids))
      .orderBy('id')
      .limit(PAGE_SIZE)
      .execute();
    const last = page.at(-1);
    if (!last) return;
    yield page;
    after = last.id;
  }
}

/** Deletes these messages, or all, logs who did it and why, and counts them. */
export function releaseQuarantined(
  db: Database,
  ids: readonly number[] | undefined,
  action: 'retry' | 'discard',
  operator: Operator,
): Promise<number> {
  return transaction(db, async (tx) => {
    const deleted = await tx
      .deleteFrom('reconciler.quarantined_message')
      .where(isChosen(ids))
      .executeTakeFirstOrThrow();
    const messages = Number(deleted.numDeletedRows);
    if (messages > 0) await logAction(tx, null, `quarantine ${action}`, operator, { messages, ids });
    return messages;
  });
}
