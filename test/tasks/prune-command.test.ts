import { expect, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';

const cliFixture = useCliFixtures();

test('prune trims old evidence, and keeps the latest result of each check and an event that was never forwarded', async () => {
  const { cli, db, bucket } = await cliFixture();
  await db.query(`
    INSERT INTO reconciler.check_result (kind, pipeline_id, checked_at, passed, detail)
    SELECT kind, id, '2020-01-01', true, '{}' FROM unnest('{drill, drill, capacity}'::text[]) kind, (VALUES (1), (NULL)) p (id);
    INSERT INTO reconciler.quarantined_message (received_at, purpose, reason, body)
    VALUES ('2020-01-01', 'record', 'old', ''), (now(), 'record', 'new', ''), ('2020-01-01', 'forward', 'only copy', '');
    INSERT INTO reconciler.lease (name, expires_at) VALUES ('dead', '2020-01-01'), ('alive', now() + '1h')`);
  const printed = (verb: string) =>
    `${bucket}: ${verb} 1 check result\nshared records: ${verb} 1 check result, 1 quarantined message, 1 expired lease\n`;

  expect(await cli(['prune', '--dry-run'])).toMatchObject({ code: 0, stdout: printed('would delete') });
  expect(await cli(['prune'])).toMatchObject({ code: 0, stdout: printed('deleted') });
  expect(
    await db.query('SELECT reason, name FROM reconciler.quarantined_message, reconciler.lease ORDER BY 1'),
  ).toEqual([
    { reason: 'new', name: 'alive' },
    { reason: 'only copy', name: 'alive' },
  ]);
});

test('a retired pipeline is forgotten, once it is not configured and has no unfinished gap', async () => {
  const { cli, db, bucket, put, reconcile } = await cliFixture();
  await put('lost');
  await reconcile([], { RECONCILER_MODE: 'observe' });
  const forget = (env = {}) => cli(['prune', '--forget', '--pipeline', bucket, '--reason', 'retired'], env);
  const retired = { S3_BUCKET: 'its-successor' };

  expect(await forget()).toMatchObject({ code: 2, stderr: expect.stringContaining('is still configured') });
  expect(await forget(retired)).toMatchObject({ code: 1, stderr: expect.stringContaining('has 1 unfinished gap') });
  await reconcile();
  expect(await forget(retired)).toMatchObject({
    code: 0,
    stdout: `${bucket} is forgotten: deleted 1 ledger row, 1 gap, 2 runs\n`,
  });

  const tables = await db.query(`SELECT table_name FROM information_schema.columns
    WHERE table_schema = 'reconciler' AND column_name = 'pipeline_id'`);
  const rest = tables.map(
    ({ table_name }) => `SELECT '${table_name}' FROM reconciler.${table_name} WHERE pipeline_id > 0`,
  );
  expect(await db.query(rest.join(' UNION '))).toEqual([]);
  expect(await db.query('SELECT action, reason, detail FROM reconciler.operator_actions')).toMatchObject([
    { action: 'forget', reason: 'retired', detail: { pipeline: bucket } },
  ]);
});
