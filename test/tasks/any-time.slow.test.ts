import { describe, expect, test } from 'vitest';
import { storeError } from '../harness/store-faults.js';
import { dated, useSubscribedBuckets } from '../harness/subscribed.js';

// A write's time says where to look and how long to wait. It never says that the write may be skipped.

const setUp = useSubscribedBuckets();
const HOUR = 3_600_000;
const yesterday = () => dated(Date.now() - 24 * HOUR);

describe('a write that is dated before coverage', () => {
  test('is left alone if the first listing saw it, and is sent by the next run if it came later', async () => {
    const { lose, run, cli, gaps, sentKeys } = await setUp({}, { older: ['was there'] });
    expect(await run()).toMatchObject({ beforeCoverage: 1, gaps: 0 });
    await lose('from a tar', yesterday());
    expect(await run()).toMatchObject({ full: false, beforeCoverage: 1, gaps: 1 });
    expect(sentKeys()).toEqual(['from a tar']);
    // It appeared between two runs, so it was found in time.
    expect(await gaps()).toMatchObject([{ latency_is_bound: true, breached: false }]);
    const [report] = JSON.parse((await cli('report --from 1h --json')).stdout).pipelines;
    expect(report).toMatchObject({ losses: 1, inDoubt: 0 });

    expect(await cli('backfill --yes')).toMatchObject({ code: 0 });
    expect(sentKeys()).toEqual(['from a tar', 'was there']);
  });

  test('is explained as lost, and not as older than coverage, before a run has got to it', async () => {
    const { lose, run, cli } = await setUp({}, { older: ['old'] });
    await run();
    await lose('extracted', yesterday());
    expect((await cli('explain old')).stdout).toMatch(/older than coverage/i);
    expect((await cli('explain extracted')).stdout).toContain('it appeared with an old time');
  });

  test('is found under what a wider filter adds, and a narrower one in between hides none', async () => {
    const { lose, run, sentKeys } = await setUp({ prefix: 'a/' }, { older: ['a/old', 'b/old'] });
    await run();
    await lose('a/before the widening', yesterday());
    await run({ prefix: '' });
    await run();
    await lose('b/while narrowed', yesterday());
    await run({ prefix: '' });
    expect(sentKeys()).toEqual(['a/before the widening', 'b/while narrowed']);
  });

  test('is found in a range that was listed once, while another range of the first listing still fails', async () => {
    const older = ['a', 'b'].flatMap((folder) => Array.from({ length: 600 }, (_, n) => `${folder}/${n}`));
    const { lose, run, tryRun, meddle, sentKeys, query } = await setUp({ listConcurrency: 1 }, { older });
    let pages = 0;
    meddle(({ query }) =>
      query?.get('max-keys') === '1000' && !query.has('delimiter') && pages++ > 0
        ? storeError(403, 'AccessDenied')
        : undefined,
    );
    expect(await tryRun()).toMatchObject({ ok: false });
    await lose('a/1 back-dated', yesterday());
    meddle();
    for (const _ of [1, 2]) await run();
    expect(sentKeys()).toEqual(['a/1 back-dated']);

    const [{ bytes }] = await query(`
      SELECT sum(pg_column_size(n.*))::integer AS bytes FROM reconciler.preexisting n
      WHERE pipeline_id = (SELECT id FROM reconciler.pipeline WHERE name = $1)`);
    expect(bytes / older.length).toBeLessThan(40);
  });
});

