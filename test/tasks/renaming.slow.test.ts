import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { reconcile } from '../../lib/index.js';
import { dated, useSubscribedBuckets } from '../harness/subscribed.js';
import { temporaryDirectory } from '../services/process.js';

// A pipeline that gets a new name causes neither a flood nor a hole.

const setUp = useSubscribedBuckets();
const numbered = (amount: number) => Array.from({ length: amount }, (_, n) => `k${n + 100}`);

test('it sends what its last window lost, and what was found and unsent, and nothing else', async () => {
  const made = await setUp({ events: 'created,removed' }, { older: ['before coverage'] });
  const { put, remove, lose, deliver, run, sentKeys, bucket } = made;
  for (const key of ['delivered', 'removed']) await deliver(await put(key));
  await lose('repaired');
  await run();
  await lose('unsent');
  await run({ mode: 'observe' });
  await deliver(await put('delivered in the last window'));
  await lose('lost in the last window');
  await lose('back-dated in the last window', dated('2020-01-01'));
  await remove('removed');

  for (const _ of [1, 2, 3]) await run({ name: `${bucket}-new` });
  expect(sentKeys()).toEqual([
    'back-dated in the last window',
    'lost in the last window',
    'removed',
    'repaired',
    'unsent',
  ]);
});

test('it keeps a pause', async () => {
  const { lose, run, cli, sent, bucket } = await setUp();
  await run();
  await cli('pause');
  await lose('k');
  expect(await run({ name: `${bucket}-new` })).toMatchObject({
    gaps: 1,
    withheld: expect.stringContaining('paused'),
  });
  expect(sent()).toEqual([]);
});

test('it is a new one if its sink is another', async () => {
  const { lose, run, sink, sent, bucket } = await setUp();
  await run();
  await lose('k');
  await run({ name: `${bucket}-new`, webhookUrl: `${sink.url}/another` });
  expect(sent()).toEqual([]);
});

test.each([
  [
    'both are renamed',
    [
      { name: 'a2', prefix: 'a/' },
      { name: 'b2', prefix: 'b/' },
    ],
  ],
  ['one takes the place of both', [{ name: 'both' }]],
])('two pipelines of one bucket lose nothing when %s', async (_, renamed) => {
  const { lose, settings, bucket, sentKeys } = await setUp({ prefix: 'a/' });
  const config = join(temporaryDirectory(), 'config.yaml');
  async function turn(entries) {
    const pipelines = entries.map(({ name, prefix = '' }) => ({ name: bucket + name, prefix }));
    writeFileSync(config, JSON.stringify({ ...settings, pipelines }));
    expect((await reconcile({ config })).map(({ error }) => error)).toEqual(entries.map(() => null));
  }
  const former = [
    { name: '', prefix: 'a/' },
    { name: 'b', prefix: 'b/' },
  ];
  await turn(former);
  await lose('a/repaired', 'b/repaired');
  await turn(former);
  await lose('a/lost', 'b/lost');
  for (const _ of [1, 2]) await turn(renamed);
  expect(sentKeys()).toEqual(['a/lost', 'a/repaired', 'b/lost', 'b/repaired']);
});

test('a second job with other keys takes nothing over', async () => {
  const { lose, run, cli, sentKeys, bucket } = await setUp({ prefix: 'a/' });
  await run();
  await cli('pause');
  const second = { name: `${bucket}-b`, prefix: 'b/' };
  await run(second);
  await lose('b/k');
  await run(second);
  expect(sentKeys()).toEqual(['b/k']);
});

test.each(['backfill --yes --prefix old', 'baseline'])(
  '%s under the new name hides no loss, and ends no pause',
  async (command) => {
    const { lose, run, cli, sentKeys, bucket } = await setUp({}, { older: ['old'] });
    const renamed = { name: `${bucket}-new` };
    await run();
    await cli('pause');
    await lose('lost');
    await cli(command, renamed);
    await run(renamed);
    expect(sentKeys()).toEqual([]);
    await cli('resume', renamed);
    await run(renamed);
    expect(sentKeys()).toContain('lost');
  },
);

test('a removal that was dismissed stays unsent', async () => {
  const { put, remove, deliver, run, cli, sent, bucket } = await setUp({ events: 'created,removed' });
  await deliver(await put('k'));
  await remove('k');
  for (const _ of [1, 2]) await run({ mode: 'observe' });
  expect((await cli('gaps dismiss --state open --reason false')).stdout).toContain('dismissed 1 gap');
  for (const _ of [1, 2, 3]) await run({ name: `${bucket}-new` });
  expect(sent()).toEqual([]);
});

test('a feed that still records under the old name leaves the new one unfed', async () => {
  const { put, lose, deliver, run, tryRun, sent, bucket } = await setUp();
  const renamed = { name: `${bucket}-new` };
  await deliver(await put('first'));
  await run();
  await lose(...numbered(25).map((key) => `lost/${key}`));
  expect(await run(renamed)).toMatchObject({ sent: 25 });
  for (const key of numbered(25)) await deliver(await put(key));
  expect(await tryRun(renamed)).toMatchObject({ exitCode: 1 });
  expect(sent()).toHaveLength(45);
});

test('gaps that an unfed ledger holds stay held until resume', async () => {
  const { put, lose, deliver, run, tryRun, cli, sent, bucket } = await setUp();
  const renamed = { name: `${bucket}-new` };
  await lose(...numbered(25));
  await tryRun();
  await deliver(await put('first'));
  expect(await tryRun(renamed)).toMatchObject({ sent: 0, error: expect.stringContaining('had any event') });
  await cli('resume', renamed);
  await run(renamed);
  expect(sent()).toHaveLength(25);
});

test('going back to the old name repeats nothing that was delivered under the new one', async () => {
  const { lose, run, sentKeys, bucket } = await setUp();
  await run();
  await lose('repaired');
  await run({ name: `${bucket}-new` });
  await lose('lost');
  await run();
  expect(sentKeys()).toEqual(['lost', 'repaired']);
});
