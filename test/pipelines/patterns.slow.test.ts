import { setTimeout as sleep } from 'node:timers/promises';
import { SendMessageCommand } from '@aws-sdk/client-sqs';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { startMonitor } from '../harness/monitor.js';
import { minioRecord } from '../harness/records.js';
import { faultyStore, storeError } from '../harness/store-faults.js';
import { startWatch } from '../harness/watching.js';
import { uniqueName } from '../services/aws.js';
import { type Gateway, startGateway } from '../services/gateway.js';
import { type Minio, startMinio } from '../services/minio.js';

const cliFixture = useCliFixtures();
let nowhere: Gateway;
let minio: Minio;
beforeAll(async () => {
  nowhere = await startGateway();
  minio = await startMinio({ webhook: { endpoint: nowhere.url } });
});
afterAll(() => Promise.all([minio.stop(), nowhere.stop()]));

/** A registered pattern with removals on, and a queue for each bucket. No bucket fits it yet. */
async function estate() {
  const stem = uniqueName('tenant');
  const made = await cliFixture({ register: false, store: minio });
  const { store, sqs, db, env, cli } = made;
  const QUEUE_URL = made.queue.url.replace(made.queue.name, '{bucket}');
  Object.assign(env, { S3_BUCKET: `${stem}-*`, QUEUE_URL, RECONCILER_EVENTS: 'created,removed' });
  expect(await cli(['migrate'])).toMatchObject({ code: 0 });

  async function tenant(letter: string, { subscribed = true } = {}) {
    const name = `${stem}-${letter}`;
    const queue = await sqs.createQueue(name);
    await store.createBucket(name);
    if (subscribed) await minio.subscribe(name);
    return {
      name,
      queue,
      put: (key: string) => store.client.putObject(name, key, 'x'),
      /** As "mc rb --force" does: no object's removal is announced. */
      async destroy() {
        const headers = { 'x-minio-force-delete': 'true' };
        await store.client.makeRequestAsyncOmit({ method: 'DELETE', bucketName: name, headers }, '', [204]);
      },
      message: (key: string) => JSON.stringify({ Records: [minioRecord(name, key)] }),
    };
  }
  async function turn(more = {}) {
    const { code, stdout, stderr } = await cli(['reconcile', '--json'], more);
    const sent = JSON.parse(stdout).pipelines.map(({ pipeline, sent }) => [pipeline.slice(stem.length + 1), sent]);
    return { code, stderr, sent: Object.fromEntries(sent) };
  }
  const health = () => db.query('SELECT problems, bucket_deleted_at FROM reconciler.pipelines ORDER BY pipeline');
  return { ...made, stem, tenant, turn, health };
}

test('a bucket that is made later is covered from its first write, and sends to its own queue', async () => {
  const { tenant, turn, cli, put, stem } = await estate();
  expect(await turn()).toEqual({ code: 0, stderr: expect.stringContaining('No bucket fits'), sent: {} });
  expect(await cli(['status'])).toMatchObject({ code: 3, stdout: expect.stringContaining(`No bucket`) });
  const [a, b] = [await tenant('a'), await tenant('b')];
  await Promise.all([a.put('first'), b.put('second'), put('of another bucket')]);
  // A coverage that began with the next turn would leave these out.
  await sleep(1100);

  expect(await turn()).toEqual({ code: 0, stderr: '', sent: { a: 1, b: 1 } });
  expect([await a.queue.keys(), await b.queue.keys()]).toEqual([['first'], ['second']]);
  expect(await cli(['status'])).toMatchObject({ code: 0 });
  expect((await cli(['gaps'])).stdout).toMatch(/second.*first|first.*second/s);
  expect((await cli(['explain', 'first', '-p', a.name])).stdout).toMatch(/repaired/i);
  expect((await cli(['explain', 'first'])).stdout).toMatch(/repaired/i);
  expect(await cli(['pause'])).toMatchObject({ code: 2, stderr: expect.stringContaining(`${a.name}, ${b.name}`) });
  expect(await cli(['backfill', '--from', '1h', '--yes'])).toMatchObject({ code: 2 });
  expect(await cli(['backfill', '--key', 'first', '--force', '--yes', '-p', a.name])).toMatchObject({ code: 0 });
  expect(await cli(['baseline'])).toMatchObject({ code: 0, stdout: expect.stringContaining(b.name) });

  const doctor = JSON.parse((await cli(['doctor', '--json'])).stdout);
  expect(doctor.checks.at(-1)).toMatchObject({ name: `buckets ${stem}-*`, result: 'pass' });
});

