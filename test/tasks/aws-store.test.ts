import { describe, expect, test } from 'vitest';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { startFakeAws } from '../harness/fake-aws.js';
import { stateAfter } from '../harness/ordering-consumer.js';

const engineFixture = useEngineFixtures();
const MINUTE = 60;
const HOUR = 3600;

/** After a first run, with the default grace of two minutes. `later` is the next run, five minutes on. */
async function setUp(settings = {}, options = {}) {
  const source = await startFakeAws(options);
  const cliFixture = { ...source, ...(await engineFixture(source, { grace: '2m', ...settings })) };
  await cliFixture.run();
  source.pass(5 * MINUTE);
  const later = (more = {}, runOptions = {}) => {
    source.pass(5 * MINUTE);
    return cliFixture.run(more, runOptions);
  };
  return { ...cliFixture, later };
}

describe('coarse times', () => {
  test('give no false gap, whichever way a listing rounds them', async () => {
    const { put, pass, deliver, later } = await setUp();
    pass(0.9);
    await deliver(put('rounded down'));
    const early = put('rounded up');
    await deliver({ ...early, eventTime: new Date(Date.parse(early.eventTime) - 1800).toISOString() });
    expect(await later()).toMatchObject({ checked: 2, gaps: 0 });
  });

  test('still show the same bytes two seconds later, and A, B, A within one second', async () => {
    const { put, pass, deliver, later, sent } = await setUp();
    const arrived = [put('same', 'A'), put('aba', 'A'), put('aba', 'B')];
    const { eTag } = put('aba', 'A').s3.object;
    pass(2);
    put('same', 'A');
    await deliver({ Records: arrived });

    expect(await later()).toMatchObject({ gaps: 2, sent: 2 });
    expect(await later()).toMatchObject({ gaps: 0, sent: 0 });
    expect(stateAfter([...arrived, ...sent()])).toEqual({ same: eTag, aba: eTag });
    expect(sent()).toMatchObject(Array(2).fill({ eventSource: 'aws:s3', eventName: 'ObjectCreated:Put' }));
  });
});

test('a multipart upload is stamped with its start: the next run finds it all the same, with a bound', async () => {
  const { put, pass, deliver, later, gaps, sent } = await setUp();
  pass(3 * HOUR);
  await later();
  await deliver(put('delivered', 'x', 30 * MINUTE));
  put('long', 'x', 30 * MINUTE);
  put('longer than the overlap', 'x', 2 * HOUR);

  expect(await later()).toMatchObject({ full: false, checked: 3, gaps: 2, worstLatencySeconds: null });
  expect(await gaps()).toMatchObject(Array(2).fill({ state: 'repaired', latency_is_bound: true }));
  expect(sent()).toMatchObject(Array(2).fill({ eventName: 'ObjectCreated:CompleteMultipartUpload' }));
});

test('opaque sequencers of lost versions sort between those of their neighbours', async () => {
  const { put, pass, deliver, later, sent } = await setUp({}, { versioned: true });
  const events = ['A', 'B', 'C', 'D', 'E'].map((content) => {
    pass(3);
    return put('k', content);
  });
  const arrived = [events[0], events[3]];
  await deliver({ Records: arrived });
  expect(await later()).toMatchObject({ sent: 3 });

  const objects = [...arrived, ...sent()].map(({ s3 }) => s3.object);
  expect(new Set(objects.map(({ sequencer }) => sequencer)).size).toBe(5);
  objects.sort((a, b) => (a.sequencer < b.sequencer ? -1 : 1));
  expect(objects.map(({ versionId }) => versionId)).toEqual(['v0', 'v1', 'v2', 'v3', 'v4']);
});

describe('the window', () => {
  test('leaves a write younger than grace to the next run, and stretches over skipped runs', async () => {
    const { put, pass, run, gaps } = await setUp();
    put('k');
    pass(MINUTE);
    expect(await run()).toMatchObject({ listed: 1, checked: 0 });
    pass(5 * HOUR);
    expect(await run()).toMatchObject({ full: false, gaps: 1, sent: 1 });
    expect(await gaps()).toMatchObject([{ breached: true, latency_is_bound: false }]);
  });

  test("misses nothing after the store's clock was a day ahead", async () => {
    const { put, pass, run, query } = await setUp();
    pass(24 * HOUR);
    await run();
    pass(-24 * HOUR);
    put('k');
    // Three hours without a run, on both clocks.
    pass(3 * HOUR);
    await query(
      "UPDATE reconciler.pipeline SET watermark_by_database = watermark_by_database - interval '3h' WHERE name = $1",
    );
    expect(await run()).toMatchObject({ full: false, gaps: 1, sent: 1 });
  });
});

