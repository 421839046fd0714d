import { describe, expect, test } from 'vitest';
import { EMPTY, NOT_FOUND, useConsumerFixtures } from '../harness/consumer-fixture.js';

const setUp = useConsumerFixtures();

describe('a 404', () => {
  test.each(['created', 'created,removed'])('closes no gap while the listing shows it, with %s', async (events) => {
    const { put, run, tryRun, meddle, gaps } = await setUp([], { events });
    await put('k');
    meddle(({ key }) => (key ? NOT_FOUND : undefined));
    expect(await tryRun()).toMatchObject({ superseded: 0, error: expect.stringContaining('the store lists "k"') });
    expect(await gaps()).toMatchObject([{ state: 'open' }]);
    meddle();
    expect(await run()).toMatchObject({ sent: 1 });
  });

  test('is not believed while MinIO says that it is degraded, which shows in health', async () => {
    const { put, run, tryRun, denyAll, gaps, sent, health } = await setUp(['delivered']);
    await put('lost');
    await run({ mode: 'observe' });
    denyAll({ status: 503 });
    for (let runs = 0; runs < 3; runs++)
      expect(await tryRun({ maxInterval: '1ms' })).toMatchObject({ error: expect.stringContaining('degraded') });
    expect(await gaps()).toMatchObject([{ key: 'lost', state: 'open' }]);
    expect(sent()).toEqual([]);
    expect((await health()).problems).toContain('removals_unchecked');
  });

  test('sends no removal that was found before MinIO said so', async () => {
    const { run, tryRun, runTwice, denyAll, sent } = await setUp(['k']);
    await run();
    denyAll();
    expect(await runTwice({ mode: 'observe' })).toMatchObject({ gaps: 1 });
    denyAll({ status: 503 });
    await tryRun();
    expect(sent()).toEqual([]);
  });

  test('that comes by chance for an unlisted key sends nothing, and is not taken for a hidden object', async () => {
    const { run, tryRun, denyAll, meddle, sent, health } = await setUp(['k']);
    await run();
    denyAll();
    await run();
    let heads = 0;
    meddle(({ key, query }) => (query ? EMPTY : key && heads++ % 3 > 0 ? NOT_FOUND : undefined));
    for (let runs = 0; runs < 4; runs++)
      expect(await tryRun({ maxInterval: '1ms' })).toMatchObject({ error: expect.stringContaining('only at times') });
    expect([sent(), (await health()).problems]).toEqual([[], expect.arrayContaining(['removals_unchecked'])]);
    meddle();
    await run();
  });

  test('is believed behind a proxy that keeps the health route to itself', async () => {
    const { run, runTwice, denyAll } = await setUp(['k']);
    await run();
    denyAll({ status: 403 });
    expect(await runTwice()).toMatchObject({ sent: 1 });
  });
});

describe('an earlier verdict', () => {
  test('does not let the same flood past maxRemovals', async () => {
    const { run, tryRun, runTwice, denyAll, meddle, resume, sent } = await setUp(['a', 'b', 'c'], { maxRemovals: 2 });
    await run();
    for (const runsBeforeResume of [0, 1, 0]) {
      denyAll();
      expect(await runTwice()).toMatchObject({ gaps: 3, error: expect.stringContaining('maxRemovals') });
      meddle();
      await (runsBeforeResume ? tryRun().then(resume) : resume().then(() => run()));
    }
    expect(sent()).toEqual([]);
  });

  test('does not let a flood of corrections past holdAbove', async () => {
    const { put, run, tryRun, runTwice, denyAll, meddle } = await setUp([]);
    for (const key of ['a', 'b', 'c']) await put(key);
    await run();
    denyAll();
    await runTwice();
    meddle();
    expect(await tryRun({ holdAbove: 2 })).toMatchObject({ gaps: 3, sent: 0, ok: false });
  });

  test('on a removal ends when the object is seen again', async () => {
    const { remove, run, runTwice, denyAll, meddle, dismiss, sentKeys } = await setUp(['k']);
    await run();
    denyAll();
    await runTwice({ mode: 'observe' });
    await dismiss();
    expect(await runTwice()).toMatchObject({ gaps: 0, sent: 0 });

    meddle();
    await run();
    await remove('k');
    await runTwice();
    expect(sentKeys()).toEqual(['k']);
  });

  test('on a removal ends when a full run finds the object by HEAD alone', async () => {
    const { put, remove, hear, run, runTwice, meddle, dismiss, sentKeys } = await setUp(['a/b']);
    await hear(await put('a'));
    meddle(({ key }) => (key ? NOT_FOUND : undefined));
    expect(await runTwice({ mode: 'observe' })).toMatchObject({ gaps: 1 });
    await dismiss();

    meddle();
    await run({}, { full: true });
    await remove('a/b');
    await runTwice();
    expect(sentKeys()).toEqual(['a/b']);
  });

  test('on a creation hides no later false removal, and one on its correction stands', async () => {
    const { put, run, runTwice, denyAll, meddle, dismiss } = await setUp([]);
    await put('k');
    await run({ mode: 'observe' });
    await dismiss();
    denyAll();
    expect(await runTwice()).toMatchObject({ sent: 1 });
    meddle();
    expect(await run({ mode: 'observe' })).toMatchObject({ gaps: 1 });
    await dismiss();
    expect(await run()).toMatchObject({ gaps: 0, sent: 0 });
  });
});
