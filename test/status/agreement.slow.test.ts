import { writeFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { startMonitor } from '../harness/monitor.js';
import { printedCommand } from '../harness/on-call.js';
import { commandsOn, sectionOf, textOf } from '../harness/pages.js';
import { addGaps, addPipeline, hoursAgo, migratedDatabase } from '../harness/sample-day.js';
import { run } from '../services/binary.js';
import { temporaryDirectory } from '../services/process.js';

const cliFixture = useCliFixtures();

async function monitorOf(...given: Parameters<typeof startMonitor>) {
  const monitor = await startMonitor(...given);
  onTestFinished(() => monitor.kill());
  return monitor;
}

test('a card has every problem, note and command that status gives', async () => {
  const db = await migratedDatabase();
  const env = { DATABASE_URL: db.url };
  await addPipeline(db, 'uploads', hoursAgo(5), new Date());
  await addGaps(db, 'uploads', [{ state: 'exhausted' }]);
  await db.query(`
    UPDATE reconciler.pipeline SET paused_at = now(), pause_reason = 'by ann: an upgrade';
    INSERT INTO reconciler.failed_attempt (pipeline_id, problem) SELECT id, '{"code": "error", "text": "the queue is gone"}' FROM reconciler.pipeline;
    INSERT INTO reconciler.run (pipeline_id, kind, state) SELECT id, 'backfill', 'running' FROM reconciler.pipeline;
    INSERT INTO reconciler.quarantined_message (purpose, reason, body) VALUES ('forward', 'no JSON', 'x')`);
  const { body } = await (await monitorOf(env)).get('/');
  const [{ problems, notes }] = JSON.parse((await run(['status', '--json'], { env })).stdout).pipelines;

  const ageless = (text: string) => text.replace(/started .*? ago/, '');
  const card = ageless(textOf(sectionOf(body, 'uploads')));
  for (const { cause, next } of [...problems, ...notes])
    for (const text of [cause, ...next.map(({ command }) => command)]) expect(card).toContain(ageless(text));
  expect(card).toMatch(/resume --pipeline.*the queue is gone.*run "doctor".*stopped before its end/);
  expect(textOf(sectionOf(body, 'Recent runs'))).toMatch(/backfill run \d+ stopped/);
  expect(textOf(body)).toContain('1 message in quarantine. bucket-reconciler quarantine');
});

test('a pipeline that is no longer configured is named by both, and judged by neither', async () => {
  const db = await migratedDatabase();
  await addPipeline(db, 'uploads', hoursAgo(5), new Date());
  await addPipeline(db, 'retired', hoursAgo(50), hoursAgo(40));
  const env = { DATABASE_URL: db.url, S3_BUCKET: 'uploads' };
  const { body } = await (await monitorOf(env)).get('/');
  expect(body).toContain('<h1 class="good">');
  const { code, stdout } = await run(['status'], { env });
  expect(code).toBe(0);
  for (const text of [stdout, textOf(body)]) expect(text).toMatch(/not in this configuration.*retired/);
  expect((await run(['status', '--pipeline', 'uploads'], { env })).stdout).not.toContain('retired');
});

test('a configuration that contradicts the ledger is green for neither', async () => {
  const db = await migratedDatabase();
  await addPipeline(db, 'uploads', hoursAgo(5), new Date());
  const env = { DATABASE_URL: db.url, S3_BUCKET: 'other', RECONCILER_NAME: 'uploads' };
  const cause = expect.stringContaining('has a ledger of bucket uploads, not other');
  expect(await run(['status'], { env })).toMatchObject({ code: 2, stderr: cause });
  expect(await (await monitorOf(env)).get('/')).toMatchObject({ status: 503, body: cause });
});

test("the page's commands, and those that a brake quotes, work when pasted", async () => {
  const { cli, put, db, bucket, env, queue } = await cliFixture();
  const file = join(temporaryDirectory('config'), 'on call.yaml');
  writeFileSync(file, `bucket: ${bucket}\ndatabaseUrl: ${db.url}\nholdAbove: 1`);
  const fromFile = { S3_BUCKET: undefined, DATABASE_URL: undefined };
  await Promise.all([put('a'), put('b')]);
  const reconcile = () => cli(['reconcile', '--config', file], fromFile);
  await expect.poll(async () => (await reconcile()).code).toBe(1);
  const quoted = (await reconcile()).stderr.replaceAll('"', '\n');
  expect(await cli(printedCommand(quoted, 'gaps'), fromFile)).toMatchObject({ code: 0 });
  expect(printedCommand(quoted, 'resume')).toContain(file);

  const flags = ['--config', relative(process.cwd(), file), '--set', 'webhookToken=hush'];
  const byFlag = await monitorOf({ ...env, ...fromFile }, flags);
  const byVariable = await monitorOf({ ...env, ...fromFile, RECONCILER_CONFIG: file });
  const { body } = await byFlag.get('/');
  expect(body).not.toContain('hush');
  expect(commandsOn((await byVariable.get('/')).body)).toBe(commandsOn(body));
  for (const path of ['/explain?key=a', '/report?from=1h&to=now'])
    expect(commandsOn((await byFlag.get(path)).body).split('\n'), path).toSatisfy((lines) =>
      lines.every((line) => line.includes(file)),
    );
  expect(await cli(printedCommand(commandsOn(body), 'resume'), fromFile)).toMatchObject({ code: 0 });
  await reconcile();
  expect((await queue.keys()).sort()).toEqual(['a', 'b']);
});

test('like the command, the report page does not pass over a pipeline that has never run', async () => {
  const { url } = await migratedDatabase();
  const [empty, configured] = await Promise.all([
    monitorOf({ DATABASE_URL: url }),
    monitorOf({ DATABASE_URL: url, S3_BUCKET: 'uploads' }),
  ]);
  expect(textOf((await empty.get('/report')).body)).toContain('The database knows no pipeline');
  expect(textOf(sectionOf((await configured.get('/report')).body, 'uploads') ?? '')).toMatch(/not proven.*never run/);
});
