import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { numbered, putMany } from '../harness/copied-objects.js';
import { today } from '../harness/timed-keys.js';
import { startWatch } from '../harness/watching.js';
import { startGateway } from '../services/gateway.js';
import { type Minio, startMinio } from '../services/minio.js';
import { waitFor } from '../services/wait.js';

const cliFixture = useCliFixtures();
let store: Minio;
beforeAll(async () => {
  store = await startMinio();
});
afterAll(() => store.stop());
const LAYOUT = 'logs/*/{yyyy}/{MM}/{dd}/';

test('status and report state both bounds, and a late key that the sweep finds in time is no breach', async () => {
  const { put, cli, db, reconcile } = await cliFixture({ env: { RECONCILER_PREFIX: LAYOUT } });
  await reconcile();
  await put('logs/a/2020/01/01/late');
  await reconcile(['--full']);
  expect(
    await db.query("SELECT max_interval = interval '24 hours 15 minutes' AS has_both FROM reconciler.gaps"),
  ).toEqual([{ has_both: true }]);
  const bounds = `15m for keys that fit ${LAYOUT}, and 1d more for the rest`;
  expect((await cli(['status'])).stdout).toContain(bounds);
  expect((await cli(['report', '--from', '1h'])).stdout.replace(/\s+/g, ' ')).toContain(bounds);
});

test('a backfill may list only the dates of its window', async () => {
  const { put, cli } = await cliFixture({ env: { RECONCILER_PREFIX: LAYOUT } });
  const fresh = ['a', 'b'].map((folder) => `logs/${folder}/${today()}/x`);
  for (const key of [...fresh, 'logs/a/2020/01/01/late']) await put(key);
  const backfill = (args: string[], env = {}) => cli(['backfill', '--dates-only', '--json', '--yes', ...args], env);

  expect(await backfill([])).toMatchObject({ code: 2, stderr: expect.stringContaining('--from') });
  expect(await backfill(['--from', '1h'], { RECONCILER_PREFIX: 'logs/' })).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('needs a time in prefix'),
  });
  expect(JSON.parse((await backfill(['--from', '1h', '--prefix', 'logs/b'])).stdout)).toMatchObject({
    listed: 1,
    sent: 1,
  });
  expect(JSON.parse((await backfill(['--from', '1h'])).stdout)).toMatchObject({ listed: 2, sent: 1 });
});

test('doctor proposes a prefix for a large bucket, and shows what runs cost with it', async () => {
  const { bucket, cli, reconcile } = await cliFixture({ store, env: { RECONCILER_PREFIX: 'logs/' } });
  await putMany(
    store,
    bucket,
    numbered(22, 'logs/').flatMap((folder) => numbered(1000, `${folder}/${today()}/`)),
  );
  const doctor = async (env = {}) => (await cli(['doctor'], env)).stdout.replace(/\s+/g, ' ');
  expect(await doctor()).toContain('set prefix to "logs/*/{yyyy}/{MM}/{dd}"');

  const env = { RECONCILER_PREFIX: LAYOUT };
  await cli(['baseline'], env);
  await reconcile([], env);
  await reconcile([], env);
  expect(await doctor(env)).toMatch(
    /lists 22,000 objects in \d+ LIST calls, and a sweep every 1d lists 22,000 objects.* in a month/,
  );
});

test('with random keys, watch repairs a loss at once, and a slow listing over several turns repairs one that it missed', async () => {
  const sink = await startGateway();
  onTestFinished(sink.stop);
  const recipe = { RECONCILER_LIST_RATE: '2', RECONCILER_MAX_INTERVAL: '2d' };
  const { bucket, env, put, cli, reconcile } = await cliFixture({
    store,
    env: { QUEUE_URL: undefined, RECONCILER_WEBHOOK_URL: sink.url, ...recipe },
  });
  const received = () => sink.requests.map(({ body }) => JSON.parse(body).Records[0].s3.object.key);
  await putMany(store, bucket, numbered(8000, 'c'));
  const assumeDelivered = ['baseline', '--from', '1h', '--to', 'now', '--reason', 'copied', '--yes'];
  expect(await cli(assumeDelivered)).toMatchObject({ code: 0 });
  await put('f-while-watch-was-down');

  const watch = await startWatch([], env);
  onTestFinished(() => watch.kill());
  await watch.connected();
  await put('a-while-watched');
  await waitFor(() => received().length > 0);
  expect(received()).toEqual(['a-while-watched']);

  let turns = 0;
  while (received().length < 2 && turns++ < 15) await reconcile(['--time-limit', '3s']);
  expect(turns).toBeGreaterThan(1);
  expect(received()).toEqual(['a-while-watched', 'f-while-watch-was-down']);
});
