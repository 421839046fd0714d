import { expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { numbered } from '../harness/copied-objects.js';
import { scrape } from '../harness/metrics.js';
import { startMonitor } from '../harness/monitor.js';
import { startWatch } from '../harness/watching.js';
import { uniqueName } from '../services/aws.js';

const cliFixture = useCliFixtures();

const NONE = { RECONCILER_FEED: 'none', RECONCILER_GRACE: undefined };
const LOSS = /\blost\b|\bloss\b|re-emit|repaired|sent again/;
const MANY = numbered(30);

test('every write is announced once and at once, and nothing calls it a loss', async () => {
  const { env, bucket, put, reconcile, queue, cli, db } = await cliFixture({
    env: { ...NONE, RECONCILER_HOLD_ABOVE: '5' },
    fed: false,
  });
  const from = new Date(Date.now() + 1).toISOString();
  for (const key of MANY) await put(key);
  expect((await cli(['explain', MANY[0]])).stdout).toContain('The next run announces it');
  await cli(['pause']);
  await reconcile();
  const waiting = JSON.parse((await cli(['explain', MANY[0], '--json'])).stdout);
  expect(JSON.stringify(waiting)).toContain('"verdict":"unannounced"');
  await cli(['resume']);
  expect(await reconcile()).toMatchObject({ code: 0, sent: 30 });
  expect(await reconcile(['--full'])).toMatchObject({ code: 0, sent: 0 });
  expect((await queue.keys()).sort()).toEqual(MANY);

  for (const command of [['status'], ['explain', MANY[0]], ['report', '--from', from], ['gaps'], ['doctor']]) {
    const { code, stdout } = await cli(command);
    expect([command, code, LOSS.exec(stdout)?.[0]]).toEqual([command, 0, undefined]);
    expect(stdout).toMatch(/announce/);
  }
  const [report] = JSON.parse((await cli(['report', '--from', from, '--json'])).stdout).pipelines;
  expect(report).toMatchObject({ verdict: 'kept', losses: 0, announcements: 30 });
  expect(
    await db.query(
      'SELECT sum(gaps)::integer AS gaps, sum(announcements)::integer AS announcements FROM reconciler.gap_stats',
    ),
  ).toEqual([{ gaps: 0, announcements: 30 }]);

  const monitor = await startMonitor(env);
  onTestFinished(() => monitor.kill());
  const page = (await monitor.get(`/?pipeline=${bucket}`)).body;
  expect(page).toMatch(/Announcements in 24 hours<\/dt><dd class="">30</);
  expect(await scrape(monitor.url)).toMatchObject({
    reconciler_announcements_total: 30,
    'reconciler_gaps_found_total{finding="exact"}': 0,
  });
});

test('an announcement that comes after maxInterval is a breach', async () => {
  const { put, reconcile, cli, db } = await cliFixture({
    env: { ...NONE, RECONCILER_GRACE: '0s', RECONCILER_MAX_INTERVAL: '1ms' },
    fed: false,
  });
  await put('key');
  await reconcile();
  expect(await cli(['report', '--from', '1h'])).toMatchObject({
    code: 3,
    stdout: expect.stringContaining('later than the limit: 1 write'),
  });
  expect(
    await db.query('SELECT losses::integer, announcements::integer, verdict FROM reconciler.daily_report'),
  ).toEqual([{ losses: 0, announcements: 1, verdict: 'broken' }]);
});

test('a removal is announced only if events names it, and only after the grace', async () => {
  const { put, remove, reconcile, queue } = await cliFixture({
    env: { ...NONE, RECONCILER_EVENTS: 'created,removed' },
    fed: false,
  });
  await put('key');
  await reconcile();
  await remove('key');
  for (let turn = 0; turn < 3; turn++) expect(await reconcile()).toMatchObject({ code: 0, sent: 0 });
  expect(await reconcile([], { RECONCILER_GRACE: '0s', RECONCILER_EVENTS: undefined })).toMatchObject({
    code: 0,
    sent: 0,
  });
  for (let turn = 0; turn < 2; turn++) await reconcile([], { RECONCILER_GRACE: '0s' });
  expect((await queue.records()).map(({ eventName }) => eventName)).toEqual([
    's3:ObjectCreated:Put',
    's3:ObjectRemoved:Delete',
  ]);
});

test('what was held for an unfed ledger is announced once the feed is said to be none', async () => {
  const { put, reconcile, queue, cli } = await cliFixture({ fed: false });
  const from = new Date(Date.now() + 1).toISOString();
  for (const key of MANY) await put(key);
  expect(await reconcile()).toMatchObject({ code: 1, sent: 20 });
  expect((await cli(['status'])).stdout).toContain('set feed to none');
  expect(await reconcile([], NONE)).toMatchObject({ code: 0, sent: 10 });
  expect((await queue.keys()).sort()).toEqual(MANY);
  expect(await cli(['status'])).toMatchObject({ code: 0 });
  const [report] = JSON.parse((await cli(['report', '--from', from, '--json'])).stdout).pipelines;
  expect(report).toMatchObject({ verdict: 'kept', losses: 0, announcements: 30 });
});

test("a pattern's bucket needs no rule, and watch announces without a grace", async () => {
  const stem = uniqueName('tenant');
  const { store, env, queue, cli } = await cliFixture({ env: { ...NONE, S3_BUCKET: `${stem}-*` }, fed: false });
  await store.createBucket(`${stem}-a`);
  await store.client.putObject(`${stem}-a`, 'listed', 'x');
  expect(await cli(['reconcile'])).toMatchObject({ code: 0 });
  const watch = await startWatch([], env);
  onTestFinished(() => watch.kill());
  await watch.connected();
  await store.client.putObject(`${stem}-a`, 'heard', 'x');
  await expect.poll(queue.keys, { timeout: 60_000 }).toEqual(['listed', 'heard']);
  expect(await cli(['reconcile'])).toMatchObject({ code: 0, stdout: expect.stringMatching(/sent +0/) });
});
