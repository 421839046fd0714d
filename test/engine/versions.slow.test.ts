import { describe, expect, test } from 'vitest';
import { listPages } from '../../lib/store/list.js';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { stateAfter } from '../harness/ordering-consumer.js';
import { useTappedMinio } from '../harness/tapped-minio.js';
import { sharedMinio } from '../services/minio.js';

const engineFixture = useEngineFixtures();
const BOTH = { events: 'created,removed' };
const identities = (records) =>
  records
    .map(({ eventName, s3: { object } }) => [object.key, eventName, object.versionId, object.eTag].join(' '))
    .sort();

describe.each(['2023.08.23', '2025.01.20'])('on MinIO %s', (release) => {
  const tappedBucket = useTappedMinio(release);
  const setUp = async (versioned = true) => {
    const source = await tappedBucket({ versioned });
    return { ...source, ...(await engineFixture(source, BOTH)) };
  };

  test('lost non-current versions and delete markers are sent as MinIO sent them, and keep their order', async () => {
    const { put, remove, deliver, run, sent } = await setUp();
    const events = [await put('k', 'A'), await put('k', 'A'), await remove('k'), await put('k', 'B')];
    events.push(await put('gone'), await remove('gone'));
    const [arrived, lost] = [
      [events[0], events[3], events[4]],
      [events[1], events[2], events[5]],
    ];
    await deliver({ Records: arrived });

    expect(await run()).toMatchObject({ checked: 6, gaps: 3, sent: 3 });
    expect(identities(sent())).toEqual(identities(lost));
    expect(stateAfter([...arrived, ...sent()])).toEqual({ k: events[3].s3.object.eTag });
    expect(await run()).toMatchObject({ gaps: 0, sent: 0 });
    expect(await deliver({ Records: lost })).toBe(0);
  });

  test('delete markers are left alone unless removals are reconciled', async () => {
    const { put, remove, deliver, run } = await setUp();
    await deliver(await put('k'));
    await remove('k');
    expect(await run({ events: 'created' })).toMatchObject({ listed: 2, checked: 1, gaps: 0 });
  });

  test('a version or a marker that is deleted before the send is superseded', async () => {
    const { put, remove, run, sent } = await setUp();
    const events = [await put('k'), await remove('k')];
    expect(await run({ mode: 'observe' })).toMatchObject({ gaps: 2 });
    for (const { s3 } of events) await remove('k', s3.object.versionId);
    expect(await run()).toMatchObject({ superseded: 2 });
    expect(sent()).toEqual([]);
  });

  test('with versioning suspended, the null version is judged by etag and time', async () => {
    const { put, remove, setVersioning, deliver, run, sent } = await setUp();
    const arrived = [await put('rewritten', 'A'), await put('deleted', 'A')];
    await setVersioning('Suspended');
    arrived.push(await put('rewritten', 'A'), await put('fine'), await put('finished'), await remove('finished'));
    await deliver({ Records: arrived });
    expect(await run()).toMatchObject({ gaps: 0 });

    const lost = [await put('rewritten', 'A'), await remove('deleted')];
    expect(await run()).toMatchObject({ gaps: 2, sent: 2 });
    expect(identities(sent())).toEqual(identities(lost));
    expect(Object.keys(stateAfter([...sent(), ...arrived])).sort()).toEqual(['fine', 'rewritten']);
    expect(await run()).toMatchObject({ gaps: 0, sent: 0 });
  });

  test('a page may end at any version, the null one and markers included', async () => {
    const { put, remove, setVersioning, withJob } = await setUp();
    for (const status of ['Enabled', 'Suspended', 'Enabled'] as const) {
      await setVersioning(status);
      await put('k');
      await put('marked');
      await remove('marked');
    }
    await withJob(async ({ store }) => {
      const list = async (pageSize: number) => {
        const listed = new Set();
        for await (const { writes } of listPages(store, { prefix: '' }, pageSize))
          for (const { key, versionId } of writes) listed.add(`${key} ${versionId}`);
        return listed;
      };
      const whole = await list(1000);
      expect(whole.size).toBe(8);
      for (const pageSize of [2, 3, 4]) expect(await list(pageSize)).toEqual(whole);
    });
  });

  test('a lost write from before versioning was enabled is found behind a newer version, and sorts before it', async () => {
    const { put, setVersioning, deliver, run, sent } = await setUp(false);
    const lost = await put('k', 'old');
    await setVersioning('Enabled');
    const newer = await put('k', 'new');
    await deliver(newer);
    await put('folder/', '');

    expect(await run()).toMatchObject({ gaps: 2, sent: 2 });
    expect(stateAfter(sent()).k).toBe(lost.s3.object.eTag);
    expect(stateAfter([...sent(), newer]).k).toBe(newer.s3.object.eTag);
  });
});

test('each of more than 1,000 versions of one key is sent once, and no checkpoint falls among them', async () => {
  const store = sharedMinio();
  const bucket = await store.createBucket(undefined, { versioned: true });
  const { run, withJob, sent } = await engineFixture({ ...store, bucket }, BOTH);
  const keys = ['a', ...Array(1010).fill('many'), 'z'];
  // A delete marker that lies pages behind the key's newest version.
  await store.client.putObject(bucket, 'many', 'x');
  await store.client.removeObject(bucket, 'many');
  for (const key of keys) await store.client.putObject(bucket, key, 'x');

  expect(await run()).toMatchObject({ listed: 1014, gaps: 1014, sent: 1014 });
  expect(new Set(sent().map(({ s3 }) => s3.object.versionId)).size).toBe(1014);
  expect(await run()).toMatchObject({ checked: 1014, gaps: 0, sent: 0 });

  await withJob(async (job) => {
    const { value: first } = await listPages(job.store, { prefix: '' }).next();
    expect(first.span.until).toBe('a');
    const resumed = [];
    for await (const { writes } of listPages(job.store, { prefix: '', after: first.span.until }))
      resumed.push(...writes);
    expect(resumed.filter(({ key }) => key !== 'a')).toHaveLength(1013);
  });
});