test.each([
  ['two hours back', -2 * HOUR],
  ['a year ahead', 365 * 24 * HOUR],
])('a write stamped %s is found by the run that lists it, once, and not if it was delivered', async (_, shift) => {
  const { put, lose, deliver, run, query, gaps, sentKeys } = await setUp({ grace: '10m' });
  await query(`
    UPDATE reconciler.coverage SET since = since - interval '2 days', since_by_database = since_by_database - interval '2 days'
    WHERE pipeline_id = (SELECT id FROM reconciler.pipeline WHERE name = $1)`);
  await run();
  await deliver(await put('delivered', 'x', dated(Date.now() + shift)));
  await lose('lost', dated(Date.now() + shift));
  expect(await run()).toMatchObject({ full: false, sent: 1 });
  await run();
  expect(sentKeys()).toEqual(['lost']);
  const [{ detection_latency, breached }] = await gaps();
  expect([detection_latency.minutes, breached]).toEqual([10, false]);
});

test('the event of a write stamped in the future does not cover a later write of the same bytes', async () => {
  const { put, deliver, run, sentKeys } = await setUp({ events: 'created' });
  await deliver(await put('k', 'A', dated(Date.now() + 24 * HOUR)));
  await deliver(await put('k', 'B'));
  await put('k', 'A');
  await run();
  expect(sentKeys()).toEqual(['k']);
});

describe('a key that is rewritten more often than the grace', () => {
  async function rewriting(fixture, isDelivered: boolean, work: () => Promise<void>) {
    const etags: string[] = [];
    let isOver = false;
    const writer = (async () => {
      while (!isOver) {
        const event = await fixture.put('hot', String(etags.length));
        etags.push(event.s3.object.eTag);
        if (isDelivered) await fixture.deliver(event);
      }
    })();
    await work().finally(() => {
      isOver = true;
    });
    await writer;
    return etags;
  }

  test('is announced again and again, in a state that it had after its gap was found', async () => {
    const fixture = await setUp({ grace: '500ms' });
    const etags = await rewriting(fixture, false, async () => {
      await expect.poll(async () => (await fixture.run()) && fixture.sent().length).toBeGreaterThanOrEqual(3);
    });
    const places = fixture.sent().map(({ s3 }) => etags.indexOf(s3.object.eTag));
    expect(places[0]).toBeGreaterThan(0);
    expect(places).toEqual(places.toSorted((a, b) => a - b));
    expect((await fixture.gaps()).filter(({ state }) => state !== 'repaired')).toEqual([]);

    await expect.poll(async () => (await fixture.run()) && fixture.sent().at(-1).s3.object.eTag).toBe(etags.at(-1));
  });

  test('costs no duplicate while its events arrive', async () => {
    const fixture = await setUp({ grace: '2s' });
    await rewriting(fixture, true, async () => {
      for (const until = Date.now() + 4000; Date.now() < until; ) await fixture.run();
    });
    expect(fixture.sent()).toEqual([]);
  });
});

describe("keys with the writer's local hour", () => {
  const HOURLY = { prefix: 'logs/{yyyy}/{MM}/{dd}/{HH}/' };
  const folderAt = (hours: number) =>
    `logs/${new Date(Date.now() + hours * HOUR).toISOString().slice(0, 13).replace(/[-T]/g, '/')}/`;

  test.each([
    [3, 'UTC+03:00', 'Europe/Moscow'],
    [-7, 'UTC-07:00', 'America/Phoenix'],
  ])('%i hours from UTC are a dates_mismatch that names the offset', async (hours, offset, timeZone) => {
    const { put, deliver, run, cli, problems } = await setUp(HOURLY);
    await run();
    for (let n = 0; n < 30; n++) await deliver(await put(folderAt(hours) + n));
    await run();
    expect(await problems()).toEqual(['dates_mismatch']);
    for (const command of ['status', 'doctor'])
      expect(await cli(command)).toMatchObject({ code: 3, stdout: expect.stringContaining(offset) });
    await run({ timeZone });
    expect(await problems()).toEqual([]);
  });

  test('are not confused with a late load under many old hours', async () => {
    const { put, deliver, run, problems } = await setUp(HOURLY);
    for (let n = 0; n < 30; n++) await deliver(await put(folderAt(-3 - (n % 6)) + n));
    await run();
    expect(await problems()).toEqual([]);
  });
});
