import { expect, test } from 'vitest';
import { numbered } from '../harness/copied-objects.js';
import { useApplications } from './application.js';

const application = useApplications();

const ODD = [
  'q1 report.csv',
  'c++.txt',
  '100%.txt',
  'it\'s "x", {y}\\z',
  '=sum',
  'é/😀',
  'NULL',
  ' padded ',
  'Case',
  'case',
];

test('check finds what an application has dropped, a backfill sends just that, and runs keep it so', async () => {
  const { put, lose, dropping, check, findings, cli, reconcile, resent, db, gaps, app } = await application();
  let seen = 0;
  const keys = numbered(30, 'in/');
  await dropping(
    () => ++seen % 10 === 0,
    async () => {
      for (const key of keys) await put(key);
    },
  );
  for (const key of ODD) await put(`kept/${key}`).then(() => lose(`lost/${key}`));
  await lose(keys[0], 'overwritten');
  const lost = [keys[9], keys[19], keys[29], ...ODD.map((key) => `lost/${key}`)];

  expect(await findings()).toEqual([`changed ${keys[0]}`, ...lost.map((key) => `missing ${key}`)].sort());
  expect(await check()).toMatchObject({
    code: 3,
    stdout: expect.stringContaining('14 of 50 objects were never processed'),
  });
  expect(await db.query(`SELECT FROM pg_namespace WHERE nspname = 'reconciler'`)).toEqual([]);

  await cli(['migrate']);
  expect(await cli(['backfill', '--from', '30d', '--yes'])).toMatchObject({
    code: 0,
    stderr: expect.not.stringContaining('Warning'),
  });
  expect(resent()).toEqual([keys[0], ...lost].sort());
  expect(await check()).toMatchObject({ code: 0 });

  await put('new');
  await lose('new-lost');
  expect(await reconcile()).toMatchObject({ code: 0 });
  // The application may delete the rows that a run has seen.
  await app.query('DELETE FROM documents');
  expect(await reconcile(['--full'])).toMatchObject({ code: 0, gaps: 0 });
  expect(resent()).toEqual([keys[0], ...lost, 'new-lost'].sort());
  expect((await gaps()).filter(({ state }) => state !== 'repaired')).toEqual([]);
  expect(await cli(['status'])).toMatchObject({ code: 0, stdout: expect.stringContaining("the application's table") });
});

test.each([
  ['without an index', 'ALTER TABLE documents DROP CONSTRAINT documents_pkey'],
  [
    'under a collation that ignores case',
    `CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
     ALTER TABLE documents ALTER object_key TYPE varchar(200) COLLATE loose`,
  ],
])('keys are matched exactly %s', async (_, change) => {
  const { put, lose, app, findings, remove } = await application();
  for (const key of ['a/resume', 'a/gone', 'b']) await put(key);
  for (const key of ['a/RESUME', 'a/résumé']) await lose(key);
  await app.query(change);
  await app.query(
    `INSERT INTO documents (bucket, object_key, processed_at) VALUES ('', 'a/orphan', now() - interval '1 hour')`,
  );
  await remove('a/gone');
  expect(await findings(['--prefix', 'a/'])).toEqual(['missing a/RESUME', 'missing a/résumé']);
  expect(await findings(['--orphans', '--prefix', 'a/'])).toEqual(['orphan a/orphan']);
});
