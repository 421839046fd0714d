import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { markFed } from '../harness/fed.js';
import { startMonitor } from '../harness/monitor.js';
import { DATABASE_ONLY, printedCommand } from '../harness/on-call.js';
import { textOf } from '../harness/pages.js';
import { temporaryDirectory } from '../services/process.js';

// One command for many pipelines.

const cliFixture = useCliFixtures();
const TENANTS = ['eu-1', 'eu-2', 'us-1'];

/** A pattern's three members, named after their tenants, and the pipeline `plain`. */
async function estate() {
  const fixture = await cliFixture({ register: false });
  const { store, bucket, db, queue } = fixture;
  const bucketOf = (tenant: string) => `${bucket}-${tenant}`;
  for (const tenant of TENANTS) await store.createBucket(bucketOf(tenant));
  const file = join(temporaryDirectory('config'), 'estate.yaml');
  writeFileSync(file, JSON.stringify({ pipelines: [{ name: 'plain', bucket }, { bucket: bucketOf('*') }] }));
  const env = { S3_BUCKET: undefined, RECONCILER_CONFIG: file };
  const cli = (args: string[], more = {}) => fixture.cli(args, { ...env, ...more });
  const json = async (args: string[], more = {}) => JSON.parse((await cli([...args, '--json'], more)).stdout);
  const observe = () => cli(['reconcile'], { RECONCILER_MODE: 'observe' });
  await cli(['reconcile'], { RECONCILER_MODE: 'repair' });
  // A pattern's bucket without a rule is held until it is resumed.
  await cli(['resume', '-p', '*']);
  await markFed(db);
  return {
    db,
    cli,
    json,
    observe,
    bucketOf,
    env: { ...fixture.env, ...env },
    put: (tenant: string, key: string) => store.client.putObject(bucketOf(tenant), key, 'x'),
    received: async () =>
      (await queue.records()).map(({ s3 }) => `${s3.bucket.name.slice(-4)} ${s3.object.key}`).sort(),
  };
}

const namesIn = ({ pipelines }) => pipelines.map(({ pipeline }) => pipeline.slice(-5).replace(/^-/, '')).sort();
const WITHOUT_SETTINGS = { ...DATABASE_ONLY, RECONCILER_CONFIG: undefined };

test('--pipeline may be repeated, and may be a pattern, with the settings or without', async () => {
  const { cli, json, bucketOf } = await estate();
  const choices = [
    [
      ['-p', 'plain', '-p', bucketOf('us-1')],
      ['plain', 'us-1'],
    ],
    [
      ['-p', '*-eu-*'],
      ['eu-1', 'eu-2'],
    ],
    [
      ['-p', `*-eu-*,${bucketOf('eu-1')},plain`],
      ['eu-1', 'eu-2', 'plain'],
    ],
    [['-p', '*'], [...TENANTS, 'plain'].sort()],
  ];
  for (const [flags, names] of choices) {
    for (const command of ['reconcile', 'status', 'prune'])
      expect(namesIn(await json([command, ...flags]))).toEqual(names);
    expect(namesIn(await json(['status', ...flags], WITHOUT_SETTINGS))).toEqual(names);
  }
  for (const env of [{}, WITHOUT_SETTINGS]) {
    const refused = await cli(['pause', '-p', 'plain', '-p', '*-asia-*'], env);
    expect(refused).toMatchObject({ code: 2, stderr: expect.stringContaining('no pipeline fits *-asia-*') });
  }
  expect((await json(['status'])).pipelines.filter(({ paused }) => paused)).toEqual([]);
});

test("a value that fits a pattern and none of its buckets is not passed over, and spoils no other's status", async () => {
  const { cli, bucketOf } = await estate();
  const [good, mistyped] = [bucketOf('eu-*'), bucketOf('ue-1')];
  for (const typo of [mistyped, `${mistyped}*`])
    expect(await cli(['status', '-p', good, '-p', typo])).toMatchObject({
      code: 3,
      stdout: expect.stringContaining(typo),
    });
  expect(await cli(['pause', '-p', good, '-p', mistyped])).toMatchObject({ code: 2 });
  expect(await cli(['status', '-p', '*ain'])).toMatchObject({ code: 0 });
});

test('a span is taken as delivered in the chosen pipelines alone', async () => {
  const { cli, json, put, received } = await estate();
  for (const tenant of TENANTS) await put(tenant, 'lost');
  const taken = await json(['baseline', '-p', '*-eu-*', '--from', '1h', '--to', '0s', '--reason', 'restored', '--yes']);
  expect(namesIn(taken)).toEqual(['eu-1', 'eu-2']);
  await cli(['reconcile']);
  expect(await received()).toEqual(['us-1 lost']);
});

