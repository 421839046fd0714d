import { expect, test } from 'vitest';
import { useFaultyFixtures } from '../harness/faulty-fixture.js';
import { storeError } from '../harness/store-faults.js';
import { ID_MAKERS, today } from '../harness/timed-keys.js';

const faultyFixture = useFaultyFixtures();
const HOUR = 3_600_000;
const LOGS = { prefix: 'AWSLogs/*/*/{yyyy}/{MM}/{dd}/' };

test.each([false, true])(
  'a run lists its dates under each folder, also a new one, and a sweep finds the rest (versioned: %s)',
  async (versioned) => {
    const { put, run, accepted, gaps } = await faultyFixture(LOGS, { versioned });
    await run();
    const fitting = [`AWSLogs/1/eu/${today()}/a`, `AWSLogs/a é+%/us/${today()}/a`];
    const others = ['AWSLogs/1/eu/2020/01/01/late', `AWSLogs/1/eu/deeper/${today()}/a`];
    await put(...fitting, ...others, 'AWSLogs/1/outside');

    expect(await run()).toMatchObject({ full: false, listed: 2 });
    expect(accepted.map((key) => key.replaceAll('+', ' ')).sort()).toEqual(fitting.map((key) => key.replace('+', ' ')));
    expect(await run({}, { full: true })).toMatchObject({ sent: 2 });
    const limits = Object.fromEntries((await gaps()).map((gap) => [gap.key, gap.max_interval]));
    expect(new Set(fitting.map((key) => JSON.stringify(limits[key]))).size).toBe(1);
    for (const key of others) expect(limits[key]).not.toEqual(limits[fitting[0]]);
  },
);

test('on MinIO a date takes one request, which would also be right on a server that does not know tags', async () => {
  const { put, meddle, run, accepted } = await faultyFixture({ prefix: 'in/{yyyy}/{MM}/{dd}/' });
  await run();
  const folder = `in/${today()}`;
  await put(`${folder}/0`, `${folder}/z`, `${folder}.old/a`, `${folder}0/a`);
  const asked = [];
  meddle(({ query }) => void (query?.get('prefix')?.startsWith(folder) && asked.push(query)));
  expect(await run()).toMatchObject({ full: false, listed: 2 });
  expect(accepted.sort()).toEqual([`${folder}/0`, `${folder}/z`]);

  expect(asked).toHaveLength(1);
  expect(asked[0].get('start-after') < `${folder}/`).toBe(true);
});

test.each(Object.keys(ID_MAKERS))('a run lists only the recent ids of {%s}, in either case', async (field) => {
  const idAt = ID_MAKERS[field];
  const { put, run, accepted } = await faultyFixture({ prefix: `tenants/*/{${field}}` });
  const old = [3, 30, 3000].map((hours) => idAt(Date.now() - hours * HOUR));
  await put(...old.map((id) => `tenants/a/${id.toUpperCase()}`));
  await run();
  const fresh = [
    `tenants/a/${idAt(Date.now() - HOUR / 2).toUpperCase()}`,
    `tenants/b/${idAt(Date.now()).toLowerCase()}.json`,
  ];
  await put(...fresh);
  expect(await run()).toMatchObject({ full: false, listed: 2 });
  expect(accepted.slice(old.length).sort()).toEqual(fresh);
});

test('a folder that cannot be listed delays no other, holds back the watermark, and is caught up', async () => {
  const { put, meddle, run, tryRun, accepted, health } = await faultyFixture(LOGS);
  await run();
  const { watermark } = await health();
  const keys = ['1/eu', '1/us', '2/eu'].map((folder) => `AWSLogs/${folder}/${today()}/a`);
  await put(...keys);
  const refusing = (prefix: string) =>
    meddle(({ query }) => (query?.get('prefix') === prefix ? storeError(403, 'AccessDenied') : undefined));

  refusing('AWSLogs/1/');
  expect(await tryRun()).toMatchObject({ exitCode: 1 });
  expect(accepted).toEqual([keys[2]]);
  expect(await health()).toMatchObject({ watermark });
  refusing(`AWSLogs/1/us/${today()}`);
  expect(await tryRun()).toMatchObject({ exitCode: 1 });
  expect(accepted).toEqual([keys[2], keys[0]]);
  meddle();
  await run();
  expect(accepted).toEqual([keys[2], keys[0], keys[1]]);
});

test('a run infers the removal of a recent id, and takes no old id for removed because it did not list it', async () => {
  const settings = { prefix: 't/*/{ulid}', events: 'created,removed' };
  const { store, bucket, put, run, sent, query } = await faultyFixture(settings);
  const [old, kept, gone] = [Date.now() - 50 * HOUR, Date.now(), Date.now() + 1].map(
    (at) => `t/a/${ID_MAKERS.ulid(at)}`,
  );
  await run();
  await put(old, kept, gone);
  await run({}, { full: true });
  await store.client.removeObject(bucket, gone);
  for (let turn = 0; turn < 3; turn++) await run();
  const removed = sent().filter(({ eventName }) => eventName.includes('Removed'));
  expect(removed.map(({ s3 }) => decodeURIComponent(s3.object.key))).toEqual([gone]);

  await store.client.removeObject(bucket, old);
  await run({}, { full: true });
  await run();
  const limits =
    "SELECT key, max_interval > '1 day' AS is_longer FROM reconciler.gaps WHERE pipeline = $1 AND kind = 'removed' ORDER BY key";
  expect(await query(limits)).toEqual([
    { key: old, is_longer: true },
    { key: gone, is_longer: false },
  ]);
});

test.each([
  ['another form', (n: number) => `t/a/file-${n}`, ['dates_mismatch']],
  ['a folder too many', (n: number) => `t/a/b/${ID_MAKERS.ulid(Date.now() + n)}`, ['dates_mismatch']],
  [
    'ids from hours before their write',
    (n: number) => `t/a/${ID_MAKERS.ulid(Date.now() - 5 * HOUR + n)}`,
    ['dates_mismatch'],
  ],
  ['a late load of old ids', (n: number) => `t/a/${ID_MAKERS.ulid(Date.now() - 5000 * HOUR + n)}`, []],
  ['ids of their time', (n: number) => `t/a/${ID_MAKERS.ulid(Date.now() + n)}`, []],
])('health with recent keys that have %s', async (_, keyOf, problems) => {
  const { put, run, health } = await faultyFixture({ prefix: 't/*/{ulid}' });
  await put(...Array.from({ length: 12 }, (_, n) => keyOf(n)));
  await run();
  expect(await health()).toMatchObject({ problems });
});