test.each(['its first rule', 'resume'])('a bucket that was never subscribed is held until %s', async (release) => {
  const { tenant, turn, cli, health } = await estate();
  const [a, backups] = [await tenant('a'), await tenant('backups', { subscribed: false })];
  // More than an unfed ledger may send: no event of these can have reached the consumer.
  const keys = Array.from({ length: 25 }, (_, n) => `dump-${n + 10}`);
  await Promise.all([a.put('k'), ...keys.map(backups.put)]);
  expect(await turn()).toMatchObject({ code: 1, sent: { a: 1, backups: 0 } });
  expect(await health()).toMatchObject([{ problems: [] }, { problems: ['held'] }]);
  for (const command of ['status', 'doctor'])
    expect(await cli([command])).toMatchObject({ code: 3, stdout: expect.stringContaining('excludeBuckets') });

  await backups.put('last');
  if (release === 'resume') await cli(['resume', '-p', backups.name]);
  else await minio.subscribe(backups.name);
  expect(await turn()).toMatchObject({ code: 0, sent: { backups: 26 } });
  expect((await backups.queue.keys()).sort()).toEqual([...keys, 'last']);
  expect(await health()).toMatchObject([{ problems: [] }, { problems: [] }]);
});

test('nothing in a bucket that is made later is older than coverage, whatever its time', async () => {
  const { tenant, turn, store } = await estate();
  await sleep(1100);
  const a = await tenant('a');
  const headers = { 'X-Minio-Source-Mtime': '2020-01-01T00:00:00.000Z' };
  await store.client.makeRequestAsyncOmit({ method: 'PUT', bucketName: a.name, objectName: 'imported', headers }, 'x');
  await turn();
  expect(await a.queue.keys()).toEqual(['imported']);
});

test('a bucket that is excluded is no pipeline, and causes no flood when it is let in', async () => {
  const { tenant, turn, cli, stem } = await estate();
  const excluding = { RECONCILER_EXCLUDE_BUCKETS: `${stem}-b*` };
  const [a, b] = [await tenant('a'), await tenant('backups')];
  await Promise.all([a.put('k'), b.put('while excluded')]);
  expect(await turn(excluding)).toEqual({ code: 0, stderr: '', sent: { a: 1 } });
  expect(await cli(['status'], excluding)).toMatchObject({ code: 0 });
  await sleep(1100);
  await turn();
  await b.put('since');
  await turn();
  expect(await b.queue.keys()).toEqual(['since']);
});

test('a bucket that is excluded after it was held is forgotten by the steps that status gives', async () => {
  const { tenant, turn, cli, stem, health } = await estate();
  const [, b] = [await tenant('a'), await tenant('backups', { subscribed: false })];
  await b.put('dump');
  expect(await turn()).toMatchObject({ code: 1 });
  const excluding = { RECONCILER_EXCLUDE_BUCKETS: `${stem}-backups` };
  expect(await turn(excluding)).toMatchObject({ code: 0 });
  const steps = (await cli(['status'])).stdout.match(/(?<=bucket-reconciler )(gaps dismiss|prune) .*/g);
  for (const step of steps) expect(await cli(step.split(' '), excluding)).toMatchObject({ code: 0 });
  expect([await health(), await b.queue.keys()]).toMatchObject([[{ problems: [] }], []]);
});

test.each([undefined, 'own-name'])('a pattern takes over a bucket that had its own entry: %s', async (name) => {
  const { tenant, turn, cli } = await estate();
  const a = await tenant('a');
  await a.put('before its own entry');
  await sleep(1100);
  const own = { S3_BUCKET: a.name, RECONCILER_NAME: name, QUEUE_URL: a.queue.url };
  await cli(['reconcile'], own);
  await a.put('repaired');
  await cli(['reconcile'], own);
  await a.put('lost in the last window');
  for (const _ of [1, 2]) expect(await turn()).toMatchObject({ code: 0 });
  expect(await a.queue.keys()).toEqual(['repaired', 'lost in the last window']);
});

test.each([true, false])(
  'a bucket that is deleted and made again sends no removal; a turn between: %s',
  async (seen) => {
    const { tenant, turn, cli, health, gaps, store, env, db } = await estate();
    const [a] = [await tenant('a'), await tenant('b')];
    await Promise.all(['one', 'two'].map(a.put));
    expect((await turn()).sent).toEqual({ a: 2, b: 0 });
    await a.destroy();

    if (seen) {
      expect(await turn()).toEqual({ code: 0, stderr: '', sent: { b: 0 } });
      await db.query(`UPDATE reconciler.pipeline SET watermark = watermark - interval '1 day' WHERE name = $1`, [
        a.name,
      ]);
      expect((await health())[0]).toEqual({ problems: [], bucket_deleted_at: expect.any(Date) });
      expect(await cli(['status'])).toMatchObject({ code: 0, stdout: expect.stringContaining('deleted') });
      expect((await cli(['gaps', '-p', a.name])).stdout).toContain('two');
      expect(await cli(['prune'])).toMatchObject({ code: 0 });
      const monitor = await startMonitor(env);
      onTestFinished(() => monitor.kill());
      expect(await (await fetch(`${monitor.url}/metrics`)).text()).not.toMatch(/^reconciler_healthy.* 0$/m);
    }

    await minio.subscribe(await store.createBucket(a.name));
    await a.put('three');
    for (const sent of [1, 0, 0]) expect(await turn()).toMatchObject({ code: 0, sent: { a: sent } });
    expect((await health())[0]).toEqual({ problems: [], bucket_deleted_at: null });

    await store.client.removeObject(a.name, 'three');
    for (const sent of [0, 1]) expect((await turn()).sent.a).toBe(sent);
    expect((await gaps()).filter(({ kind }) => kind === 'removed')).toMatchObject([{ key: 'three' }]);
  },
);

