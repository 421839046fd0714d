import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { numbered, putMany } from '../harness/copied-objects.js';
import { startGateway } from '../services/gateway.js';
import { type Minio, startMinio } from '../services/minio.js';
import { waitFor } from '../services/wait.js';

const cliFixture = useCliFixtures();
let store: Minio;
beforeAll(async () => {
  store = await startMinio();
});
afterAll(() => store.stop());

const KEYS = numbered(4).flatMap((folder) => numbered(1100, `${folder}/`));

/** Each pod reaches the store through a gateway of its own, which shows what it listed. */
async function bucketOfLostEvents() {
  const fixture = await cliFixture({ store, env: { RECONCILER_MODE: 'observe', RECONCILER_LIST_CONCURRENCY: '1' } });
  await putMany(store, fixture.bucket, KEYS);

  async function startPod(beforePage: (pagesAsked: number) => unknown = () => {}, env = {}) {
    const gateway = await startGateway(store.endpoint);
    onTestFinished(gateway.stop);
    const pages: string[] = [];
    gateway.behave(async ({ path }, forward) => {
      if (path.includes('max-keys') && (await beforePage(pages.push(path))) === 'hang') return 'hang';
      return forward();
    });
    return Object.assign(fixture.launch(['reconcile'], { S3_ENDPOINT: gateway.url, ...env }), { pages });
  }
  const runs = () => fixture.db.query('SELECT listed::int, gaps::int, state FROM reconciler.runs ORDER BY id');
  return { ...fixture, startPod, runs };
}

test('three pods share one run, and no page is listed twice', async () => {
  const { startPod, runs } = await bucketOfLostEvents();
  const pods = [];
  const allHaveARange = () => waitFor(() => pods.length === 3 && pods.every(({ pages }) => pages.length > 0));
  for (const _ of [1, 2, 3]) pods.push(await startPod(allHaveARange));

  expect(await Promise.all(pods.map(({ exited }) => exited))).toMatchObject([{ code: 0 }, { code: 0 }, { code: 0 }]);
  expect(await runs()).toEqual([{ listed: KEYS.length, gaps: KEYS.length, state: 'succeeded' }]);
  const pages = pods.flatMap((pod) => pod.pages);
  expect(new Set(pages).size).toBe(pages.length);
});

test("a dead pod's range is taken over at the page where it stopped", async () => {
  const { startPod, runs, db } = await bucketOfLostEvents();
  const doomed = await startPod((asked) => asked === 2 && 'hang', { RECONCILER_LEASE: '2s' });
  await expect.poll(runs).toMatchObject([{ listed: 1000 }]);
  const survivor = await startPod();
  await expect.poll(() => db.query('SELECT FROM reconciler.key_range WHERE done')).not.toHaveLength(0);
  await doomed.kill();

  expect(await survivor.exited).toMatchObject({ code: 0 });
  expect((await runs())[0]).toEqual({ listed: KEYS.length, gaps: KEYS.length, state: 'succeeded' });
  expect(survivor.pages).toContain(doomed.pages[1]);
});
