import { afterAll, beforeAll, expect, test } from 'vitest';
import { numbered, putMany } from '../harness/copied-objects.js';
import { useFaultyFixtures } from '../harness/faulty-fixture.js';
import { today } from '../harness/timed-keys.js';
import { type Minio, startMinio } from '../services/minio.js';

const faultyFixture = useFaultyFixtures();
let store: Minio;
beforeAll(async () => {
  store = await startMinio();
});
afterAll(() => store.stop());
const OBJECTS = 40_000;

async function sweptBucket() {
  const made = await faultyFixture({ prefix: 'in/*/{yyyy}/{MM}/{dd}/', listConcurrency: 2 }, { store });
  const keys = numbered(40, 'in/').flatMap((folder) => numbered(OBJECTS / 40, `${folder}/2020/01/01/`));
  await putMany(made.store, made.bucket, keys);
  const id = '(SELECT id FROM reconciler.pipeline WHERE name = $1)';
  await made.query(`UPDATE reconciler.coverage SET since = now(), since_by_database = now() WHERE pipeline_id = ${id}`);
  expect(await made.run()).toMatchObject({ full: true, listed: OBJECTS });
  return {
    ...made,
    /** Makes all sweeps that many hours older. */
    wait: (hours: number) =>
      made.query(
        `WITH runs AS (
          UPDATE reconciler.run SET started_at = started_at - $2 * interval '1 hour' WHERE pipeline_id = ${id} AND kind = 'full'
        )
        UPDATE reconciler.pipeline SET last_full_at = last_full_at - $2 * interval '1 hour' WHERE name = $1`,
        hours,
      ),
    sweep: async () =>
      (
        await made.query(
          "SELECT id, state, listed FROM reconciler.runs WHERE pipeline = $1 AND kind = 'full' ORDER BY id DESC",
        )
      )[0],
  };
}

test('a sweep is spread over half of fullEvery, sends what it finds on the way, and the pipeline stays healthy', async () => {
  const { put, run, query, wait, sweep, accepted, health } = await sweptBucket();
  const [early, fresh, late] = ['in/00000/2019/01/01/a', `in/00020/${today()}/a`, 'in/00039/2021/01/01/a'];
  await put(early);
  await wait(12);
  await run();
  expect(await sweep()).toMatchObject({ state: 'running' });
  expect((await sweep()).listed).toBeLessThan(OBJECTS / 3);
  expect(accepted).toEqual([early]);

  await put(fresh, late);
  await wait(6);
  await run();
  const order = await query(
    `SELECT done FROM reconciler.key_range WHERE run_id = ${(await sweep()).id} AND $1 <> '' AND NOT is_last ORDER BY number`,
  );
  expect(order.findLastIndex(({ done }) => done) - order.findIndex(({ done }) => !done)).toBeLessThan(3);
  expect((await sweep()).listed / OBJECTS).toBeCloseTo(0.78, 1);
  expect(accepted).toEqual([early, fresh]);

  // The last key was written after the sweep began.
  await wait(6);
  await run();
  expect(await sweep()).toMatchObject({ state: 'succeeded' });
  expect(accepted).toEqual([early, fresh, late]);

  await wait(11);
  await run();
  expect(await sweep()).toMatchObject({ state: 'succeeded' });
  await wait(1.1);
  await run();
  await wait(1);
  expect([await sweep(), await health()]).toMatchObject([{ state: 'running' }, { healthy: true }]);
  // No turn has come, so it is behind its pace.
  await wait(5);
  expect(await health()).toMatchObject({ problems: ['full_run_overdue'] });

  expect(await run({}, { full: true })).toMatchObject({ full: true, listed: OBJECTS + 3 });
  expect(await health()).toMatchObject({ healthy: true });
});

test.each([false, true])('more folders than fit a page are all listed (versioned: %s)', async (versioned) => {
  const { bucket, put, run, accepted } = await faultyFixture(
    { prefix: 'in/*/{yyyy}/', suffix: '.new' },
    { store, versioned },
  );
  await putMany(
    store,
    bucket,
    numbered(1003, 'in/é').map((folder) => `${folder}/2020/a`),
  );
  await run();
  const keys = ['00999', '01000', '01002'].map((number) => `in/é${number}/${today().slice(0, 4)}/a.new`);
  await put(...keys);
  expect(await run()).toMatchObject({ full: false, listed: 3 });
  expect(accepted.sort()).toEqual(keys);
});

test('thousands of folders with few objects are listed whole, which takes fewer requests', async () => {
  const { bucket, put, run, calls, accepted } = await faultyFixture(
    { prefix: 'in/*/{yyyy}/', suffix: '.new' },
    { store },
  );
  await run();
  await putMany(
    store,
    bucket,
    numbered(3000, 'in/').map((folder) => `${folder}/2020/a`),
  );
  const key = `in/02999/${today().slice(0, 4)}/a.new`;
  await put(key);
  calls.length = 0;
  await run();
  expect(accepted).toEqual([key]);
  expect(calls.length).toBeLessThan(50);
});
