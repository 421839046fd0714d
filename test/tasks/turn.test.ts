import { expect, test } from 'vitest';
import { useFaultyFixtures } from '../harness/faulty-fixture.js';
import { storeError } from '../harness/store-faults.js';
import { sharedMinio } from '../services/minio.js';

const faultyFixture = useFaultyFixtures();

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
