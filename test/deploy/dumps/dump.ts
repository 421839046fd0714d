import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import pg from 'pg';
import { createDatabase, type Database } from '../../services/postgres.js';
import { migrationFiles, ROOT, readProjectFile } from '../files.js';

// A dump is the rows that a release's own binary left in its database, with the state of the store at that moment.

export const DUMPS = 'test/deploy/dumps';
export const dumpedReleases = () =>
  readdirSync(join(ROOT, DUMPS)).flatMap((file) => /^(.*)\.sql$/.exec(file)?.[1] ?? []);

/** Stands for the checkout's path, which a backfill stores with its inventory. */
const PROJECT = '$PROJECT/';
const DAY_S = 86_400;

const COLUMNS = `
  SELECT relname AS table, attname AS name, format_type(atttypid, NULL) AS type, attidentity <> '' AS "isIdentity"
  FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
  WHERE relnamespace = 'reconciler'::regnamespace AND relkind = 'r' AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
  ORDER BY relname, attnum`;

/** A time on the database's clock is written relative to now, so that a dump never ages. The store's clock is years away. */
const timeLiteral = (value: string, now: string) => `CASE
  WHEN abs(date_part('epoch', ${value}) - date_part('epoch', ${now})) < ${DAY_S} THEN format('now() + %L', ${value} - ${now})
  ELSE quote_nullable(${value}) END`;

function literalOf({ name, type }, now: string): string {
  const column = pg.escapeIdentifier(name);
  if (type === 'timestamp with time zone') return timeLiteral(column, now);
  if (type !== 'timestamp with time zone[]') return `quote_nullable(${column})`;
  const times = `(SELECT string_agg(${timeLiteral('each', now)}, ', ') FROM unnest(${column}) each)`;
  return `format('ARRAY[%s]::timestamptz[]', ${times})`;
}

export async function dumpRows(db: Database): Promise<string> {
  const columns = await db.query(COLUMNS);
  const now = `'${new Date().toISOString()}'::timestamptz`;
  const statements = ['-- Made by "npm run dump". No trigger fires, so the order of the tables does not matter.'];
  statements.push('SET session_replication_role = replica;');
  for (const table of new Set(columns.map((column) => column.table))) {
    const own = columns.filter((column) => column.table === table);
    const rows = await db.query(
      `SELECT concat_ws(', ', ${own.map((column) => literalOf(column, now)).join(', ')}) AS row FROM reconciler.${table}`,
    );
    if (rows.length === 0) continue;
    const names = own.map(({ name }) => pg.escapeIdentifier(name)).join(', ');
    const values = rows.map(({ row }) => `  (${row})`).join(',\n');
    statements.push(`INSERT INTO reconciler.${table} (${names}) OVERRIDING SYSTEM VALUE VALUES\n${values};`);
    for (const { name } of own.filter(({ isIdentity }) => isIdentity))
      statements.push(
        `SELECT setval(pg_get_serial_sequence('reconciler.${table}', '${name}'), max(${name})) FROM reconciler.${table};`,
      );
  }
  return `${statements.join('\n\n').replaceAll(ROOT, PROJECT)}\n`;
}

/** A new database as that release left it. */
export async function restoreDump(release: string): Promise<Database> {
  const db = await createDatabase();
  await db.query(`CREATE SCHEMA reconciler;
    CREATE TABLE reconciler.migration (version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())`);
  const frozen = readProjectFile(`test/deploy/released/${release}.sql`);
  const files = migrationFiles().filter((file) => frozen.includes(` ${file}\n`));
  await db.query(files.map((file) => readProjectFile(`sql/${file}`)).join(';\n'));
  await db.query(readProjectFile(`${DUMPS}/${release}.sql`).replaceAll(PROJECT, ROOT));
  return db;
}

/** For each bucket: the store's state, the keys that had been sent, and the id of its unfinished backfill. */
export const bucketsOf = (release: string) => JSON.parse(readProjectFile(`${DUMPS}/${release}.json`));

export const KEYS = [...'abcdefg'];
export const SOURCES = ['listing', 'keys', 'inventory'];
export const backfillBucket = (source: string, isForced: boolean) => `backfill-${source}${isForced ? '-forced' : ''}`;

/** The settings under which a bucket's rows were made. The store lists two keys a page. */
export const settingsOf = (bucket: string) => ({
  S3_BUCKET: bucket,
  RECONCILER_GRACE: '0s',
  RECONCILER_LEASE: '1s',
  RECONCILER_LIST_CONCURRENCY: '1',
  ...(bucket === 'every-state' && { RECONCILER_CONFIRM: 'consumer' }),
});
