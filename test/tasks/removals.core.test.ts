import { expect, test } from 'vitest';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { stateAfter } from '../harness/ordering-consumer.js';
import { useTappedMinio } from '../harness/tapped-minio.js';

const engineFixture = useEngineFixtures();
const tappedBucket = useTappedMinio();

async function setUp(keys: string[], settings = {}) {
  const source = await tappedBucket();
  const cliFixture = { ...source, ...(await engineFixture(source, { events: 'created,removed', ...settings })) };
  const created = [];
  for (const key of keys) created.push(await source.put(key));
  await cliFixture.deliver({ Records: created });
  return { ...cliFixture, created };
}

test('a lost delete of the first and of the last key is sent by the second run that misses them, once', async () => {
  const { created, remove, run, sent, gaps } = await setUp(['a', 'm', 'z']);
  await run();
  await remove('a');
  await remove('z');

  expect(await run()).toMatchObject({ gaps: 0, sent: 0 });
  expect(await run()).toMatchObject({ gaps: 2, sent: 2, worstLatencySeconds: null });
  expect(await run()).toMatchObject({ gaps: 0, sent: 0 });

  expect(Object.keys(stateAfter([...sent(), ...created]))).toEqual(['m']);
  const { eTag, sequencer } = created[0].s3.object;
  const removal = sent().find(({ s3 }) => s3.object.key === 'a');
  expect(removal).toMatchObject({
    eventName: 's3:ObjectRemoved:Delete',
    responseElements: { 'x-reconciler-ends': eTag },
  });
  expect(BigInt(`0x${removal.s3.object.sequencer}`)).toBe(BigInt(`0x${sequencer}`) + 1n);
  expect(await gaps()).toMatchObject(
    ['a', 'z'].map((key) => ({ key, kind: 'removed', state: 'repaired', latency_is_bound: true })),
  );
});

test('the only key of a bucket, created and deleted between two runs, is reported removed', async () => {
  const { created, remove, run, sent } = await setUp(['brief']);
  await remove('brief');
  await run();
  expect(await run()).toMatchObject({ listed: 0, sent: 1 });
  expect(stateAfter([...created, ...sent()])).toEqual({});
});

test('a/b, which MinIO hides once a exists, is not reported removed until it is', async () => {
  const { put, remove, deliver, run, sentKeys } = await setUp(['a/b']);
  await run();
  await deliver(await put('a'));
  for (let runs = 0; runs < 3; runs++) expect(await run()).toMatchObject({ listed: 1, gaps: 0, sent: 0 });

  await remove('a/b');
  await run();
  await run();
  expect(sentKeys()).toEqual(['a/b']);
});

test('a delivered delete, also a late one, is not sent again', async () => {
  const { remove, deliver, run, gaps, sent } = await setUp(['prompt', 'slow', 'slower']);
  await run();
  await deliver(await remove('prompt'));
  const [slow, slower] = [await remove('slow'), await remove('slower')];
  await run();
  await deliver(slow);
  expect(await run({ mode: 'observe' })).toMatchObject({ gaps: 1 });
  await deliver(slower);
  await run();
  await run();

  expect(sent()).toEqual([]);
  expect(await gaps()).toMatchObject([{ key: 'slower', state: 'late' }]);
});

test('a newer creation cancels a removal that was found, whether or not its event arrived', async () => {
  const { put, remove, deliver, run, gaps, sent } = await setUp(['announced', 'silent']);
  await remove('announced');
  await remove('silent');
  await run();
  expect(await run({ mode: 'observe' })).toMatchObject({ gaps: 2 });
  await deliver(await put('announced'));
  await put('silent');

  expect(await run()).toMatchObject({ superseded: 2, sent: 1 });
  expect(sent()).toMatchObject([{ eventName: 's3:ObjectCreated:Put', s3: { object: { key: 'silent' } } }]);
  expect((await gaps()).filter(({ kind }) => kind === 'removed')).toMatchObject(Array(2).fill({ state: 'superseded' }));
});

test('a removal that arrives after the key was written again sorts before that write', async () => {
  const { created, put, remove, run, sent } = await setUp(['k']);
  await remove('k');
  await run();
  expect(await run()).toMatchObject({ sent: 1 });
  const again = await put('k', 'new');
  expect(stateAfter([...created, again, ...sent()])).toEqual({ k: again.s3.object.eTag });
});

test('a key that came back and went again gets the whole wait anew', async () => {
  const { put, remove, deliver, run } = await setUp(['k']);
  await remove('k');
  await run();
  await deliver(await put('k', 'again'));
  await remove('k');

  expect(await run()).toMatchObject({ gaps: 0 });
  expect(await run()).toMatchObject({ gaps: 1, sent: 1 });
});

test('nothing is inferred unless removals are reconciled, nor for a key that went before they were', async () => {
  const { remove, run, sentKeys } = await setUp(['before', 'since'], { events: 'created' });
  await run();
  await remove('before');
  await run();
  await run();
  const enabled = { events: 'created,removed' };
  await run(enabled);
  await remove('since');
  await run(enabled);
  await run(enabled);
  expect(sentKeys()).toEqual(['since']);
});

test('keys that a narrowed filter leaves out are not taken for removed', async () => {
  const { run, sent } = await setUp(['in/a.jpg', 'in/b.txt', 'out/c.jpg']);
  await run();
  for (let runs = 0; runs < 3; runs++) await run({ prefix: 'in/', suffix: '.jpg' });
  expect(sent()).toEqual([]);
});
