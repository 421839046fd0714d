import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { DATABASE_ONLY, printedCommand } from '../harness/on-call.js';
import { temporaryDirectory } from '../services/process.js';

const cliFixture = useCliFixtures();

test('what has never run is never healthy, and looking changes nothing', async () => {
  const { cli, db, bucket } = await cliFixture({ register: false });
  const [configured, bare, gaps] = await Promise.all([cli(['status']), cli(['status'], DATABASE_ONLY), cli(['gaps'])]);
  expect(configured).toMatchObject({ code: 3, stdout: expect.stringContaining(`${bucket}: NEVER RUN`) });
  expect(bare).toMatchObject({ code: 3, stdout: expect.stringContaining('knows no pipeline') });
  expect(gaps).toMatchObject({ code: 1, stderr: expect.stringContaining('no reconciler schema') });
  expect(await db.query("SELECT FROM pg_namespace WHERE nspname = 'reconciler'")).toEqual([]);

  await cli(printedCommand(configured.stdout, 'reconcile '));
  expect(await cli(['status'], DATABASE_ONLY)).toMatchObject({ code: 0, stdout: expect.stringContaining(': healthy') });
  expect(await cli(['status'], { RECONCILER_NAME: 'other' })).toMatchObject({ code: 3 });
  expect(await db.query('SELECT pipeline FROM reconciler.pipelines')).toEqual([{ pipeline: bucket }]);
});

test('each problem has its cause, and the printed commands cure them all', async () => {
  const { cli, db, put, reconcile, bucket, queue } = await cliFixture();
  await Promise.all([put('a'), put('b')]);
  await reconcile([], { RECONCILER_HOLD_ABOVE: '1' });
  await db.query(`
    UPDATE reconciler.gap SET state = 'exhausted', detected_at = now() - interval '1h' WHERE key = 'a';
    UPDATE reconciler.pipeline SET watermark = now() - interval '2h', last_full_at = now() - interval '3d'`);
  const file = join(temporaryDirectory('config'), 'on call.yaml');
  writeFileSync(file, `bucket: ${bucket}`);
  const fromFile = { S3_BUCKET: undefined };

  const { code, stdout } = await cli(['status', '--config', file, '--set', 'webhookToken=hush'], fromFile);
  expect(code).toBe(3);
  for (const cause of [/held.*holdAbove/, /last 2h are not checked/, /1 gap used up/, /waited 1h/, /began 3d ago/])
    expect(stdout).toMatch(cause);
  expect(stdout).not.toContain('hush');
  for (const cure of ['resume', 'gaps retry', 'reconcile --full'])
    expect(await cli(printedCommand(stdout, cure), fromFile)).toMatchObject({ code: 0 });

  expect(JSON.parse((await cli(['status', '--json'])).stdout)).toMatchObject({ healthy: true });
  expect((await queue.keys()).sort()).toEqual(['a', 'b']);
});
