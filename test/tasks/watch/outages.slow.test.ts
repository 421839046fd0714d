import { randomBytes } from 'node:crypto';
import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { loadConfig } from '../../../lib/config/load.js';
import { Stopped } from '../../../lib/support/errors.js';
import { runWatch } from '../../../lib/tasks/watch/watch.js';
import { useCliFixtures } from '../../harness/cli-fixture.js';
import { scrape } from '../../harness/metrics.js';
import { minioRecord } from '../../harness/records.js';
import { startWatch, streamProxy } from '../../harness/watching.js';
import { startGateway } from '../../services/gateway.js';
import { sharedMinio, startMinio } from '../../services/minio.js';
import { startPostgres } from '../../services/postgres.js';
import { freePort } from '../../services/process.js';

const cliFixture = useCliFixtures();

async function watching(env, more = {}) {
  const watch = await startWatch([], { ...env, ...more });
  onTestFinished(() => watch.kill());
  await watch.connected();
  return watch;
}

async function proxied(endpoint: string) {
  const proxy = await streamProxy(endpoint);
  onTestFinished(proxy.stop);
  return proxy;
}

test('it starts before MinIO does, and goes on after a restart of it', async () => {
  const store = await startMinio();
  onTestFinished(store.stop);
  const { env, put, queue } = await cliFixture({ store });
  await store.kill();
  const watch = await startWatch([], env);
  onTestFinished(() => watch.kill());
  for (const key of ['first', 'second']) {
    await store.kill();
    await expect.poll(() => watch.metric('connected')).toBe(0);
    expect((await fetch(`${watch.url}/healthz`)).status).toBe(200);
    await store.restart();
    await watch.connected();
    await put(key);
    await expect.poll(queue.keys).toContain(key);
  }
});

test('a stream that a proxy buffers is taken for dead, and status and doctor say so', async () => {
  const { env, store, put, queue, cli, reconcile } = await cliFixture();
  const proxy = await proxied(store.endpoint);
  const watch = await watching(env, { S3_ENDPOINT: proxy.url });
  await reconcile();
  const status = async () => (await cli(['status'])).stdout;
  await expect.poll(status).toMatch(/watch +connected to the store/);

  await proxy.buffering(async () => {
    await expect.poll(() => watch.metric('connected')).toBe(0);
    await expect.poll(status).toMatch(/WARNING.*Losses wait for the next run.*no ping.*buffering/s);
    const doctor = await cli(['doctor'], { S3_ENDPOINT: proxy.url });
    expect(doctor).toMatchObject({ code: 3, stdout: expect.stringMatching(/live stream.*no ping/) });
  });
  await watch.connected();
  await put('after');
  await expect.poll(queue.keys).toEqual(['after']);

  await watch.stop();
  expect(await status()).not.toMatch(/watch/);
});

test('status tells of a watch that has died', async () => {
  const { env, db, cli } = await cliFixture();
  const watch = await watching(env);
  await expect.poll(() => db.query('SELECT FROM reconciler.process')).toHaveLength(1);
  await watch.kill();
  await db.query("UPDATE reconciler.process SET seen_at = seen_at - interval '1 minute'");
  expect((await cli(['status'])).stdout).toMatch(/"watch" has died/);
});

test('while Postgres is away nothing is sent, and what the relay has kept meanwhile is never sent again', async () => {
  const postgres = await startPostgres();
  onTestFinished(postgres.stop);
  const relayAddress = `127.0.0.1:${await freePort()}`;
  const lossy = await startGateway(`http://${relayAddress}`);
  onTestFinished(lossy.stop);
  lossy.behave(({ body }, forward) => (body.includes('/lost"') ? {} : forward()));
  const store = await startMinio({ webhook: { endpoint: `${lossy.url}/events` } });
  onTestFinished(store.stop);
  const made = await cliFixture({ store, db: await postgres.createDatabase(), env: { RECONCILER_GRACE: '4s' } });
  const { env, bucket, put, queue, startRelay, gaps } = made;
  const relay = await startRelay(relayAddress);
  await store.subscribe(bucket);
  const watch = await watching(env);

  await postgres.kill();
  await watch.waitForOutput(/Postgres is away/);
  for (const key of ['delivered', 'lost']) await put(key);
  await expect.poll(queue.keys).toEqual(['delivered']);
  // The relay comes to Postgres later than `watch`, by which time both writes are overdue.
  relay.signal('SIGSTOP');
  const overdueAt = performance.now() + 4500;
  await watch.waitUntil(() => performance.now() > overdueAt);
  expect([await queue.keys(), await watch.metric('waiting_events')]).toEqual([['delivered'], 2]);
  await postgres.restart();
  await watch.waitForOutput(/Postgres is back/);
  expect(await watch.metric('waiting_events')).toBe(2);
  relay.signal('SIGCONT');

  await expect.poll(gaps).toMatchObject([{ key: 'lost', state: 'repaired' }]);
  expect((await queue.keys()).sort()).toEqual(['delivered', 'lost']);
});

