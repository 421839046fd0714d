import { readDefinitions } from '../../lib/db/definitions.js';
import { migrationFiles, readProjectFile } from '../deploy/files.js';
import type { Database } from '../services/postgres.js';

// pg_dump's output differs between its versions, and drops the comments that explain the columns.

const TABLES = `
  SELECT relname AS name,
    (SELECT json_agg(json_build_object('name', attname, 'line', concat_ws(' ', quote_ident(attname), format_type(atttypid, atttypmod),
        CASE WHEN attcollation <> typcollation THEN 'COLLATE ' || attcollation::regcollation END,
        CASE WHEN attidentity <> '' THEN 'GENERATED ALWAYS AS IDENTITY' WHEN attnotnull THEN 'NOT NULL' END,
        'DEFAULT ' || pg_get_expr(adbin, adrelid))) ORDER BY attnum)
      FROM pg_attribute JOIN pg_type t ON t.oid = atttypid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
      WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS columns,
    ARRAY(SELECT replace(pg_get_constraintdef(oid, true), ' NOT VALID', '') FROM pg_constraint WHERE conrelid = c.oid AND contype <> 'n'
      ORDER BY contype DESC, pg_get_constraintdef(oid) COLLATE "C") AS constraints,
    ARRAY(SELECT pg_get_indexdef(indexrelid, 0, true) FROM pg_index
      WHERE indrelid = c.oid AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = indexrelid AND conrelid = c.oid)
      ORDER BY indexrelid::regclass::text COLLATE "C") AS indexes,
    relkind = 'c' AS "isType"
  FROM pg_class c WHERE relnamespace = 'reconciler'::regnamespace AND relkind IN ('r', 'c') ORDER BY oid`;

/** By `table`, `table.column` or `index NAME`: the comment right above where a migration last declared it. */
function commentsOfMigrations(): Map<string, string[]> {
  const comments = new Map();
  let table;
  let above = [];
  for (const line of migrationFiles().flatMap((file) => readProjectFile(`sql/${file}`).split('\n'))) {
    if (line.trim().startsWith('--')) {
      above.push(line.trim());
      continue;
    }
    const [, verb, name] = /^(CREATE|ALTER) T(?:ABLE|YPE) reconciler\.(\w+)/.exec(line) ?? [];
    table = name ?? (/^\S/.test(line) ? undefined : table);
    const column = /(?:ADD COLUMN|^ +) ?(\w+)/.exec(line.replace(/^ +(?=ADD)/, ''))?.[1];
    const index = /^CREATE (?:UNIQUE )?INDEX (\w+)/.exec(line)?.[1];
    const subject = index ? `index ${index}` : verb === 'CREATE' ? name : `${table}.${column}`;
    if (above.length > 0) comments.set(subject, above);
    above = [];
  }
  return comments;
}

const tidied = (text: string) =>
  text
    .replaceAll('timestamp with time zone', 'timestamptz')
    .replace(/'::text\b(?!\[)/g, "'")
    .replace(' USING btree', '');

/** The text of sql/schema.sql, from a migrated database. */
export async function generateSchema(database: Database): Promise<string> {
  const comments = commentsOfMigrations();
  const commentOn = (subject: string, indent = '') =>
    (comments.get(subject) ?? []).map((line) => `${indent}${line}\n`).join('');
  const tables = (await database.query(TABLES)).map(({ name, columns, constraints, indexes, isType }) => {
    const lines = [
      ...columns.map((column) => `${commentOn(`${name}.${column.name}`, '  ')}  ${tidied(column.line)}`),
      ...constraints.map((constraint) => `  ${tidied(constraint)}`),
    ];
    return [
      `${commentOn(name)}CREATE ${isType ? `TYPE reconciler.${name} AS` : `TABLE reconciler.${name}`} (\n${lines.join(',\n')}\n);\n`,
      ...indexes.map((index) => `${commentOn(`index ${/INDEX (\w+)/.exec(index)[1]}`)}${tidied(index)};\n`),
    ].join('');
  });
  const heading =
    '-- The whole schema, for reading. Made by "npm run snapshot" from the migrations, functions/ and views/.';
  return [`${heading}\n\nCREATE SCHEMA reconciler;\n`, ...tables, await readDefinitions()].join('\n');
}