describe('removals', () => {
  const BOTH = { events: 'created,removed' };

  test('are sent only once the key has been absent for a grace, and sort after the creation', async () => {
    const { put, remove, pass, deliver, run, later, sent } = await setUp(BOTH);
    const created = put('k');
    await deliver(created);
    await later();
    remove('k');
    await later();
    pass(MINUTE);
    expect(await run()).toMatchObject({ gaps: 0 });
    expect(await later()).toMatchObject({ gaps: 1, sent: 1 });

    expect(stateAfter([...sent(), created])).toEqual({});
    expect(Object.keys(stateAfter([put('k'), ...sent()]))).toEqual(['k']);
  });

  test.each([
    ['is refused', () => ({ status: 403, body: '<Error><Code>AccessDenied</Code></Error>' })],
    ['is cut short', (honest) => ({ ...honest, body: honest.body.slice(0, -30) })],
    ["is a proxy's page", () => ({ body: '<html>Back soon</html>' })],
  ])('are not inferred, and the watermark stays, when a page of the listing %s', async (_name, fault) => {
    const { put, remove, pass, meddle, deliver, tryRun, later, health, sentKeys } = await setUp(BOTH, { pageSize: 2 });
    await deliver({ Records: ['a', 'b', 'c', 'd', 'e'].map((key) => put(key)) });
    await later();
    remove('a');
    const { watermark } = await health();
    meddle(({ url }, honest) => (/continuation-token|start-after/.test(url.search) ? fault(honest) : undefined));
    for (let runs = 0; runs < 2; runs++) {
      pass(5 * MINUTE);
      expect(await tryRun()).toMatchObject({ ok: false, exitCode: 1, gaps: 0, sent: 0 });
    }
    expect(await health()).toMatchObject({ watermark });

    meddle();
    await later();
    await later();
    expect(sentKeys()).toEqual(['a']);
  });

  test.each([
    ['finds them', undefined, true],
    ['is forbidden', { status: 403 }, false],
    ["gets a proxy's 404", { status: 404 }, false],
  ])('are not inferred from a listing that comes back empty, when HEAD %s', async (_name, reply, ok) => {
    const { put, pass, meddle, deliver, tryRun, later, gaps } = await setUp(BOTH);
    await deliver(put('k'));
    await later();
    const body = '<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>';
    meddle(({ isListing, isHead }, honest) => (isListing ? { ...honest, body } : isHead ? reply : undefined));
    for (let runs = 0; runs < 3; runs++) {
      pass(5 * MINUTE);
      expect(await tryRun()).toMatchObject({ ok });
    }
    expect(await gaps()).toEqual([]);
  });
});

describe('the look before a send', () => {
  test('leaves the gap open, with no attempt used, when the store will not say', async () => {
    const { put, pass, meddle, tryRun, later, gaps } = await setUp();
    put('k');
    pass(5 * MINUTE);
    meddle(({ isHead }, honest) => (isHead ? { ...honest, status: 403 } : undefined));
    expect(await tryRun()).toMatchObject({ exitCode: 1, error: expect.stringContaining('s3:GetObject') });
    expect(await gaps()).toMatchObject([{ state: 'open', attempts: 0, last_error: expect.stringContaining('403') }]);
    meddle();
    expect(await later()).toMatchObject({ sent: 1 });
  });

  test.each([{ etag: '"rewritten-by-a-proxy"' }, { 'last-modified': 'Wed, 01 Jan 2031 00:00:00 GMT' }])(
    'believes the listing when HEAD differs from it only in %o',
    async (changed) => {
      const { put, meddle, later, sent } = await setUp();
      const { eTag } = put('k').s3.object;
      meddle(({ isHead }, honest) => (isHead ? { headers: { ...honest.headers, ...changed } } : undefined));
      expect(await later()).toMatchObject({ superseded: 0, sent: 1 });
      expect(stateAfter(sent())).toEqual({ k: eTag });
    },
  );

  test('does not supersede a write that stays listed: the gap stays open, and the run fails', async () => {
    const { put, pass, meddle, tryRun, later, gaps } = await setUp();
    put('k');
    meddle(({ isHead }, honest) => (isHead ? { ...honest, status: 404 } : undefined));
    pass(3 * MINUTE);
    expect(await tryRun()).toMatchObject({ exitCode: 1, error: expect.stringContaining('its HEAD does not show') });
    expect(await gaps()).toMatchObject([{ state: 'open' }]);
    meddle();
    expect(await later()).toMatchObject({ gaps: 0, sent: 1 });
    expect(await gaps()).toMatchObject([{ state: 'repaired' }]);
  });
});

test.each([
  ['aws', { state: 'repaired' }],
  ['other', { state: 'repaired' }],
  ['minio', { state: 'dismissed', reason: 'replica' }],
])('a replica is dismissed only where the store never announces one: %s', async (storeType, gap) => {
  const { put, meddle, later, gaps, sentKeys } = await setUp({ storeType, replicas: 'dismiss' });
  put('k');
  const replica = { 'x-amz-replication-status': 'REPLICA' };
  meddle(({ isHead }, honest) => (isHead ? { headers: { ...honest.headers, ...replica } } : undefined));
  await later();
  expect(await gaps()).toMatchObject([gap]);
  expect(sentKeys()).toEqual(gap.state === 'repaired' ? ['k'] : []);
});