test('SIGTERM ends it while Postgres and the sink hang', async () => {
  const postgres = await startPostgres();
  onTestFinished(postgres.stop);
  const sink = await startGateway();
  onTestFinished(sink.stop);
  sink.behave(() => 'hang');
  const more = { QUEUE_URL: undefined, RECONCILER_WEBHOOK_URL: sink.url, RECONCILER_SINK_TIMEOUT: '1h' };
  const { env, put, db } = await cliFixture({ db: await postgres.createDatabase(), env: more });
  const watch = await watching(env);
  await put('key');
  await expect.poll(() => sink.requests).toHaveLength(1);
  void db.query('BEGIN; LOCK reconciler.process, reconciler.lease; SELECT pg_sleep(600)').catch(() => {});
  await watch.waitForOutput(/slow to answer/);
  // `stop` would kill it after half a minute.
  expect(await watch.stop()).toMatchObject({ code: 0 });
});

test("Postgres's lock timeout does not end it, and what waited is repaired", async () => {
  const { env, put, db, queue } = await cliFixture();
  const [{ name }] = await db.query('SELECT current_database() AS name');
  await db.query(`ALTER DATABASE "${name}" SET lock_timeout = '200ms'`);
  const watch = await watching(env);
  const blocker = new pg.Client(db.directUrl);
  await blocker.connect();
  onTestFinished(() => blocker.end());
  await blocker.query('BEGIN; LOCK reconciler.gap IN SHARE MODE');
  await put('key');
  await watch.waitForOutput(/lock timeout/);
  await blocker.query('ROLLBACK');
  await expect.poll(queue.keys, { timeout: 30_000 }).toEqual(['key']);
});

test('past its bound it drops and counts, unreadable lines cost no other, and a run finds the rest', async () => {
  const { env, store, bucket, put, queue, reconcile } = await cliFixture();
  const proxy = await proxied(store.endpoint);
  const config = await loadConfig({ env: { ...env, S3_ENDPOINT: proxy.url, RECONCILER_GRACE: '10m' } });
  const [stop, port] = [new AbortController(), await freePort()];
  const running = runWatch(config, { host: '127.0.0.1', port }, stop.signal, 20_000);
  onTestFinished(() => stop.abort());
  const metric = async (name) => (await scrape(`http://127.0.0.1:${port}`))[`reconciler_watch_${name}`];
  await expect.poll(() => metric('connected')).toBe(1);

  proxy.inject('{"Records":[{"eventName":1}]}\nnot JSON\n');
  for (let number = 0; number < 3000; number++)
    proxy.inject(`${JSON.stringify({ Records: [minioRecord(bucket, randomBytes(32).toString('hex'))] })}\n`);
  await put('dropped');
  await expect.poll(() => metric('heard_total')).toBe(3001);
  const waiting = await metric('waiting_events');
  expect(waiting).toBeLessThan(2000);
  expect(await metric('dropped_total')).toBe(3003 - waiting);
  stop.abort(new Stopped('the test is over'));
  await running;
  await reconcile();
  expect(await queue.keys()).toEqual(['dropped']);
});

test('a store without the stream ends it with the cause, and is no failure of doctor', async () => {
  const { cli } = await cliFixture();
  const other = await startGateway(sharedMinio().endpoint);
  onTestFinished(other.stop);
  const listing = { headers: { 'content-type': 'application/xml' }, body: '<ListBucketResult></ListBucketResult>' };
  other.behave(({ path }, forward) => (path.includes('events=') ? listing : forward()));
  const more = { S3_ENDPOINT: other.url };
  const { code, stderr } = await cli(['watch', '--listen', '127.0.0.1:0'], more);
  expect([code, stderr.trimEnd().split('\n').at(-1)]).toEqual([
    1,
    expect.stringMatching(/has no live stream of events: /),
  ]);
  const { pipelines } = JSON.parse((await cli(['doctor', '--json'], more)).stdout);
  expect(pipelines[0].checks).toContainEqual(expect.objectContaining({ name: 'live stream', result: 'warn' }));
});
