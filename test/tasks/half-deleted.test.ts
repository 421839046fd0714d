import { describe, expect, test } from 'vitest';
import { etagOf, NOT_FOUND, useConsumerFixtures } from '../harness/consumer-fixture.js';

// A DELETE that MinIO refuses while two of four drives are out leaves the object on those two. With one of them back,
// the store says that it is sound, and denies the object. With both back, every listing shows it, but HEAD finds it only
// by chance: nearly always or hardly ever, by which drives have it.

const setUp = useConsumerFixtures();

describe('an object that is listed again after its removal was sent', () => {
  async function setUpRemoved() {
    const fixture = await setUp(['k']);
    await fixture.run();
    fixture.denyAll();
    expect(await fixture.runTwice()).toMatchObject({ sent: 1 });
    return { ...fixture, truth: { k: etagOf(fixture.heard[0]) } };
  }

  test.each([1, 8])('is announced by that run, though HEAD first denies it %i times', async (denials) => {
    const { run, meddle, truth, expectBothConsumersToHave } = await setUpRemoved();
    let heads = 0;
    meddle(({ key }) => (key && heads++ < denials ? NOT_FOUND : undefined));
    expect(await run()).toMatchObject({ gaps: 1, sent: 1 });
    expectBothConsumersToHave(truth);
  });

  test('fails every run, and is unhealthy, until HEAD finds it', async () => {
    const { run, tryRun, meddle, health, truth, expectBothConsumersToHave } = await setUpRemoved();
    meddle(({ key }) => (key ? NOT_FOUND : undefined));
    const failure = { sent: 0, superseded: 0, error: expect.stringContaining('the store lists "k"') };
    expect(await tryRun()).toMatchObject(failure);
    expect((await health()).problems).toEqual(['correction_failing']);
    expect(await tryRun({}, { full: true })).toMatchObject(failure);
    meddle();
    await run();
    expect(await health()).toMatchObject({ healthy: true });
    expectBothConsumersToHave(truth);
  });
});

test('a removal that waited is not sent once the store lists the object again, though HEAD denies it', async () => {
  const { run, runTwice, denyAll, meddle, gaps, sent } = await setUp(['k']);
  await run();
  denyAll();
  expect(await runTwice({ mode: 'observe' })).toMatchObject({ gaps: 1 });
  meddle(async ({ key, query }) => {
    // The drain is at the gap before the run's listing gets to its key, as in any large bucket.
    if (query && query.get('prefix') !== 'k') await expect.poll(gaps).not.toMatchObject([{ state: 'open' }]);
    return key ? NOT_FOUND : undefined;
  });
  await run();
  expect(sent()).toEqual([]);
  expect(await gaps()).toMatchObject([{ state: 'superseded' }]);
});
