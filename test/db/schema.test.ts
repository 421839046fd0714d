import { expect, test } from 'vitest';
import { withDatabase } from '../../lib/db/database.js';
import { migrate } from '../../lib/db/migrations.js';
import { migrationFiles, readProjectFile } from '../deploy/files.js';
import { createDatabase } from '../services/postgres.js';
import { generateSchema } from './generate-schema.js';
import { generateTypes } from './generate-types.js';

// When one of these fails over a change that you meant, run "npm run snapshot" and commit the difference.

async function migrated() {
  const database = await createDatabase();
  await withDatabase({ databaseUrl: database.url }, migrate);
  return database;
}

test("Kysely's types are those of a migrated database", async () => {
  await expect(await generateTypes(await migrated())).toMatchFileSnapshot('../../lib/db/schema.ts');
});

test('schema.sql is the schema of a migrated database, and makes the same one', async () => {
  const schema = await generateSchema(await migrated());
  await expect(schema).toMatchFileSnapshot('../../sql/schema.sql');
  const copy = await createDatabase();
  await copy.query(schema);
  expect(await generateSchema(copy)).toBe(schema);
});

test('migrations after those of 0.2.0 define no function and no view', () => {
  const defining = migrationFiles()
    .slice(11)
    .filter((file) => /^CREATE (OR REPLACE )?(FUNCTION|VIEW|TRIGGER)/m.test(readProjectFile(`sql/${file}`)));
  expect(defining).toEqual([]);
});
