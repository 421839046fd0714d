import { describe, expect, test } from 'vitest';
import { loadConfig } from '../../lib/config/load.js';
import { routeMessage } from '../../lib/feed/route.js';
import { minioRecord } from '../harness/records.js';
import { useSubscribedBuckets } from '../harness/subscribed.js';

const setUp = useSubscribedBuckets();
const KEYS = ['a.jpg', 'a.pdf', 'a.txt', 'invoices/1.pdf', 'invoices/tmp/2.pdf', 'x/in/3.pdf'];

test.each([
  [{ suffix: '*.pdf' }, ['a.pdf', 'invoices/1.pdf', 'invoices/tmp/2.pdf', 'x/in/3.pdf']],
  [{ suffix: '.txt, *.jpg' }, ['a.jpg', 'a.txt']],
  [{ prefix: 'invoices/*' }, ['invoices/1.pdf', 'invoices/tmp/2.pdf']],
  [{ prefix: '*/in/' }, ['x/in/3.pdf']],
  [{ excludePrefixes: 'a.,*/tmp/' }, ['invoices/1.pdf', 'x/in/3.pdf']],
])('%j means the same to a run, its removals and the relay', async (filter, taken) => {
  const { put, remove, run, config, bucket, sentKeys } = await setUp({ events: 'created,removed', ...filter });
  for (const key of KEYS) await put(key);
  await run();
  expect(sentKeys()).toEqual(taken);
  for (const key of KEYS) await remove(key);
  for (const _ of [1, 2]) await run();
  expect(sentKeys()).toEqual([...taken, ...taken].sort());

  const { pipelines } = await config();
  expect(KEYS.filter((key) => routeMessage(minioRecord(bucket, key), pipelines, 'all').routed.length > 0)).toEqual(
    taken,
  );
});

test.each([
  [{ prefix: '"in/"' }, /is "\\"in\/\\"": it has quotes/],
  [{ suffix: "'.pdf'" }, /is "'.pdf'": it has quotes/],
  [{ prefix: 'in/\r' }, /is "in\/\\r": it holds a carriage return/],
  [{ suffix: '.pdf\r' }, /carriage return/],
  [{ excludePrefixes: '"tmp/,old/"' }, /it has quotes/],
  [{ prefix: 's3://b/in/' }, /it is a URL/],
  [{ suffix: '*.{pdf,jpg}' }, /commas alone/],
  [{ suffix: '.pdf;.jpg' }, /commas alone/],
  [{ prefix: 'in/a/', excludePrefixes: 'in/' }, /leaves out every key/],
])('%j is refused, with the text and the cause', async (filter, message) => {
  await expect(loadConfig({ overrides: { bucket: 'b', ...filter } })).rejects.toThrow(message);
});

describe('a filter that takes in nothing is a problem', () => {
  test.each([
    [(bucket) => `${bucket}/in/`, /starts with the bucket's name: write it as "in\/"/],
    [(bucket) => `${bucket}/`, /starts with the bucket's name: leave it out/],
    [() => 'in/ ', /has a space at one end/],
  ])('when its prefix has a slip', async (prefixOf, message) => {
    const { lose, run, cli, bucket, problems } = await setUp();
    await lose('in/k');
    const prefix = prefixOf(bucket);
    await run({ prefix });
    expect(await problems()).toEqual(['filter_mismatch']);
    for (const command of ['status', 'doctor'])
      expect(await cli(command, { prefix })).toMatchObject({ code: 3, stdout: expect.stringMatching(message) });
    await run();
    expect(await problems()).toEqual([]);
  });

  test.each([
    [(bucket) => `${bucket}/hr/`, /excluded prefix .* starts with the bucket's name/],
    [() => '/hr/', /starts with a slash: write it as "hr\/"/],
    [() => 'in/', /except under in\/.*announces only/],
  ])('and so is an exclusion that leaves out nothing, or all', async (excludedOf, message) => {
    const { run, cli, bucket, problems } = await setUp({}, { rules: [{ prefix: 'in/' }] });
    await run({ excludePrefixes: excludedOf(bucket) });
    expect(await problems()).toEqual(['filter_mismatch']);
    expect((await cli('status')).stdout).toMatch(message);
  });

  test("but not when keys do start with the bucket's name", async () => {
    const { lose, run, bucket, problems } = await setUp();
    await lose('in/k', `${bucket}/in/k`);
    await run({ prefix: `${bucket}/in/` });
    expect(await problems()).toEqual([]);
  });

  test("when it has nothing in common with the bucket's rule", async () => {
    const rules = [{ events: ['s3:ObjectCreated:*'], prefix: 'invoices/' }];
    const { run, cli, problems } = await setUp({ prefix: 'invoces/' }, { rules });
    await run();
    expect(await problems()).toEqual(['filter_mismatch']);
    expect((await cli('status')).stdout).toMatch(/invoces\/\*.*invoices\/\*/);
  });
});

test('doctor takes the rule in/* for as wide as the prefix in/', async () => {
  const { cli } = await setUp({ prefix: 'in/' }, { rules: [{ events: ['s3:ObjectCreated:*'], prefix: 'in/*' }] });
  expect((await cli('doctor')).stdout).toMatch(/pass +notification rules/);
});

test('gaps that narrowed settings leave out are closed unsent, removals too, and come back if they are widened', async () => {
  const wide = { events: 'created,removed' };
  const { put, remove, deliver, lose, run, gaps, sentKeys, problems } = await setUp(wide);
  await deliver(await put('a/removed'));
  await remove('a/removed');
  await lose('a/new', 'b/new');
  for (const _ of [1, 2]) await run({ mode: 'observe' });

  await run({ prefix: 'a/', events: 'created' });
  expect([sentKeys(), await problems()]).toEqual([['a/new'], []]);
  const closed = { state: 'dismissed', reason: 'the settings no longer take it in' };
  expect(await gaps()).toMatchObject([{ state: 'repaired' }, closed, closed]);

  for (const _ of [1, 2]) await run();
  expect(sentKeys()).toEqual(['a/new', 'a/removed', 'b/new']);
});

test('an exhausted gap that the settings leave out no longer makes the pipeline unhealthy', async () => {
  const { lose, run, tryRun, sink, problems } = await setUp({ maxAttempts: 1 });
  await lose('b/refused');
  sink.behave(() => ({ status: 400 }));
  await tryRun();
  expect(await problems()).toEqual(['gaps_exhausted']);
  await run({ prefix: 'a/' });
  expect(await problems()).toEqual([]);
});
