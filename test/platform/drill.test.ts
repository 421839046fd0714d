import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { ROOT } from '../deploy/files.js';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { results, startDrill, versionsIn } from '../harness/drill.js';
import { uniqueName } from '../services/aws.js';
import { startGateway } from '../services/gateway.js';
import { sharedMinio, startMinio } from '../services/minio.js';
import { startPostgres } from '../services/postgres.js';
import { freePort } from '../services/process.js';
import { mcFor } from '../standard/audit/mc.js';

const cliFixture = useCliFixtures();

test("with a live relay, the consumer gets only the re-emit, and the drill waits for the consumer's record", async () => {
  const listen = `127.0.0.1:${await freePort()}`;
  const store = await startMinio({ webhook: { endpoint: `http://${listen}/events` } });
  onTestFinished(store.stop);
  const world = await cliFixture({
    store,
    env: { RECONCILER_CONFIRM: 'consumer', RECONCILER_EVENTS: 'created,removed' },
  });
  const relay = await world.startRelay(listen);
  await store.subscribe(world.bucket);
  const { outcome } = await startDrill(world);
  await relay.waitForOutput(/dropped a drill's event/);
  await world.reconcile();
  const [reEmit] = await world.queue.bodies();
  expect(await results(world)).toEqual([]);

  await fetch(`${relay.url}/deliveries`, { method: 'POST', body: JSON.stringify(reEmit) });
  expect(await outcome()).toMatchObject({ code: 0, passed: true });
  await expect
    .poll(async () => (await world.queue.records()).map(({ eventName }) => eventName))
    .toEqual(['s3:ObjectCreated:Put', 's3:ObjectRemoved:Delete']);
  await world.reconcile();
  await world.reconcile();
  expect(await world.gaps()).toMatchObject([{ origin: 'drill', kind: 'created', state: 'repaired' }]);
});

test('a date-prefixed pipeline passes, through a restart of Postgres', async () => {
  const postgres = await startPostgres();
  onTestFinished(postgres.stop);
  const world = await cliFixture({
    db: await postgres.createDatabase(),
    env: { RECONCILER_PREFIX: 'logs/{yyyy}/{MM}/{dd}/' },
  });
  await world.reconcile();
  const { outcome } = await startDrill(world);
  await postgres.restart();
  expect(await world.reconcile()).toMatchObject({ full: false, sent: 1 });
  expect(await outcome()).toMatchObject({ code: 0, passed: true });
});

test('a backfill that gets there first earns no pass', async () => {
  const world = await cliFixture();
  const { key, outcome } = await startDrill(world);
  expect(await world.cli(['backfill', '--prefix', key, '--yes'])).toMatchObject({ code: 0 });
  expect(await outcome()).toMatchObject({ code: 3, passed: false, failure: expect.stringContaining('backfill') });
  expect(await versionsIn(world)).toEqual([]);
});

/** A bucket with default retention, and a leftover from before that, behind a gateway. */
async function lockedFixture() {
  const { client, endpoint } = sharedMinio();
  const bucket = uniqueName('locked');
  await client.makeBucket(bucket, '', { ObjectLocking: true });
  await client.putObject(bucket, '.bucket-reconciler-drill/1700000000-0123abcd', 'x');
  await client.setObjectLockConfig(bucket, { mode: 'COMPLIANCE', unit: 'Days', validity: 1 });
  const gateway = await startGateway(endpoint);
  onTestFinished(gateway.stop);
  return { gateway, ...(await cliFixture({ env: { S3_BUCKET: bucket, S3_ENDPOINT: gateway.url } })), bucket };
}

test('under default retention it passes: retained canaries stay and are counted, and other leftovers go', async () => {
  const world = await lockedFixture();
  const retained = '.bucket-reconciler-drill/1700000000-4567abcd';
  await world.store.client.putObject(world.bucket, retained, 'x');
  // AWS demands the checksum there. MinIO only verifies one that it gets.
  world.gateway.behave(({ method, headers }, forward) =>
    method === 'PUT' && !headers['content-md5'] ? { status: 400 } : forward(),
  );
  const { key, outcome } = await startDrill(world);
  await world.reconcile();
  expect(await outcome()).toMatchObject({ code: 0, passed: true, error: null, leftoversRemoved: 1, retained: 2 });
  expect(await results(world)).toMatchObject([{ passed: true }]);
  expect(await versionsIn(world)).toEqual([retained, key]);
  expect(await world.reconcile(['--full'])).toMatchObject({ code: 0, sent: 0 });
});

test.each([
  ['may not be read', { status: 403 }],
  ['is over', { body: '<Retention><RetainUntilDate>2020-01-01T00:00:00Z</RetainUntilDate></Retention>' }],
])('a canary that stays is an error when its retention %s, but the verdict stands', async (_name, reply) => {
  const world = await lockedFixture();
  world.gateway.behave(({ path }, forward) => (path.includes('retention') ? reply : forward()));
  const { outcome } = await startDrill(world);
  await world.reconcile();
  expect(await outcome()).toMatchObject({
    code: 1,
    passed: true,
    leftoversRemoved: 1,
    error: expect.stringContaining('the clean-up failed'),
  });
  expect(await results(world)).toMatchObject([{ passed: true }]);
});

test("the shipped policy is enough under retention, and the KMS policy allows what AWS's PUT needs", async () => {
  const store = await startMinio();
  onTestFinished(store.stop);
  const { mc } = await mcFor(store);
  await mc('mb', '--with-lock', 'm/uploads');
  await mc('retention', 'set', '--default', 'governance', '1d', 'm/uploads');
  await mc('admin', 'policy', 'create', 'm', 'drill', join(ROOT, 'cron/policies/store-drill.json'));
  await mc('admin', 'user', 'add', 'm', 'drill', 'drill-secret');
  await mc('admin', 'policy', 'attach', 'm', 'drill', '--user', 'drill');
  const world = await cliFixture({ store, env: { S3_BUCKET: 'uploads' } });
  const { outcome } = await startDrill(world, { S3_ACCESS_KEY: 'drill', S3_SECRET_KEY: 'drill-secret' });
  await world.reconcile();
  expect(await outcome()).toMatchObject({ code: 0, passed: true, retained: 1 });

  const { Statement } = JSON.parse(readFileSync(join(ROOT, 'cron/policies/store-drill-kms.json'), 'utf8'));
  expect(Statement).toMatchObject([{ Effect: 'Allow', Action: ['kms:GenerateDataKey'] }]);
});

test("removes a killed drill's canary once its time is up, and neither a running drill's nor a stranger's file", async () => {
  const world = await cliFixture({ versioned: true });
  const running = await startDrill(world);
  await world.put('.bucket-reconciler-drill/notes.txt');
  await world.db.query("UPDATE reconciler.pipeline SET max_interval = '2s'");
  const killed = await startDrill(world);
  await killed.child.kill();

  await expect.poll(async () => (await world.cli(['drill'])) && versionsIn(world)).not.toContain(killed.key);
  expect(await versionsIn(world)).toEqual([running.key, '.bucket-reconciler-drill/notes.txt']);
});
