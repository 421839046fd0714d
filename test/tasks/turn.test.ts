import { expect, test } from 'vitest';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { startFakeAws } from '../harness/fake-aws.js';
import { useFaultyFixtures } from '../harness/faulty-fixture.js';
import { storeError } from '../harness/store-faults.js';
import { sharedMinio } from '../services/minio.js';

const faultyFixture = useFaultyFixtures();
const engineFixture = useEngineFixtures();

test('with a date prefix, a full run that keeps failing stops no windowed run, and shows in health', async () => {
  const { put, meddle, run, tryRun, accepted, health } = await faultyFixture({ prefix: 'in/{yyyy}/' });
  await run();
  meddle(({ query }) => (query?.get('prefix') === 'in/' ? storeError(403, 'AccessDenied') : undefined));
  for (const name of ['a', 'b']) {
    const [key, { watermark }] = [`in/${new Date().getUTCFullYear()}/${name}`, await health()];
    await put(key);
    expect(await tryRun({ fullEvery: '1ms' })).toMatchObject({ exitCode: 1, sent: 1 });
    expect(accepted).toContain(key);
    expect((await health()).watermark > watermark).toBe(true);
    expect(await health()).toMatchObject({ healthy: false, problems: ['full_run_failing'] });
  }
  meddle();
  await run();
  expect(await health()).toMatchObject({ healthy: true });
});

test('a HEAD that is refused names its key, and stops neither the other removals nor the watermark', async () => {
  const { bucket, put, meddle, run, tryRun, accepted, health } = await faultyFixture({ events: 'created,removed' });
  await put('a', 'forbidden', 'z');
  await run();
  await sharedMinio().client.removeObjects(bucket, ['a', 'forbidden', 'z']);
  meddle(({ key }) => (key === 'forbidden' ? storeError(403, 'AccessDenied') : undefined));
  const { watermark } = await health();
  accepted.length = 0;
  await tryRun();
  expect(await tryRun()).toMatchObject({
    exitCode: 1,
    sent: 2,
    error: expect.stringContaining('"forbidden" with 403'),
  });
  expect(accepted.sort()).toEqual(['a', 'z']);
  expect((await health()).watermark > watermark).toBe(true);
  await tryRun({ maxInterval: '1ms' });
  expect((await health()).problems).toContain('removals_unchecked');

  meddle();
  await run();
  await run({ maxInterval: '1ms' });
  expect(accepted).toContain('forbidden');
  expect((await health()).problems).not.toContain('removals_unchecked');
});

test('a HEAD that hangs holds up neither the other removals nor the watermark', async () => {
  const { bucket, put, meddle, run, tryRun, accepted, health } = await faultyFixture({
    events: 'created,removed',
    storeTimeout: '1h',
  });
  await put('hangs', 'z');
  await run();
  await sharedMinio().client.removeObjects(bucket, ['hangs', 'z']);
  meddle(({ key }) => (key === 'hangs' ? 'hang' : undefined));
  const { watermark } = await health();
  await tryRun({ timeLimit: '8s' });
  expect(await tryRun({ timeLimit: '8s' })).toMatchObject({ sent: 1, error: expect.stringContaining('"hangs"') });
  expect([accepted.at(-1), (await health()).watermark > watermark]).toEqual(['z', true]);
});

test("a turn makes a run of its own while another process's run is still sending", async () => {
  const { put, meddleWithSink, run, tryRun, gaps, sink } = await faultyFixture({ sinkTimeout: '1h' });
  await put('first');
  meddleWithSink(() => 'hang');
  const stop = new AbortController();
  const sending = tryRun({}, { signal: stop.signal });
  await expect.poll(() => sink.requests).toHaveLength(1);
  await put('second');
  const second = run();
  await expect.poll(gaps).toHaveLength(2);
  meddleWithSink();
  stop.abort();
  await Promise.all([sending, second]);
});

test('after an error has ended a turn in the middle of a run, the next sends what was found and checks later writes', async () => {
  const aws = await startFakeAws({ pageSize: 1 });
  const { run, tryRun, sentKeys, database } = await engineFixture(aws);
  await run();
  for (const key of ['a', 'breaks']) aws.put(key);
  aws.pass(5);
  await database.query(`ALTER TABLE reconciler.gap ADD CONSTRAINT broken CHECK (key <> 'breaks')`);
  expect(await tryRun()).toMatchObject({ exitCode: 1, sent: 0 });

  await database.query('ALTER TABLE reconciler.gap DROP CONSTRAINT broken');
  aws.put('0 later');
  aws.pass(5);
  await run();
  expect(sentKeys().sort()).toEqual(['0 later', 'a', 'breaks']);
});

test('a run that was left between two ranges by a kill is not taken for that of a living process', async () => {
  const aws = await startFakeAws();
  const { run, tryRun, sentKeys, query } = await engineFixture(aws);
  await run();
  aws.meddle(({ isListing }) => (isListing ? { status: 403 } : undefined));
  await tryRun();
  aws.meddle();
  await query(`
    UPDATE reconciler.run SET interrupted_at = NULL, started_at = now() - interval '5m'
    WHERE state = 'running' AND pipeline_id = (SELECT id FROM reconciler.pipeline WHERE name = $1)`);
  aws.pass(5);
  aws.put('later');
  aws.pass(5);
  await run();
  expect(sentKeys()).toEqual(['later']);
});

test('a process that stops while another still lists the run releases none of its findings', async () => {
  const aws = await startFakeAws({ pageSize: 1 });
  const { run, tryRun, sentKeys, gaps } = await engineFixture(aws, { storeTimeout: '1h' });
  // With this key listed, later runs take the bucket as one range.
  aws.put('z', 'x', 3600);
  await run();
  for (const key of ['a', 'b']) aws.put(key);
  aws.pass(5);
  aws.meddle(({ url }) => (url.searchParams.has('continuation-token') ? 'hang' : undefined));
  const stop = new AbortController();
  const listing = tryRun({}, { signal: stop.signal });
  await expect.poll(gaps).toHaveLength(1);
  // The first of these leaves the run at its time limit, and the second would send what that released.
  for (const _ of [1, 2]) await tryRun({ timeLimit: '1s' });
  expect(sentKeys()).toEqual([]);
  stop.abort();
  await listing;
});
