import { afterAll, beforeAll, expect, test } from 'vitest';
import { run } from '../services/binary.js';
import { type Postgres, startPostgres } from '../services/postgres.js';
import { laterRelease } from './files.js';
import { createRoleDatabase, ROLES, type Role, type RoleDatabase } from './roles.js';

const RECORD = {
  eventName: 's3:ObjectCreated:Put',
  eventTime: '2026-03-10T14:00:00.000Z',
  s3: { bucket: { name: 'uploads' }, object: { key: 'a%2Fb', eTag: 'e', sequencer: '1' } },
};
const DENIED = { code: '42501' };

let postgres: Postgres;
let db: RoleDatabase;

const envOf = (on: RoleDatabase, role: Role | 'administrator') => ({
  DATABASE_URL: on.urlOf(role),
  S3_BUCKET: 'uploads',
});

async function relations(on: RoleDatabase, kind: 'r' | 'v') {
  const found = await on.query(
    `SELECT relname FROM pg_class WHERE relnamespace = 'reconciler'::regnamespace AND relkind = $1 ORDER BY relname`,
    [kind],
  );
  return found.map(({ relname }) => relname);
}

/** The tables and views on which the role has any of these rights. */
async function granted(on: RoleDatabase, role: Role, rights: string) {
  const found = await on.query(
    `SELECT relname FROM pg_class WHERE relnamespace = 'reconciler'::regnamespace AND relkind IN ('r', 'v')
       AND has_table_privilege($1, oid, $2) ORDER BY relname`,
    [`reconciler_${role}`, rights],
  );
  return found.map(({ relname }) => relname);
}

const WRITING = 'INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER';

beforeAll(async () => {
  postgres = await startPostgres();
  db = await createRoleDatabase(postgres);
  await db.installRoles();
  expect(await run(['migrate'], { env: envOf(db, 'migrator') })).toMatchObject({ code: 0 });
});
afterAll(() => postgres.stop());

test('the recorder can call record_delivery, and nothing else', async () => {
  const record = () => db.queryAs('recorder', `SELECT reconciler.record_delivery('uploads', $1) AS first`, [RECORD]);
  expect([await record(), await record()]).toEqual([[{ first: true }], [{ first: false }]]);

  expect(await granted(db, 'recorder', `SELECT, ${WRITING}`)).toEqual([]);
  expect(
    await db.query(`SELECT proname FROM pg_proc WHERE pronamespace = 'reconciler'::regnamespace
      AND has_function_privilege('reconciler_recorder', oid, 'EXECUTE')`),
  ).toEqual([{ proname: 'record_delivery' }]);
  await expect(db.queryAs('recorder', 'SELECT FROM reconciler.deliveries')).rejects.toMatchObject(DENIED);
});

test('the reader reads every view, and no table', async () => {
  const views = await relations(db, 'v');
  expect(views).toContain('gap_stats');
  for (const view of views) await db.queryAs('reader', `SELECT * FROM reconciler.${view}`);

  expect(await granted(db, 'reader', 'SELECT')).toEqual(views);
  expect(await granted(db, 'reader', WRITING)).toEqual([]);
  await expect(db.queryAs('reader', 'SELECT FROM reconciler.ledger')).rejects.toMatchObject(DENIED);
});

test('the monitor writes nothing', async () => {
  expect(await granted(db, 'monitor', WRITING)).toEqual([]);
  await expect(db.queryAs('monitor', 'DELETE FROM reconciler.gap')).rejects.toMatchObject(DENIED);
});

test.each(['reader', 'monitor'] as const)('the %s cannot record through a function', async (role) => {
  for (const call of [`record_delivery('uploads', '{}')`, `record_events(1, 'sink', '[]')`]) {
    await expect(db.queryAs(role, `SELECT reconciler.${call}`)).rejects.toMatchObject(DENIED);
  }
});

test.each([
  'TRUNCATE reconciler.ledger',
  'ALTER TABLE reconciler.gap ADD COLUMN more text',
  'DROP VIEW reconciler.gaps',
  'DELETE FROM reconciler.migration',
  `UPDATE reconciler.operator_action SET actor = 'another'`,
  'DELETE FROM reconciler.operator_action',
  'CALL reconciler.grant_rights()',
])('the writer cannot %s', async (statement) => {
  await expect(db.queryAs('writer', statement)).rejects.toMatchObject(DENIED);
});

test('only the migrator creates in the schema, and it creates nothing outside', async () => {
  for (const role of ROLES) {
    const statement = role === 'migrator' ? 'CREATE SCHEMA another' : 'CREATE TABLE reconciler.another ()';
    await expect(db.queryAs(role, statement)).rejects.toMatchObject(DENIED);
  }
});

test('roles can come after the schema, and an upgrade gives them their rights on what it adds or replaces', async () => {
  const tried = await createRoleDatabase(postgres);
  expect(await run(['migrate'], { env: envOf(tried, 'administrator') })).toMatchObject({ code: 0 });
  await tried.installRoles();
  await tried.installRoles();

  const later = laterRelease({
    '999_later.sql': 'CREATE TABLE reconciler.note (id serial, text text)',
    'functions/shout.sql':
      'CREATE OR REPLACE FUNCTION reconciler.shout(text) RETURNS text LANGUAGE sql IMMUTABLE RETURN upper($1);',
    'views/notes.sql':
      'CREATE OR REPLACE VIEW reconciler.notes AS SELECT reconciler.shout(text) AS text FROM reconciler.note;',
  });
  const refused = await later(['migrate'], envOf(tried, 'writer'));
  expect(refused).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/^error: .*docs\/operations\/deployment.md.*\n$/),
  });
  expect(await later(['migrate'], envOf(tried, 'migrator'))).toMatchObject({ code: 0 });

  await tried.queryAs('writer', `INSERT INTO reconciler.note (text) VALUES ('new')`);
  expect(await tried.queryAs('monitor', 'SELECT text FROM reconciler.note')).toEqual([{ text: 'new' }]);
  expect(await tried.queryAs('reader', 'SELECT * FROM reconciler.notes')).toEqual([{ text: 'NEW' }]);
  expect(await granted(tried, 'reader', 'SELECT')).toEqual(await relations(tried, 'v'));
  expect(await granted(tried, 'recorder', 'SELECT')).toEqual([]);
});
