import { beforeAll, expect, test } from 'vitest';
import { EXAMPLES, SQL_MANUAL } from '../harness/public-sql.js';
import { sampleDay } from '../harness/sample-day.js';
import type { Database } from '../services/postgres.js';

/** Without the padding that aligns its tables. */
const page = SQL_MANUAL.replace(/ +/g, ' ');

let db: Database;
beforeAll(async () => {
  db = await sampleDay();
});

test('docs/reference/sql.md has every view with its real columns and types, in their order', async () => {
  const sections = page.split('\n## ').filter((section) => section.startsWith('View `'));
  const documented = sections.map((section) => [
    section.split('`')[1],
    [...section.matchAll(/^\| `(\w+)` \| (\S+) \|.*\|$/gm)].map(([, name, type]) => `${name} ${type}`),
  ]);
  const real = await db.query(`
    SELECT table_name, array_agg(column_name || ' ' || CASE WHEN udt_name IN ('timestamptz', 'float8') THEN udt_name::text
      ELSE udt_name::regtype::text END ORDER BY ordinal_position) AS columns
    FROM information_schema.columns JOIN information_schema.views USING (table_schema, table_name)
    WHERE table_schema = 'reconciler' GROUP BY table_name`);
  expect(Object.fromEntries(documented)).toEqual(
    Object.fromEntries(real.map((view) => [view.table_name, view.columns])),
  );
});

test('docs/reference/sql.md has every problem that a pipeline can have', async () => {
  const [view] = await db.query("SELECT pg_get_viewdef('reconciler.pipelines') AS text");
  const problems = [...view.text.matchAll(/THEN '(\w+)'/g)].map(([, problem]) => problem);
  expect(problems).toContain('never_run');
  for (const problem of problems) expect(page).toContain(`\n| \`${problem}\` | `);
});

test('every example gives rows, and the delivery that one records is a first only once', async () => {
  const recording = EXAMPLES.find(({ text }) => text.includes('record_delivery'));
  expect(await db.query(recording.text)).toEqual([{ first_delivery: true }]);
  expect(await db.query(recording.text)).toEqual([{ first_delivery: false }]);
  expect(EXAMPLES.length).toBeGreaterThan(5);
  for (const { name, text } of EXAMPLES) expect(await db.query(text), name).not.toEqual([]);
});
