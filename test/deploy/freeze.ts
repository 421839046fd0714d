import { createHash } from 'node:crypto';
import pg from 'pg';
import { readDefinitions } from '../../lib/db/definitions.js';
import type { Database } from '../services/postgres.js';
import { migrationFiles, readProjectFile } from './files.js';

/** As many as the longest list of allowed values, so that each occurs. Row n of a table refers to row n of another. */
const ROWS = 7;

export const checksumOf = (file: string) =>
  createHash('sha256')
    .update(readProjectFile(`sql/${file}`))
    .digest('hex');

const SAMPLES: Record<string, (n: number) => string> = {
  text: (n) => `'${['007', 'a+b %20', 'Ключ/', '😀', 'false', "it''s", 'z'][n - 1]}'`,
  'text[]': () => `'{created}'`,
  boolean: (n) => String(n % 3 === 0),
  smallint: String,
  integer: String,
  bigint: String,
  'integer[]': (n) => `'{${n}}'`,
  'bigint[]': (n) => `'{${n}}'`,
  'double precision': String,
  interval: (n) => `'${n * 10} days'`,
  'timestamp with time zone': (n) => `now() - interval '${n} hours'`,
  'timestamp with time zone[]': (n) => `ARRAY[now() - interval '${n} hours']`,
  jsonb: () => `'{}'`,
  bytea: () => `'\\x00ff'`,
};

const COLUMNS = `
  SELECT relname AS table, attname AS name, format_type(atttypid, NULL) AS type, attnotnull AS required,
    (SELECT pg_get_constraintdef(k.oid) FROM pg_constraint k
     WHERE conrelid = c.oid AND contype = 'c' AND conkey = ARRAY[attnum]) AS check
  FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
  WHERE relnamespace = 'reconciler'::regnamespace AND relkind = 'r' AND relname <> 'migration'
    AND attnum > 0 AND NOT attisdropped AND attidentity = '' AND attgenerated = ''
  ORDER BY relname, attnum`;

function sample({ type, required, check }: pg.QueryResultRow, n: number): string {
  const allowed = check?.match(/'\w+'/g);
  if (allowed?.length > ROWS) throw new Error(`Raise ROWS, and add sample texts, to take in all of ${check}.`);
  if (!SAMPLES[type]) throw new Error(`Add a sample of the type ${type}.`);
  if (!required && n % 2 === 0) return 'NULL';
  return allowed?.[(n - 1) % allowed.length] ?? SAMPLES[type](n);
}

/** The checksums of the migrations, the functions and views, and SQL that fills every table of the schema that they made in `db`. */
export async function freeze(db: Database): Promise<string> {
  const columns = await db.query(COLUMNS);
  const inserts = [...new Set(columns.map(({ table }) => table))].map((table) => {
    const own = columns.filter((column) => column.table === table);
    const rows = Array.from({ length: ROWS }, (_, at) => `  (${own.map((each) => sample(each, at + 1)).join(', ')})`);
    const names = own.map(({ name }) => pg.escapeIdentifier(name)).join(', ');
    return `INSERT INTO reconciler.${table} (${names}) VALUES\n${rows.join(',\n')};\n`;
  });
  return [
    '-- Made by "npm run snapshot". Once its version is released, neither this file nor these migrations may change.',
    ...migrationFiles().map((file) => `-- ${checksumOf(file)} ${file}`),
    '',
    await readDefinitions(),
    '-- No trigger fires, so the order of the tables does not matter.',
    'SET session_replication_role = replica;\n',
    ...inserts,
  ].join('\n');
}
