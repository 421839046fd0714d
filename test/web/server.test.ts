import { expect, onTestFinished, test } from 'vitest';
import { startMonitor } from '../harness/monitor.js';
import { addPipeline, hoursAgo, migratedDatabase } from '../harness/sample-day.js';
import { run, start } from '../services/binary.js';
import { createDatabase } from '../services/postgres.js';
import { freePort } from '../services/process.js';

async function monitorOf(...given: Parameters<typeof startMonitor>) {
  const monitor = await startMonitor(...given);
  onTestFinished(() => monitor.kill());
  return monitor;
}

function expectUnknown({ status, body }, cause: string) {
  expect(status).toBe(503);
  expect(body).toContain('Status unknown');
  expect(body).toContain(cause);
  expect(body).not.toMatch(/healthy|<svg/);
}

test('a token is demanded of all but /healthz, as a bearer token or as a password', async () => {
  const db = await migratedDatabase();
  const monitor = await monitorOf({ DATABASE_URL: db.url, RECONCILER_MONITOR_TOKEN: 'old,new:one' });
  const statusWith = async (authorization: string) => (await monitor.get('/', { headers: { authorization } })).status;
  const basic = (pair: string) => `Basic ${btoa(pair)}`;

  expect(await monitor.get('/healthz')).toMatchObject({ status: 200 });
  for (const path of ['/', '/gaps', '/explain?key=a', '/metrics']) {
    const { status, headers } = await monitor.get(path);
    expect([status, headers.get('www-authenticate')]).toEqual([401, expect.stringMatching(/^Basic /)]);
  }
  for (const right of ['Bearer old', 'bearer new:one', basic('me:new:one'), basic(':old')])
    expect(await statusWith(right), right).toBe(200);
  for (const wrong of ['Bearer ol', 'Bearer', 'old', basic('old:'), 'Basic ?'])
    expect(await statusWith(wrong), wrong).toBe(401);

  expect(await monitor.get('/', { method: 'POST' })).toMatchObject({ status: 405 });
  expect(await monitor.get('/other', { headers: { authorization: 'Bearer old' } })).toMatchObject({ status: 404 });
  expect(await monitor.stop()).toMatchObject({ code: 0 });
  expect(monitor.output()).not.toContain('new:one');
});

test('beyond loopback it starts only with a token', async () => {
  const { url: DATABASE_URL } = await migratedDatabase();
  // The monitor does not know this spelling of loopback, so even a broken guard exposes nothing.
  const listen = ['--listen', '127.1:0'];
  const open = start(['monitor', ...listen], { env: { DATABASE_URL, RECONCILER_MONITOR_TOKEN: '' } });
  onTestFinished(() => open.kill());
  await open.waitForOutput(/listen/);
  expect(open.output()).toMatch(/will not listen on 127.1 without a token: set RECONCILER_MONITOR_TOKEN/);
  expect(await open.exited).toMatchObject({ code: 2 });

  const guarded = await monitorOf({ DATABASE_URL, RECONCILER_MONITOR_TOKEN: 'sesame' }, listen);
  expect(await guarded.get('/gaps')).toMatchObject({ status: 401 });
});

test('without Postgres it serves, and the status is unknown', async () => {
  const monitor = await monitorOf({ DATABASE_URL: `postgres://me:sesame@127.0.0.1:${await freePort()}/ledger` });
  const page = await monitor.get('/');
  expectUnknown(page, 'cannot use Postgres');
  expect(page.body + monitor.output()).not.toContain('sesame');
  expect(await monitor.get('/healthz')).toMatchObject({ status: 200 });
});

test('it does not migrate an empty database', async () => {
  const db = await createDatabase();
  const monitor = await monitorOf({ DATABASE_URL: db.url, S3_BUCKET: 'uploads' });
  expectUnknown(await monitor.get('/'), 'no reconciler schema');
  expect(await db.query("SELECT FROM pg_namespace WHERE nspname = 'reconciler'")).toEqual([]);
});

test('one failed query makes the whole page a failure, until it works again', async () => {
  const db = await migratedDatabase();
  const monitor = await monitorOf({ DATABASE_URL: db.url });
  expect((await monitor.get('/')).body).toContain('<h1 class="bad">Nothing is being checked');

  await addPipeline(db, 'uploads', hoursAgo(5), new Date());
  await db.query('ALTER VIEW reconciler.gap_stats RENAME TO moved');
  expectUnknown(await monitor.get('/'), 'gap_stats');
  await db.query('ALTER VIEW reconciler.moved RENAME TO gap_stats');
  expect((await monitor.get('/')).body).toContain('<h1 class="good">The pipeline is healthy');
});

test('a configured pipeline that the database lacks has never run, and is not registered', async () => {
  const db = await migratedDatabase();
  await addPipeline(db, 'uploads', hoursAgo(5), new Date());
  const { body } = await (await monitorOf({ DATABASE_URL: db.url, S3_BUCKET: 'forgotten' })).get('/');
  expect(body).toContain('forgotten needs attention');
  expect(body).toContain('<h2>forgotten</h2><span class="badge bad">never run');
  expect(await db.query('SELECT pipeline FROM reconciler.pipelines')).toEqual([{ pipeline: 'uploads' }]);

  const narrowed = await (await monitorOf({ DATABASE_URL: db.url }, ['--pipeline', 'mistyped'])).get('/');
  expect(narrowed).toMatchObject({ status: 503, body: expect.stringContaining('no pipeline is named mistyped') });
});

test('without DATABASE_URL it does not start', async () => {
  expect(await run(['monitor'])).toMatchObject({ code: 2, stderr: expect.stringContaining('set DATABASE_URL') });
});