test('several pipelines are forgotten together, or none is', async () => {
  const { cli, json, bucketOf } = await estate();
  const onlyUs = { RECONCILER_CONFIG: undefined, S3_BUCKET: bucketOf('us-1') };
  const forget = ['prune', '--forget', '--reason', 'moved', '-p', '*-eu-*'];
  const left = async () => namesIn(await json(['status'], WITHOUT_SETTINGS));
  expect(await cli([...forget, '-p', bucketOf('us-1')], onlyUs)).toMatchObject({ code: 2 });
  expect(await left()).toEqual([...TENANTS, 'plain'].sort());
  expect(namesIn(await json(forget, onlyUs))).toEqual(['eu-1', 'eu-2']);
  expect(await left()).toEqual(['plain', 'us-1']);
});

test('no repeated flag is dropped', async () => {
  const { cli } = await cliFixture();
  for (const args of [
    ['gaps', '--prefix', 'a', '--prefix', 'b'],
    ['gaps', 'retry', '--from', '1h', '--from', '2h'],
    ['status', '--set', 'grace=1s', '--set', 'grace=2s'],
  ])
    expect(await cli(args)).toMatchObject({ code: 2, stderr: expect.stringMatching(/given twice|two values/) });
  expect(await cli(['gaps', '--prefix', 'a', '--prefix', 'a'])).toMatchObject({ code: 0 });
});

test('an estate is paused and resumed in one command each, and status and the page say who did it and why', async () => {
  const { cli, put, received, env } = await estate();
  expect(await cli(['pause'])).toMatchObject({ code: 2, stderr: expect.stringContaining("--pipeline '*'") });
  const paused = await cli(['pause', '-p', '*-eu-*', '--by', 'sam', '--reason', 'the <queue> moves'], WITHOUT_SETTINGS);
  for (const tenant of TENANTS) await put(tenant, 'lost');
  await cli(['reconcile']);
  expect(await received()).toEqual(['us-1 lost']);

  const { stdout } = await cli(['status']);
  expect(stdout).toMatch(/^2 of 4 pipelines have a warning/);
  expect(stdout).toMatch(
    /Latest actions \(UTC\)\n.* sam: pause of 2 pipelines \(.*eu-1, .*eu-2\): the <queue> moves\n/,
  );
  const monitor = await startMonitor(env);
  onTestFinished(() => monitor.kill());
  expect(textOf((await monitor.get('/')).body)).toMatch(
    /Latest actions .* pause of 2 pipelines .* the <queue> moves sam /,
  );

  expect(await cli(printedCommand(paused.stdout, 'resume'))).toMatchObject({ code: 0 });
  await cli(['reconcile']);
  expect(await received()).toEqual(TENANTS.map((tenant) => `${tenant} lost`));
});

test('a backfill of several pipelines has one preview and one question, and one that fails stops no other', async () => {
  const { cli, json, put, received, bucketOf } = await estate();
  for (const tenant of TENANTS) await put(tenant, 'lost');
  const backfill = ['backfill', '--from', 'yesterday', '-p', '*'];
  const asked = await cli(backfill);
  expect(asked).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/^4 pipelines: backfill\n.*3 events, of 3 pipelines/s),
  });
  expect(asked.stderr.match(/window {2}/g)).toHaveLength(1);
  expect((await cli([...backfill, '--dry-run'])).stdout).toBe(
    TENANTS.map((tenant) => `s3://${bucketOf(tenant)}/lost\n`).join(''),
  );
  expect(await received()).toEqual([]);

  await cli(['pause', '-p', bucketOf('eu-1')]);
  const { pipelines } = await json([...backfill, '--yes']);
  expect(pipelines).toMatchObject([
    { sent: 0 },
    { state: 'failed', error: expect.stringContaining('paused') },
    { sent: 1 },
    { sent: 1 },
  ]);
  expect(await received()).toEqual(['eu-2 lost', 'us-1 lost']);
});

test('a joint preview gives each kind of note once, and a refused backfill does not pass for an idle one', async () => {
  const { cli, put, observe, bucketOf } = await estate();
  for (const key of ['a', 'b']) await put('eu-1', key);
  await put('eu-2', 'a');
  await observe();
  await cli(['gaps', 'dismiss', '-p', '*', '--state', 'open', '--reason', 'too hasty']);
  await put('us-1', 'lost');

  const { code, stdout, stderr } = await cli(['backfill', '-p', '*', '--yes']);
  expect(stderr.match(/whose gap is dismissed/g)).toHaveLength(1);
  expect(stderr).toMatch(
    /2 pipelines \(.*eu-1, .*eu-2\)\n.*has it:\n.*2 writes whose gap.*\n.*# see the dismissed.*\n.* gaps --state/,
  );
  expect(stderr).toContain(`${bucketOf('us-1')}: nothing was sent, because the scheduled job's mode is observe`);
  expect({ code, stdout }).toEqual({ code: 1, stdout: 'nothing was sent\n' });
});