test('a deleted bucket may be forgotten, and is expected again by a pipeline that names it', async () => {
  const { tenant, turn, cli, health } = await estate();
  const [a, b, c] = [await tenant('a'), await tenant('b'), await tenant('c')];
  await turn();
  await Promise.all([a.destroy(), b.destroy()]);
  await turn();
  const forget = (name: string) => cli(['prune', '--forget', '-p', name, '--reason', 'gone']);
  expect([(await forget(b.name)).code, (await forget(c.name)).code]).toEqual([0, 2]);
  expect(await cli(['reconcile'], { S3_BUCKET: a.name })).toMatchObject({ code: 1 });
  expect((await health())[0].bucket_deleted_at).toBeNull();
});

test('while buckets cannot be listed, the known ones are repaired, and are not healthy', async () => {
  const { tenant, turn, cli, health, store } = await estate();
  const [a, b] = [await tenant('a'), await tenant('b')];
  await turn();
  const proxy = await faultyStore(store.endpoint);
  onTestFinished(proxy.stop);
  await a.put('lost');
  proxy.meddle(({ query }) => (query?.has('max-buckets') ? storeError(403, 'AccessDenied') : undefined));
  const stderr = expect.stringContaining('s3:ListAllMyBuckets');
  expect(await turn({ S3_ENDPOINT: proxy.url })).toMatchObject({ code: 1, stderr, sent: { a: 1, b: 0 } });
  expect(await cli(['status'])).toMatchObject({ code: 3, stdout: stderr });
  expect((await turn()).code).toBe(0);
  expect(await health()).toMatchObject([{ problems: [] }, { problems: [] }]);

  await Promise.all([a.destroy(), b.destroy()]);
  expect(await turn()).toMatchObject({ code: 1, stderr: expect.stringContaining('not believed') });
  expect(await health()).toMatchObject([{ problems: ['buckets_unlisted'], bucket_deleted_at: null }, {}]);
});

test('the relay, record and watch take up a new bucket with no restart', async () => {
  const { tenant, turn, startRelay, launch, db, env, sqs } = await estate();
  const [relay, watch, copy] = await Promise.all([startRelay(), startWatch([], env), sqs.createQueue()]);
  onTestFinished(() => watch.kill());
  await launch(['record', '--queue', copy.url]).waitForOutput(/reading/);
  const [a, b, c] = [await tenant('a'), await tenant('b'), await tenant('c')];

  const post = async (path: string, body: string) => (await fetch(relay.url + path, { method: 'POST', body })).status;
  expect(await post('/events', a.message('relayed'))).toBe(200);
  expect(await post(`/events?pipeline=${a.name}`, a.message('named'))).toBe(200);
  expect(await post('/events', a.message('stray').replaceAll(a.name, 'other'))).toBe(202);
  expect(await a.queue.keys()).toEqual(['relayed', 'named']);
  await sqs.client.send(new SendMessageCommand({ QueueUrl: copy.url, MessageBody: b.message('queued') }));
  await expect
    .poll(() => db.query('SELECT pipeline, key FROM reconciler.deliveries ORDER BY key'))
    .toEqual([
      { pipeline: a.name, key: 'named' },
      { pipeline: b.name, key: 'queued' },
      { pipeline: a.name, key: 'relayed' },
    ]);

  await watch.waitForOutput(new RegExp(`${c.name}.*reading the live stream`));
  await c.put('heard');
  await expect.poll(c.queue.keys).toEqual(['heard']);
  const isServedBy = async ({ url }) => (await (await fetch(`${url}/metrics`)).text()).includes(c.name);
  await expect.poll(() => isServedBy(relay)).toBe(true);
  await c.destroy();
  await expect.poll(() => isServedBy(watch)).toBe(false);
  expect((await turn()).code).toBe(0);
  expect(await watch.stop()).toMatchObject({ code: 0 });
});
