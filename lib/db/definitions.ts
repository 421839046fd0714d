import { readdir, readFile } from 'node:fs/promises';
import { sql } from 'kysely';
import { sha256 } from '../support/text.js';
import { type Database, rows } from './database.js';

// Each function and view has one current file, which replaces whatever the database has. Migrations change only tables.

// This relative path also works in the bundle, whose files are at the same folder depth as this file.
export const SQL_FOLDER = new URL('../../sql/', import.meta.url);

/** The text of all files, each after those that it uses. */
export async function readDefinitions(): Promise<string> {
  const waiting = new Map<string, string>();
  for (const folder of ['functions/', 'views/'].map((name) => new URL(name, SQL_FOLDER))) {
    for (const file of (await readdir(folder)).filter((name) => name.endsWith('.sql')).sort())
      waiting.set(file.replace('.sql', ''), await readFile(new URL(file, folder), 'utf8'));
  }
  const ordered: string[] = [];
  function add(name: string): void {
    const text = waiting.get(name);
    if (text === undefined) return;
    waiting.delete(name);
    for (const [, used = ''] of text.matchAll(/reconciler\.(\w+)/g)) add(used);
    ordered.push(text);
  }
  for (const name of waiting.keys()) add(name);
  return ordered.join('\n');
}

export async function areDefinitionsCurrent(db: Database): Promise<boolean> {
  const latest = db.selectFrom('reconciler.migration').select('definitions').orderBy('version', 'desc').limit(1);
  return (await latest.executeTakeFirst())?.definitions === sha256(await readDefinitions());
}

export async function applyDefinitions(tx: Database): Promise<void> {
  const definitions = await readDefinitions();
  await sql.raw(definitions).execute(tx);
  await sql`
    UPDATE reconciler.migration SET definitions = ${sha256(definitions)}
    WHERE version = (SELECT max(version) FROM reconciler.migration)`.execute(tx);
}

/**
 * Empties every view, so that a migration may drop the columns that it read. To drop the view instead would lose its grants,
 * and fail on the views that users have built on it. `applyDefinitions` must follow in the same transaction.
 */
export async function detachViews(tx: Database): Promise<void> {
  const views = await rows(
    tx,
    sql<{ statement: string }>`
      SELECT format('CREATE OR REPLACE VIEW %s AS SELECT %s', attrelid::regclass, string_agg(
        format('NULL::%s %s AS %I', format_type(atttypid, atttypmod), 'COLLATE ' || nullif(attcollation, 0)::regcollation, attname),
        ', ' ORDER BY attnum
      )) AS statement
      FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
      WHERE relnamespace = 'reconciler'::regnamespace AND relkind = 'v' AND relname = ANY (${await viewNames()}::text[]) AND attnum > 0
      GROUP BY attrelid`,
  );
  for (const { statement } of views) await sql.raw(statement).execute(tx);
}

/** A view that a user has put in our schema is not ours to empty. */
async function viewNames(): Promise<string[]> {
  return (await readdir(new URL('views/', SQL_FOLDER))).map((file) => file.replace('.sql', ''));
}