test('what belongs to no pipeline is pruned only with all of them, and cannot be chosen by pipeline', async () => {
  const { cli, json, db } = await estate();
  await db.query(`INSERT INTO reconciler.quarantined_message (purpose, reason, body, received_at)
    VALUES ('record', 'unreadable', 'x', now() - interval '2 years')`);
  expect(await cli(['quarantine', '-p', 'plain'])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('not --pipeline'),
  });
  await cli(['prune', '-p', '*-eu-*']);
  expect(await json(['quarantine'])).toHaveLength(1);
  await cli(['prune', '-p', '*']);
  expect(await json(['quarantine'])).toEqual([]);
});

test('a storm is summed up, and dismissed after a dry run, under any way of writing its prefix', async () => {
  const { cli, json, put, observe, received, bucketOf } = await estate();
  for (const key of ['rep/a/1', 'rep/a/2', 'rep/b/1', 'rep/top', 'other']) await put('eu-1', key);
  await put('us-1', 'rep/a/1');
  await observe();
  expect(await json(['gaps', '--summary', '--prefix', 'rep/'])).toMatchObject({
    gaps: 5,
    byPipeline: [{ gaps: 4 }, { gaps: 1 }],
    byPrefix: [
      { prefix: 'rep/a/', gaps: 3, unfinished: 3 },
      { prefix: 'rep/', gaps: 1 },
      { prefix: 'rep/b/', gaps: 1 },
    ],
    stepSeconds: 60,
  });
  const bucket = bucketOf('eu-1');
  for (const [prefix, gaps] of Object.entries({
    '/rep/': 5,
    'rep/*': 5,
    [`s3://${bucket}/rep/`]: 4,
  }))
    expect(await json(['gaps', '--prefix', prefix]), prefix).toHaveLength(gaps);

  const dismiss = ['gaps', 'dismiss', '-p', '*', '--prefix', `s3://${bucket}/rep/*`];
  const tried = await cli([...dismiss, '--dry-run']);
  expect(tried.stdout).toContain('would dismiss 4 gaps');
  expect(await json(printedCommand(tried.stdout, 'gaps'))).toHaveLength(4);
  expect(await cli(dismiss)).toMatchObject({ code: 2, stderr: expect.stringContaining('--reason') });
  const everything = await cli(['gaps', 'dismiss', '-p', '*', '--prefix', '/', '--reason', 'a slip']);
  expect(everything).toMatchObject({ code: 2, stderr: expect.stringContaining('with a filter') });
  await cli([...dismiss, '--reason', 'reports are rebuilt']);
  await cli(['reconcile']);
  expect(await received()).toEqual(['eu-1 other', 'us-1 rep%2Fa%2F1']);
});

test('explain and report lead with what matters, in the command and on the page', async () => {
  const { cli, json, put, observe, db, env, bucketOf } = await estate();
  const from = new Date(Date.now() + 1).toISOString();
  await put('us-1', 'lost');
  await observe();
  await db.query("UPDATE reconciler.gap SET detected_at = detected_at - interval '16 minutes'");
  const monitor = await startMonitor(env);
  onTestFinished(() => monitor.kill());

  const explained = (await cli(['explain', 'lost'])).stdout;
  expect(explained).toMatch(
    new RegExp(`^${bucketOf('us-1')}: s3:.*Verdict: lost.*\nIn .*plain.*: no such key.\n$`, 's'),
  );
  expect(explained.match(/Verdict/g)).toHaveLength(1);
  expect((await monitor.get('/explain?key=lost')).body.match(/<h2>.*?</g)).toEqual([`<h2>${bucketOf('us-1')}<`]);

  const report = await cli(['report', '--from', from]);
  const page = textOf((await monitor.get(`/report?from=${from}`)).body);
  expect(report.code).toBe(3);
  for (const text of [report.stdout, page]) {
    expect(text).toMatch(
      /Promise broken in 1 of 4 pipelines\s+pipelines\s+3 kept, 1 broken.*us-1.*Unsent for longer than the limit: 1 loss/s,
    );
    expect(text.slice(text.indexOf('Unsent for'))).not.toContain('eu-1');
  }
  expect(await json(['report', '--from', from])).toMatchObject({
    verdict: 'broken',
    totals: { losses: 1, overdue: 1 },
  });
  // A repair that comes too late does not mend the past.
  await cli(['reconcile']);
  expect(await db.query('SELECT DISTINCT verdict FROM reconciler.daily_report WHERE overdue > 0')).toEqual([
    { verdict: 'broken' },
  ]);
});

test("a pattern's new bucket has nothing unchecked from before it was made", async () => {
  const { store, bucket, db, cli } = await cliFixture({ register: false });
  const env = { S3_BUCKET: `${bucket}-*` };
  await cli(['migrate'], env);
  await db.query("UPDATE reconciler.pattern SET since = now() - interval '3 days'");
  await store.createBucket(`${bucket}-new`);
  await cli(['reconcile'], env);
  expect(await cli(['report', '--from', '7d'], env)).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('promise kept'),
  });
  expect(await db.query('SELECT DISTINCT verdict FROM reconciler.daily_report')).toEqual([{ verdict: 'kept' }]);
});
