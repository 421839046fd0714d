import { readdir, readFile } from 'node:fs/promises';
import { sql } from 'kysely';
import { Failure } from '../support/errors.js';
import { retrying } from '../support/timing.js';
import { type Database, LockConflict, row, rows, transaction } from './database.js';
import { applyDefinitions, areDefinitionsCurrent, detachViews, SQL_FOLDER } from './definitions.js';

/** The migrations before this one define functions and views themselves, and use them. */
const FIRST_OF_TABLES_ONLY = 12;

const versionOf = (file: string) => Number.parseInt(file, 10);

async function appliedVersions(db: Database): Promise<number[]> {
  const { present } = await row(
    db,
    sql<{ present: boolean }>`SELECT to_regclass('reconciler.migration') IS NOT NULL AS present`,
  );
  if (!present) return [];
  return (await db.selectFrom('reconciler.migration').select('version').execute()).map(({ version }) => version);
}

async function schemaState(db: Database): Promise<{ empty: boolean; pending: string[] }> {
  const files = (await readdir(SQL_FOLDER)).filter((file) => /^\d+_.*\.sql$/.test(file)).sort();
  const known = files.map(versionOf);
  const applied = await appliedVersions(db);
  if (applied.some((version) => !known.includes(version))) {
    throw new Failure(
      `the database has schema version ${Math.max(...applied)}, which is too new for this bucket-reconciler ` +
        `(it knows up to ${Math.max(...known)}): upgrade bucket-reconciler`,
    );
  }
  return { empty: applied.length === 0, pending: files.filter((file) => !applied.includes(versionOf(file))) };
}

/** False for a database that was never migrated. */
export async function hasSchema(db: Database): Promise<boolean> {
  return (await appliedVersions(db)).length > 0;
}

/** For commands that may not migrate: an empty database must not pass for a fresh and healthy one. */
export async function requireSchema(db: Database): Promise<void> {
  const { empty, pending } = await schemaState(db);
  if (empty) throw new Failure({ code: 'no_schema' });
  if (pending.length > 0) throw new Failure({ code: 'schema_outdated', migrations: pending });
}

/** Writers queue behind a migration that waits for a lock, so it waits only so long, and then lets them through. */
const LOCK_WAIT = '500ms';
/** All the retries together take about five minutes. */
const LOCK_RETRIES = 75;

/**
 * Applies the pending migrations and the current definitions atomically, and returns the migrations' file names.
 * Processes that start together migrate one after another.
 */
export async function migrate(db: Database): Promise<string[]> {
  if ((await schemaState(db)).pending.length === 0 && (await areDefinitionsCurrent(db))) return [];
  try {
    return await retrying(
      () => applyPending(db),
      (error) => ({ retries: error instanceof LockConflict ? LOCK_RETRIES : 0 }),
    );
  } catch (error) {
    if (!(error instanceof LockConflict)) throw error;
    throw new Failure('the migration cannot lock its tables: end the long transaction that pg_stat_activity shows');
  }
}

function applyPending(db: Database): Promise<string[]> {
  return transaction(db, async (tx) => {
    await sql`SELECT pg_advisory_xact_lock(hashtextextended('reconciler.migration', 0))`.execute(tx);
    await sql`SELECT set_config('lock_timeout', ${LOCK_WAIT}, true)`.execute(tx);
    await prepare(tx);
    const { pending } = await schemaState(tx);
    const needsDetaching = pending.find((file) => versionOf(file) >= FIRST_OF_TABLES_ONLY);
    for (const file of pending) {
      if (file === needsDetaching) await detachViews(tx);
      await sql.raw(await readFile(new URL(file, SQL_FOLDER), 'utf8')).execute(tx);
      await tx
        .insertInto('reconciler.migration')
        .values({ version: versionOf(file) })
        .execute();
    }
    await applyDefinitions(tx);
    await grantRights(tx);
    return pending;
  });
}

/** Where cron/roles.sql was run, it left a procedure that gives each role its rights on what is new. */
async function grantRights(tx: Database): Promise<void> {
  const installed = await rows(tx, sql`SELECT WHERE to_regprocedure('reconciler.grant_rights()') IS NOT NULL`);
  if (installed.length > 0) await sql`CALL reconciler.grant_rights()`.execute(tx);
}

async function prepare(tx: Database): Promise<void> {
  const found = await row(
    tx,
    sql<{ encoding: string; version: number; hasSchema: boolean }>`
      SELECT current_setting('server_encoding') AS encoding, current_setting('server_version_num')::integer AS version,
        EXISTS (SELECT FROM pg_namespace WHERE nspname = 'reconciler') AS "hasSchema"`,
  );
  if (found.version < 140_000) throw new Failure('this Postgres is older than 14: use 14 or later');
  if (found.encoding !== 'UTF8') {
    throw new Failure(
      `the database's encoding is ${found.encoding}, which cannot hold every key: create it with ENCODING 'UTF8'`,
    );
  }
  // Even IF NOT EXISTS needs the right to create schemas, which the owner of a ready-made one may lack.
  if (!found.hasSchema) await sql`CREATE SCHEMA reconciler`.execute(tx);
  await sql`
    CREATE TABLE IF NOT EXISTS reconciler.migration (
      version integer PRIMARY KEY,
      applied_at timestamptz NOT NULL DEFAULT now()
    )`.execute(tx);
}

/** Every command that writes calls this on start. A dry run sets up an empty database, but never upgrades a schema. */
export async function ensureSchema(db: Database, config: { migrate: boolean }, dryRun = false): Promise<void> {
  const mayMigrate = config.migrate && (!dryRun || (await schemaState(db)).empty);
  await (mayMigrate ? migrate(db) : requireSchema(db));
}
