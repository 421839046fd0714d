import { sql } from 'kysely';
import type { Database } from './database.js';

/** Reads of one moment. Postgres refuses any write, and itself ends a statement that takes longer than `timeoutMs`. */
export function readSnapshot<T>(db: Database, timeoutMs: number, work: (tx: Database) => Promise<T>): Promise<T> {
  return db
    .transaction()
    .setIsolationLevel('repeatable read')
    .setAccessMode('read only')
    .execute(async (tx) => {
      // Compiling these queries takes longer than running them.
      await sql`SELECT set_config('statement_timeout', ${String(timeoutMs)}, true), set_config('jit', 'off', true)`.execute(
        tx,
      );
      return work(tx);
    });
}
