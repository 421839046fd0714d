import { Kysely, PostgresDialect, type PostgresPool, type RawBuilder, sql } from 'kysely';
import { readCaFile } from '../config/ca-file.js';
import { required } from '../config/load.js';
import type { Config } from '../config/settings.js';
import { openPool } from './connection.js';

/** A pool or a transaction. Nothing keeps session state, so PgBouncer's transaction mode works. */
export type Database = Kysely<unknown>;

export interface DatabaseTimeouts {
  connectTimeoutMs?: number;
  queryTimeoutMs?: number;
}

/** Connects on first use. Close it with `destroy()`. Columns of type bigint are read as numbers. */
export async function openDatabase(
  config: Pick<Config, 'databaseUrl' | 'databaseCaFile'>,
  { connectTimeoutMs = 15_000, queryTimeoutMs = 300_000 }: DatabaseTimeouts = {},
): Promise<Database> {
  const url = required(config.databaseUrl, 'databaseUrl');
  const ca = await readCaFile(config.databaseCaFile, 'databaseCaFile');
  const pool = openPool({ url, ca, connectTimeoutMs, queryTimeoutMs });
  return new Kysely({ dialect: new PostgresDialect({ pool: pool as unknown as PostgresPool }) });
}

export async function rows<T>(db: Database, query: RawBuilder<T>): Promise<T[]> {
  return (await query.execute(db)).rows;
}

/** The row of a query that always gives exactly one. */
export async function row<T>(db: Database, query: RawBuilder<T>): Promise<T> {
  const [only] = await rows(db, query);
  if (only === undefined) throw new Error('a query that must give a row gave none');
  return only;
}

/** The server ends the transaction if we fall silent for `idleMs`, so that a frozen process cannot keep its locks. */
export function transaction<T>(db: Database, work: (tx: Database) => Promise<T>, idleMs = 30_000): Promise<T> {
  return db.transaction().execute(async (tx) => {
    await sql`SELECT set_config('idle_in_transaction_session_timeout', ${String(idleMs)}, true)`.execute(tx);
    return work(tx);
  });
}

export async function withDatabase<T>(
  config: Parameters<typeof openDatabase>[0],
  work: (db: Database) => Promise<T>,
  timeouts?: DatabaseTimeouts,
): Promise<T> {
  const db = await openDatabase(config, timeouts);
  try {
    return await work(db);
  } finally {
    await db.destroy();
  }
}
