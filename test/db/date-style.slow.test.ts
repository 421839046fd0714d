import { sql } from 'kysely';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { withDatabase } from '../../lib/db/database.js';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { startMonitor } from '../harness/monitor.js';
import { textOf } from '../harness/pages.js';
import { startPgBouncer } from '../services/pgbouncer.js';
import { createDatabase } from '../services/postgres.js';

const cliFixture = useCliFixtures();

let pgbouncer: Awaited<ReturnType<typeof startPgBouncer>>;
beforeAll(async () => {
  pgbouncer = await startPgBouncer(process.env.TEST_POSTGRES_URL as string);
});
afterAll(() => pgbouncer.stop());

const CASES = [
  { route: 'directly', dateStyle: 'German', intervalStyle: 'iso_8601' },
  { route: 'through PgBouncer', dateStyle: 'SQL, DMY', intervalStyle: 'postgres_verbose' },
];

async function styledDatabase({ route, dateStyle, intervalStyle }: (typeof CASES)[number]) {
  const db = await createDatabase();
  await db.query(`
    ALTER DATABASE ${db.name} SET DateStyle = '${dateStyle}';
    ALTER DATABASE ${db.name} SET IntervalStyle = '${intervalStyle}';
    ALTER DATABASE ${db.name} SET TimeZone = 'America/St_Johns'`);
  return { ...db, url: route === 'directly' ? db.directUrl : new URL(db.name, pgbouncer.url).href };
}

test.each(CASES)('commands and pages show true times with DateStyle $dateStyle, $route', async (styles) => {
  const { db, env, cli, put, reconcile } = await cliFixture({ db: await styledDatabase(styles) });
  await put('lost');
  expect(await reconcile()).toMatchObject({ code: 0, sent: 1 });
  await db.query(`
    UPDATE reconciler.gap SET detected_at = '2026-03-04 05:06:07Z', sent_at = '{2026-03-04 05:06:08Z}';
    INSERT INTO reconciler.quarantined_message (purpose, reason, body, received_at)
    VALUES ('forward', '', '', '2026-03-04 05:06:09Z')`);
  const monitor = await startMonitor(env);
  onTestFinished(() => monitor.kill());

  expect(JSON.parse((await cli(['gaps', '--json'])).stdout)).toMatchObject([
    { detectedAt: '2026-03-04T05:06:07.000Z' },
  ]);
  expect((await cli(['explain', 'lost'])).stdout).toContain('2026-03-04 05:06:08');
  expect((await cli(['quarantine'])).stdout).toContain('2026-03-04 05:06:09');
  expect(textOf((await monitor.get('/explain?key=lost')).body)).toContain('05:06:08');
  const list = await monitor.get('/gaps');
  expect(list).toMatchObject({ status: 200, body: expect.stringContaining('lost') });
  expect(textOf(list.body)).not.toContain('1970-');
});

test.each(CASES)(
  'a gap that a working consumer ignores is exhausted with DateStyle $dateStyle, $route',
  async (styles) => {
    const env = { RECONCILER_CONFIRM: 'consumer', RECONCILER_MAX_ATTEMPTS: '1', RECONCILER_CONFIRM_TIMEOUT: '1ms' };
    const { db, put, reconcile, gaps } = await cliFixture({ db: await styledDatabase(styles), env });
    await put('ignored');
    await reconcile();
    await db.query(`
    INSERT INTO reconciler.ledger (pipeline_id, key, version_id, etag, sequencer, kind, event_time, from_listing, source)
    SELECT id, 'other', '', 'e', '1', 'created', now(), false, 'consumer' FROM reconciler.pipeline`);
    await reconcile();
    expect(await gaps()).toMatchObject([{ state: 'exhausted' }]);
  },
);

test.each(CASES)('a changed duration is logged as usual with IntervalStyle $intervalStyle, $route', async (styles) => {
  const { db, reconcile } = await cliFixture({ db: await styledDatabase(styles) });
  await reconcile();
  await reconcile(['--set', 'maxInterval=1h']);
  expect(await db.query("SELECT detail FROM reconciler.operator_action WHERE action = 'settings'")).toEqual([
    { detail: { maxInterval: { from: '00:15:00', to: '01:00:00' } } },
  ]);
});

test.each(CASES)("a day has 24 hours when the database's time zone changes its clocks, $route", async (styles) => {
  const { url } = await styledDatabase(styles);
  const dayBefore = sql`SELECT date_part('epoch', '2026-03-08 12:00Z'::timestamptz - interval '1 day') * 1000 AS ms`;
  const { rows } = await withDatabase({ databaseUrl: url }, (db) => dayBefore.execute(db));
  expect(rows).toEqual([{ ms: Date.parse('2026-03-07T12:00Z') }]);
});
