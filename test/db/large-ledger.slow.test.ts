import { expect, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { waitFor } from '../services/wait.js';

const cliFixture = useCliFixtures();
const OTHER_ROWS = 200_000;

const OTHER_SESSIONS = `SELECT FROM pg_stat_activity
  WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()`;
const ROWS_READ = `SELECT (seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes i WHERE i.relid = t.relid))::int AS rows
  FROM pg_stat_user_tables t WHERE relid = 'reconciler.ledger'::regclass`;

test.each(['sink', 'consumer'])('under confirm: %s, no command reads old rows of other keys', async (confirm) => {
  const env = { RECONCILER_CONFIRM: confirm, RECONCILER_PREFIX: 'in/', RECONCILER_EVENTS: 'created,removed' };
  const { db, cli, put, remove } = await cliFixture({ env });
  await db.query(`
    INSERT INTO reconciler.ledger
      (pipeline_id, key, version_id, etag, sequencer, kind, event_time, recorded_at, from_listing, source)
    SELECT id, 'other/' || n, '', md5(n::text), to_hex(n), 'created', at, at, false, 'sink'
    FROM reconciler.pipeline, generate_series(1, ${OTHER_ROWS}) n,
      LATERAL (SELECT now() - interval '30 days' - n * interval '1 second' AS at) written
    ORDER BY at`);
  await db.query('VACUUM ANALYZE');

  /** A session reports what it has read as it ends. */
  async function rowsRead() {
    await waitFor(async () => (await db.query(OTHER_SESSIONS)).length === 0);
    return (await db.query(ROWS_READ))[0].rows;
  }
  async function expectFewRows(...args: string[]) {
    const before = await rowsRead();
    expect((await cli(args)).stderr).not.toMatch(/^error: |"level":"error"/m);
    expect.soft((await rowsRead()) - before, args.join(' ')).toBeLessThan(OTHER_ROWS / 100);
  }

  await Promise.all([put('in/kept'), put('in/removed')]);
  await expectFewRows('reconcile', '--dry-run');
  await expectFewRows('reconcile');
  await remove('in/removed');
  await expectFewRows('reconcile', '--full');
  await expectFewRows('backfill', '--from', '1h', '--yes');
  await expectFewRows('explain', 'in/kept');
  await expectFewRows('report', '--from', '1h');
  for (const command of ['status', 'gaps', 'doctor']) await expectFewRows(command);
  expect(await rowsRead()).toBeGreaterThan(0);
});
