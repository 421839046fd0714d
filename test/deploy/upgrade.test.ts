import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { withDatabase } from '../../lib/db/database.js';
import { detachViews } from '../../lib/db/definitions.js';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { minioRecord } from '../harness/records.js';
import { createDatabase, type Database } from '../services/postgres.js';
import { laterRelease, ROOT, readProjectFile } from './files.js';
import { checksumOf } from './freeze.js';

const cliFixture = useCliFixtures();

const RELEASED = 'test/deploy/released';
const LATER = `
  ALTER TABLE reconciler.gap ADD COLUMN key_bytes integer;
  UPDATE reconciler.gap SET key_bytes = octet_length(key);
  ALTER TABLE reconciler.ledger ADD COLUMN size bigint NOT NULL DEFAULT 0;`;

/** A database as that release left it, with rows in every table. */
async function databaseAt(release: string): Promise<Database> {
  const frozen = readProjectFile(`${RELEASED}/${release}`);
  const db = await createDatabase();
  await db.query(`CREATE SCHEMA reconciler;
    CREATE TABLE reconciler.migration (version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())`);
  for (const [, checksum, file] of frozen.matchAll(/^-- ([\da-f]{64}) (.*)$/gm)) {
    expect(checksumOf(file), `${file} is frozen in ${release}: see "Releases" in docs/development.md`).toBe(checksum);
    if (file.startsWith('012_')) await withDatabase({ databaseUrl: db.url }, detachViews);
    await db.query(
      `${readProjectFile(`sql/${file}`)}; INSERT INTO reconciler.migration VALUES (${Number.parseInt(file, 10)})`,
    );
  }
  await db.query(frozen);
  // The sample rows combine all values, but `watch` never finds a drill's canary.
  if (release === '0.2.0.sql') await db.query("UPDATE reconciler.gap SET heard = false WHERE origin = 'drill'");
  return db;
}

test("the upgrade turns the sequencers of a Ceph pipeline into times, and leaves another's alone", async () => {
  const db = await databaseAt('0.2.0.sql');
  const ids = (await db.query('SELECT id FROM reconciler.pipeline ORDER BY id LIMIT 2')).map(({ id }) => id);
  await db.query("UPDATE reconciler.pipeline SET store_type = CASE id WHEN $1 THEN 'ceph' ELSE 'aws' END", [ids[0]]);
  await db.query(
    `INSERT INTO reconciler.ledger (pipeline_id, key, version_id, kind, source, etag, sequencer, event_time, from_listing)
    SELECT id, 'upgraded', '', 'created', 'sink', event.* FROM unnest($1::int[]) id, (VALUES
      ('a', 'F7E6D75DC742D108', '2019-11-22T13:47:35Z'::timestamptz, false), ('b', 'F7E6D75DC742D109', '2019-11-22T13:47:36Z', true)
    ) event`,
    [ids],
  );
  await cliFixture({ db, fed: false });
  const rows = await db.query(
    "SELECT sequencer FROM reconciler.ledger WHERE key = 'upgraded' ORDER BY pipeline_id, etag",
  );
  const times = [1574430455147931847n, 1574430456000000001n].map((nanos) => nanos.toString(16).toUpperCase());
  expect(rows.map(({ sequencer }) => sequencer)).toEqual([...times, 'F7E6D75DC742D108', 'F7E6D75DC742D109']);
});

/** These move with the clock. */
const MOVING = ['watermark_age', 'feed_lag', 'unchecked'];
/** 0.1.0 left a backfill's findings out of these, which made them look better than they were. */
const CORRECTED = ['latency_p50', 'latency_p95', 'latency_p99', 'latency_max'];

async function viewsOf(db: Database) {
  const views = {};
  for (const { viewname } of await db.query(`SELECT viewname FROM pg_views WHERE schemaname = 'reconciler'`)) {
    const rows = await db.query(`SELECT to_jsonb(v) - $1::text[] AS row FROM reconciler.${viewname} v`, [
      [...MOVING, ...CORRECTED],
    ]);
    views[viewname] = rows.map(({ row }) => row);
  }
  return views;
}

test.each(readdirSync(join(ROOT, RELEASED)))(
  'a full database of %s migrates forward, keeps its rows and works; the older binary then refuses it',
  async (release) => {
    const db = await databaseAt(release);
    const before = await viewsOf(db);
    const { env, cli, put, queue } = await cliFixture({ db, register: false, env: { RECONCILER_MIGRATE: 'false' } });
    const later = laterRelease({ '999_later.sql': LATER });

    expect(await later(['reconcile'], env)).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/^error: the database lacks .*999_later.sql: run "bucket-reconciler migrate"\n$/),
    });
    expect(await laterRelease({ '999_later.sql': `${LATER} SELECT 1 / 0` })(['migrate'], env)).toMatchObject({
      code: 1,
    });
    // This would fail on the new columns, had the broken migration left any.
    expect(await later(['migrate'], env)).toMatchObject({ code: 0, stdout: expect.stringContaining('applied 999') });

    const after = await viewsOf(db);
    for (const [view, rows] of Object.entries(before)) {
      expect(rows, view).not.toEqual([]);
      expect(after[view], view).toEqual(expect.arrayContaining(rows.map((row) => expect.objectContaining(row))));
    }
    await put('lost');
    expect(await later(['reconcile'], env)).toMatchObject({ code: 0 });
    expect(await queue.keys()).toEqual(['lost']);

    const tooNew = { code: 1, stderr: expect.stringMatching(/^error: .*schema version 999, which is too new.*\n$/) };
    for (const command of ['reconcile', 'migrate']) expect(await cli([command])).toMatchObject(tooNew);
  },
);

