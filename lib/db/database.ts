import { Socket } from 'node:net';
import { Kysely, PostgresDialect, type PostgresPool, type RawBuilder, sql } from 'kysely';
import pg from 'pg';
import { required } from '../config/load.js';
import type { Config } from '../config/pipeline.js';
import { abortAfter } from '../support/concurrency.js';
import { describeError, errorCode, Failure, isCertificateError, publicUrl } from '../support/errors.js';
import { type CaFile, connectorFor, readDatabaseCa } from './connection.js';
import type { DB } from './schema.js';

/** Postgres is unreachable, or refused the connection or the statement. */
export class DatabaseFailure extends Failure {}

/** A statement gave up waiting for a lock, or was chosen to end a deadlock. Trying again later can succeed. */
export class LockConflict extends Failure {}

interface PoolOptions {
  url: string;
  ca: CaFile | undefined;
  connectTimeoutMs: number;
  queryTimeoutMs: number;
  size: number;
  /** Breaks every connection, and allows no new one. */
  cut: AbortSignal;
}

const REMEDIES: Record<string, string> = {
  '28P01': 'check the user and password in DATABASE_URL',
  '28000': "check the user in DATABASE_URL, and the server's pg_hba.conf",
  '3D000': 'create the database, or correct its name in DATABASE_URL',
  '42501': 'connect as a role that has the right, as docs/operations/deployment.md lists them',
  '25006': 'point DATABASE_URL at the primary',
  ERR_TLS_CERT_ALTNAME_INVALID: 'use a host name that its certificate has, in DATABASE_URL',
};

/** SQLSTATE classes that indicate a problem with the server, and not a fault in the statement. */
const SERVER_TROUBLE = /^(08|53|57|58|25P03)/;

const LOCK_CONFLICTS = ['55P03', '40P01', '40001'];

function explain(error: unknown, url: string): unknown {
  const code = errorCode(error) ?? '';
  if (LOCK_CONFLICTS.includes(code)) {
    const remedy = 'look in pg_stat_activity for a transaction that stays open';
    return new LockConflict(`Postgres gave up on a lock (${describeError(error)}): ${remedy}`, { cause: error });
  }
  if (error instanceof pg.DatabaseError && !REMEDIES[code] && !SERVER_TROUBLE.test(code)) return error;
  const remedy =
    REMEDIES[code] ??
    (isCertificateError(error)
      ? 'if it uses a private CA, set RECONCILER_DATABASE_CA_FILE'
      : 'check DATABASE_URL, and that the server is up');
  const place = URL.canParse(url) ? publicUrl(url) : 'its socket';
  const cause = (error as Error).name === 'AbortError' ? 'no answer when the work had to stop' : describeError(error);
  return new DatabaseFailure(`cannot use Postgres at ${place} (${cause}): ${remedy}`, { cause: error });
}

/** A pool whose failures name their cause, and which never reuses a connection whose state is unknown. */
function openPool({ url, ca, connectTimeoutMs, queryTimeoutMs, size, cut }: PoolOptions) {
  const connector = connectorFor(url, ca);
  const pool = new pg.Pool({
    ...connector.options,
    application_name: 'bucket-reconciler',
    connectionTimeoutMillis: connectTimeoutMs,
    query_timeout: queryTimeoutMs,
    max: size,
    stream: () => new Socket({ signal: cut }),
    keepAlive: true,
    // A hanging server must not keep a finished process alive.
    allowExitOnIdle: true,
    types: {
      getTypeParser: (id, format) => (id === pg.types.builtins.INT8 ? Number : pg.types.getTypeParser(id, format)),
    },
  });
  // A broken connection also fails its next query, which is where it is handled.
  pool.on('error', () => {}).on('connect', (client) => client.on('error', () => {}));

  async function connect() {
    const client = await (cut.aborted ? Promise.reject(cut.reason) : connector.connect(pool)).catch((error) =>
      Promise.reject(explain(error, url)),
    );
    let broken: unknown;
    return {
      async query(text: string, values: unknown[]) {
        // After a timeout the statement may still run, and a rollback would only queue behind it.
        if (broken) throw broken;
        try {
          return await client.query(text, values);
        } catch (error) {
          const explained = explain(error, url);
          if (explained instanceof DatabaseFailure) broken = explained;
          throw explained;
        }
      },
      release: () => client.release(broken !== undefined),
    };
  }
  return { connect, end: () => pool.end() };
}

/** A pool or a transaction. Nothing keeps session state, so PgBouncer's transaction mode works. */
export type Database = Kysely<DB>;

interface DatabaseLimits {
  connectTimeoutMs?: number;
  queryTimeoutMs?: number;
  /** The most connections. */
  size?: number;
  /** Asks the work to stop. `LAST_COMMIT_MS` later all connections are cut, in case Postgres hangs. */
  signal?: AbortSignal;
}

/** For a server, which must notice an outage of Postgres within seconds. */
export const SERVER_TIMEOUTS = { connectTimeoutMs: 3000, queryTimeoutMs: 10_000 };

/** Enough for the sends in flight to end, and for all progress to be saved. */
const LAST_COMMIT_MS = 7000;

/** Connects on first use. Close it with `destroy()`. Columns of type bigint are read as numbers. */
export async function openDatabase(
  config: Pick<Config, 'databaseUrl' | 'databaseCaFile'>,
  {
    connectTimeoutMs = 15_000,
    queryTimeoutMs = 300_000,
    size = 10,
    signal = new AbortController().signal,
  }: DatabaseLimits = {},
): Promise<Database> {
  const url = required(config.databaseUrl, 'databaseUrl');
  const ca = await readDatabaseCa(config.databaseCaFile);
  const pool = openPool({ url, ca, connectTimeoutMs, queryTimeoutMs, size, cut: abortAfter(signal, LAST_COMMIT_MS) });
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

export async function databaseNow(db: Database): Promise<number> {
  return (await row(db, sql<{ now: number }>`SELECT floor(date_part('epoch', now()) * 1000) AS now`)).now;
}

/** The server ends the transaction if it is idle for this long, so that a frozen process cannot keep its locks. */
export const limitIdleTime = (ms: number) =>
  sql`set_config('idle_in_transaction_session_timeout', ${String(ms)}, true)`;

/**
 * So that none deadlocks, every transaction locks rows in this order of tables: lease, key_range, split_point,
 * young_write, live_key, gap, outbox, ledger, run, feed, pipeline, process. A consumer's transaction may hold gaps for long, so those are skipped.
 */
export function transaction<T>(db: Database, work: (tx: Database) => Promise<T>, idleMs = 30_000): Promise<T> {
  return db.transaction().execute(async (tx) => {
    // For intervals that are stored as JSON. PgBouncer 1.18 refuses IntervalStyle as a startup parameter.
    await sql`SELECT ${limitIdleTime(idleMs)}, set_config('IntervalStyle', 'postgres', true)`.execute(tx);
    return work(tx);
  });
}

export async function withDatabase<T>(
  config: Parameters<typeof openDatabase>[0],
  work: (db: Database) => Promise<T>,
  limits?: DatabaseLimits,
): Promise<T> {
  const db = await openDatabase(config, limits);
  try {
    return await work(db);
  } finally {
    await db.destroy();
  }
}

/** Runs `work` on one read-only snapshot. Postgres cancels any statement that takes longer than `timeoutMs`. */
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
