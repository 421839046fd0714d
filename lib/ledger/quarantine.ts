import { sql } from 'kysely';
import { type Database, row } from './database.js';

export interface SetAside {
  /** What a retry must do: forward it to the sink, or only record it. */
  purpose: 'forward' | 'record';
  /** The pipeline that the sender named, if any. */
  pipeline?: string | undefined;
  reason: string;
  body: Buffer;
}

export async function quarantineMessage(db: Database, { purpose, pipeline, reason, body }: SetAside): Promise<void> {
  await sql`
    INSERT INTO reconciler.quarantined_message (purpose, pipeline, reason, body)
    VALUES (${purpose}, ${pipeline ?? null}, ${reason}, ${body})`.execute(db);
}

export async function countQuarantined(db: Database): Promise<number> {
  return (await row(db, sql<{ count: number }>`SELECT count(*) FROM reconciler.quarantined_message`)).count;
}