test("a view is replaced in place: its grants and a user's own view outlive a column that it no longer reads", async () => {
  const { db, env, cli } = await cliFixture();
  await db.query(
    `CREATE VIEW public.actors AS SELECT actor FROM reconciler.operator_actions; GRANT SELECT ON reconciler.operator_actions TO PUBLIC`,
  );
  await cli(['pause', '--by', 'someone']);
  const view = readProjectFile('sql/views/operator_actions.sql').replace('a.actor', `'nobody'::text AS actor`);
  const later = laterRelease({
    '999_later.sql': 'ALTER TABLE reconciler.operator_action DROP COLUMN actor',
    'views/operator_actions.sql': view,
  });
  expect(await later(['migrate'], env)).toMatchObject({ code: 0 });
  expect(await db.query('SELECT * FROM public.actors')).toEqual([{ actor: 'nobody' }]);
  expect(
    await db.query(`SELECT WHERE has_table_privilege('public', 'reconciler.operator_actions', 'SELECT')`),
  ).toHaveLength(1);
});

test('migrate applies a changed function with no migration, and otherwise changes nothing', async () => {
  const { db, env, cli } = await cliFixture();
  const stamp = () => db.query(`SELECT xmin::text FROM pg_proc WHERE oid = 'reconciler.unfed_allowance'::regproc`);
  const before = await stamp();
  await cli(['migrate']);
  expect(await stamp()).toEqual(before);
  const changed = readProjectFile('sql/functions/unfed_allowance.sql').replace('RETURN 20', 'RETURN 7');
  await laterRelease({ 'functions/unfed_allowance.sql': changed })(['migrate'], env);
  expect(await db.query('SELECT reconciler.unfed_allowance()')).toEqual([{ unfed_allowance: 7 }]);
});

test.each(['reconcile', 'gaps retry', 'baseline', 'backfill --yes', 'record -', 'prune', 'pause'])(
  'by default, %s neither upgrades a database nor starts an emptied one anew',
  async (line) => {
    const [older, empty] = await Promise.all([databaseAt('0.2.0.sql'), createDatabase()]);
    const { cli } = await cliFixture({ db: older, register: false, env: { RECONCILER_MIGRATE: undefined } });
    const refusal = { code: 1, stderr: expect.stringContaining('run "bucket-reconciler migrate"') };
    for (const { url } of [older, empty])
      expect(await cli(line.split(' '), { DATABASE_URL: url }, '')).toMatchObject(refusal);
    expect(await older.query('SELECT max(version) FROM reconciler.migration')).toEqual([{ max: 11 }]);
    expect(await empty.query("SELECT FROM pg_namespace WHERE nspname = 'reconciler'")).toEqual([]);
  },
);

test("a migration that waits for a consumer's long transaction keeps no other writer waiting, and then gets through", async () => {
  const db = await databaseAt('0.1.0.sql');
  const { launch } = await cliFixture({ db, register: false });
  const consumer = new pg.Client(db.directUrl);
  await consumer.connect();
  onTestFinished(() => consumer.end());
  const recording = (key: string) => ["SELECT reconciler.record_delivery('z', $1)", [minioRecord('z', key)]] as const;
  await consumer.query('BEGIN');
  await consumer.query(...recording('slow'));
  const migration = launch(['migrate']);
  await expect
    .poll(() => db.query("SELECT FROM pg_locks WHERE NOT granted AND relation = 'reconciler.pipeline'::regclass"))
    .not.toEqual([]);

  await db.query(...recording('other'));
  await consumer.query('COMMIT');
  let outcome;
  void migration.exited.then((exited) => (outcome = exited));
  for (let n = 0; !outcome; n++) await consumer.query(...recording(`steady ${n}`));
  expect(outcome).toMatchObject({ code: 0 });
});

test('a quiet pipeline whose ledger was fed long ago is not taken for unfed after the upgrade', async () => {
  const db = await databaseAt('0.2.0.sql');
  await db.query(`
    TRUNCATE reconciler.ledger;
    INSERT INTO reconciler.ledger (pipeline_id, key, version_id, etag, sequencer, kind, event_time, from_listing, source, recorded_at)
    SELECT CASE WHEN n = 0 THEN 1 ELSE 2 END, n, '', '', '1', CASE WHEN n = 100001 THEN 'removed' ELSE 'created' END, now(), false,
      'sink', to_timestamp(n)
    FROM generate_series(0, 100001) n`);
  const { cli } = await cliFixture({ db, register: false });
  expect(await cli(['migrate'])).toMatchObject({ code: 0 });
  expect(await db.query("SELECT pipeline_id || ' ' || kind AS had FROM reconciler.first_event ORDER BY 1")).toEqual(
    ['1 created', '2 created', '2 removed'].map((had) => ({ had })),
  );
});

// 0.2.0 had every field of 0.1.0.
test('every field that 0.2.0 printed or sent is still there', () => {
  const now = readProjectFile('test/deploy/surface.txt').split('\n');
  const then = readProjectFile('test/deploy/dumps/0.2.0.fields.txt').split('\n');
  expect(then.length).toBeGreaterThan(250);
  // AWS's own events have no metadata, so ours leaked it.
  expect(then.filter((line) => !now.includes(line) && !/^message aws:s3 .*userMetadata/.test(line))).toEqual([]);
});
