import { describe, expect, test } from 'vitest';
import { storeError } from '../harness/store-faults.js';
import { dated, useSubscribedBuckets } from '../harness/subscribed.js';

const setUp = useSubscribedBuckets();
const CREATED = ['s3:ObjectCreated:*'];
const REMOVED = ['s3:ObjectRemoved:*'];
const PICTURES = { events: CREATED, prefix: 'in/', suffix: '.jpg' };
const IN_2020 = dated('2020-01-01');

describe("only what the bucket's rule announces is sent", () => {
  test('by key, and only its folder is listed', async () => {
    const { lose, run, cli, sentKeys, problems } = await setUp({}, { rules: [PICTURES] });
    await lose('in/cat.jpg', 'in/notes.txt', 'hr/salaries.xlsx', 'thumbnails/cat.jpg');
    expect(await run({}, { dryRun: true })).toMatchObject({ sampleKeys: ['in/cat.jpg'] });
    expect(await run()).toMatchObject({ listed: 2, checked: 1 });
    expect(sentKeys()).toEqual(['in/cat.jpg']);
    expect(await problems()).toEqual([]);

    expect((await cli('status')).stdout).toContain('ObjectCreated:* of in/*.jpg to PRIMARY');
    expect((await cli('explain hr/salaries.xlsx')).stdout).toContain('No event was due');
    expect((await cli('doctor')).stdout).toMatch(/pass +notification rules/);
    expect((await cli('backfill --yes --force')).stderr).toContain("3 writes that the bucket's rule does not announce");
    expect(sentKeys()).toEqual(['in/cat.jpg', 'in/cat.jpg']);
  });

  test.each([
    [{ prefix: 'tenants/*/in/' }, ['tenants/a/in/x', 'tenants/a/b/in/x'], ['tenants/a/out/x']],
    [{ prefix: 'v?/' }, ['v1/x'], ['v10/x']],
    [{ prefix: 'a', suffix: 'a' }, ['aa'], ['a']],
    [{ prefix: '100%_/' }, ['100%_/x'], ['100xx/x']],
  ])("with MinIO's own reading of %j", async (filter, announced, others) => {
    const { put, lose, run, sentKeys } = await setUp({}, { rules: [{ events: CREATED, ...filter }] });
    await lose(...others);
    // Each resolves only once MinIO has sent its event.
    for (const key of announced) await put(key);
    await run();
    expect(sentKeys()).toEqual(announced.sort());
  });

  test('by kind: a rule for deletions sends no Put', async () => {
    const { lose, run, sent, problems } = await setUp({}, { rules: [{ events: REMOVED }] });
    await lose('k');
    await run();
    expect([sent(), await problems()]).toEqual([[], []]);
  });

  test('where a listing cannot tell Put from Copy it sends, under the name that the rule has', async () => {
    const { lose, run, sent } = await setUp({}, { rules: [{ events: ['s3:ObjectCreated:Copy'] }] });
    await lose('k');
    await run();
    expect(sent()).toMatchObject([{ eventName: 's3:ObjectCreated:Copy' }]);
  });

  test('a rule for multipart uploads alone sends no plain one', async () => {
    const { lose, run, sent } = await setUp({}, { rules: [{ events: ['s3:ObjectCreated:CompleteMultipartUpload'] }] });
    await lose('k');
    await run();
    expect(sent()).toEqual([]);
  });

  test("a drill's canary fits the rule", async () => {
    const { run, cli, sentKeys } = await setUp({}, { rules: [PICTURES] });
    await run();
    const drill = cli('drill');
    await expect.poll(async () => (await run()).sent).toBe(1);
    expect(await drill).toMatchObject({ code: 0 });
    expect(sentKeys()).toEqual([expect.stringMatching(/^in\/\.bucket-reconciler-drill\/.*\.jpg$/)]);
  });
});

describe('a rule that changes', () => {
  test('causes no flood when it is widened, and what it adds is checked from then on, whatever its time', async () => {
    const { lose, run, setRules, sentKeys } = await setUp({}, { rules: [PICTURES], older: ['other/ancient'] });
    await lose('other/before');
    await run();
    await setRules([{ events: CREATED }]);
    await lose('other/after');
    await run();
    await lose('other/back-dated', IN_2020);
    await run();
    await run({}, { full: true });
    expect(sentKeys()).toEqual(['other/after', 'other/back-dated']);
  });

  test('closes no real loss when it is narrowed, found or not', async () => {
    const { lose, run, setRules, sentKeys } = await setUp({}, { rules: [{ events: CREATED }] });
    await lose('other/found');
    await run({ mode: 'observe' });
    await lose('other/not yet found');
    await setRules([PICTURES]);
    await run();
    await lose('other/after');
    await lose('other/back-dated', IN_2020);
    await run();
    expect(sentKeys()).toEqual(['other/found', 'other/not yet found']);
  });

  test('closes no back-dated loss when it is narrowed, and a later change does not bring the old rule back', async () => {
    const { lose, run, setRules, sentKeys } = await setUp({ overlap: '0s' }, { rules: [{ events: CREATED }] });
    await run();
    const whileWide = dated(Date.now());
    await lose('other/tar', IN_2020);
    await setRules([PICTURES]);
    for (const _ of [1, 2]) await run();
    await lose('hr/salaries', whileWide);
    await setRules([PICTURES, { ...PICTURES, suffix: '.png' }]);
    await run();
    expect(sentKeys()).toEqual(['other/tar']);
  });

  test('sends nothing of the time between, when it is narrowed and widened again', async () => {
    const { lose, run, setRules, sentKeys } = await setUp({}, { rules: [{ events: CREATED }] });
    await run();
    await setRules([PICTURES]);
    await run();
    await lose('other/between');
    await run();
    await setRules([{ events: CREATED }]);
    for (const _ of [1, 2]) await run();
    expect(sentKeys()).toEqual([]);
  });

  test('sends no removal from before it announced removals', async () => {
    const made = await setUp({ events: 'created,removed' }, { rules: [{ events: CREATED }] });
    const { put, deliver, client, bucket, run, setRules, sentKeys } = made;
    for (const key of ['early', 'late']) await deliver(await put(key));
    await run();
    await client.removeObject(bucket, 'early');
    for (const _ of [1, 2]) await run();
    await setRules([{ events: [...CREATED, ...REMOVED] }]);
    await run();
    await client.removeObject(bucket, 'late');
    for (const _ of [1, 2, 3]) await run();
    expect(sentKeys()).toEqual(['late']);
  });

  test('stays in force when it disappears, which is a problem until it is back', async () => {
    const { lose, run, cli, setRules, sentKeys, problems } = await setUp({}, { rules: [PICTURES] });
    await run();
    await setRules([]);
    await lose('in/cat.jpg', 'hr/salaries.xlsx');
    await run();
    expect([sentKeys(), await problems()]).toEqual([['in/cat.jpg'], ['rule_missing']]);
    expect(await cli('status')).toMatchObject({
      code: 3,
      stdout: expect.stringContaining('notification rule is gone'),
    });
    await setRules([PICTURES]);
    await run();
    expect(await problems()).toEqual([]);
  });
});

const LISTING = { body: '<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>' };
const UNTOLD = [
  ['a denial', storeError(403, 'AccessDenied')],
  ['a 501', storeError(501, 'NotImplemented')],
  ['a listing', LISTING],
] as const;

describe('rules that cannot be read', () => {
  test.each([...UNTOLD, ['a 500', storeError(500, 'InternalError')]])(
    'after %s, the last known one counts',
    async (_, reply) => {
      const { lose, run, meddle, sentKeys, problems } = await setUp({}, { rules: [PICTURES] });
      await run();
      meddle(({ asksForRules }) => (asksForRules ? reply : undefined));
      await lose('in/cat.jpg', 'hr/salaries.xlsx');
      await run();
      expect([sentKeys(), await problems()]).toEqual([['in/cat.jpg'], []]);
    },
  );

  test.each(UNTOLD)(
    'after %s with none known, the settings count, and doctor does not say that there is none',
    async (_, reply) => {
      const { lose, run, cli, meddle, sentKeys, problems } = await setUp({ prefix: 'hr/' }, { rules: [PICTURES] });
      meddle(({ asksForRules }) => (asksForRules ? reply : undefined));
      await lose('in/cat.jpg', 'hr/x');
      await run();
      expect([sentKeys(), await problems()]).toEqual([['hr/x'], []]);
      expect((await cli('doctor')).stdout).toMatch(/UNVERIFIED +notification rules/);
    },
  );

  test('a passing failure with none known fails the turn, and so leaks nothing', async () => {
    const { lose, run, tryRun, meddle, sentKeys } = await setUp({}, { rules: [PICTURES] });
    await lose('in/cat.jpg', 'hr/salaries.xlsx');
    meddle(({ asksForRules }) => (asksForRules ? storeError(500, 'InternalError') : undefined));
    expect(await tryRun()).toMatchObject({ ok: false, error: expect.stringContaining('s3:GetBucketNotification') });
    meddle();
    await run();
    expect(sentKeys()).toEqual(['in/cat.jpg']);
  });

  test('a named bucket that never had one goes by its settings', async () => {
    const { lose, run, sentKeys, problems } = await setUp({}, { rules: [] });
    await lose('k');
    await run();
    expect([sentKeys(), await problems()]).toEqual([['k'], []]);
  });
});

describe('several targets', () => {
  const RULES = [PICTURES, { events: CREATED, target: 'OTHER' }];

  test.each([
    ['PRIMARY', ['in/cat.jpg'], 'dismissed'],
    ['OTHER', ['hr/x', 'in/cat.jpg'], 'repaired'],
  ])('what only some announce waits, until minioTarget names %s', async (minioTarget, sent, state) => {
    const { lose, run, cli, gaps, sentKeys, problems } = await setUp({}, { rules: RULES });
    await lose('in/cat.jpg', 'hr/x');
    expect(await run()).toMatchObject({ sent: 1, withheld: expect.stringContaining('status') });
    expect([sentKeys(), await problems()]).toEqual([['in/cat.jpg'], ['target_ambiguous']]);
    expect((await cli('status')).stdout).toContain('Name it in minioTarget. The targets are OTHER and PRIMARY.');

    await run({ minioTarget });
    expect([sentKeys(), await problems()]).toEqual([sent, []]);
    expect((await gaps())[0]).toMatchObject({ key: 'hr/x', state });
  });

  test.each([
    ['was there before', [RULES, RULES.slice(1)]],
    ['comes later', [[], RULES.slice(1)]],
  ])("when a target's rule goes, that of another which %s is not taken for it", async (_, changes) => {
    const { lose, run, setRules, sentKeys, problems } = await setUp({}, { rules: [PICTURES] });
    for (const rules of changes) await run().then(() => setRules(rules));
    await lose('in/cat.jpg', 'hr/x');
    await run();
    expect([sentKeys(), await problems()]).toEqual([['in/cat.jpg'], ['rule_missing', 'target_ambiguous']]);
    await run({ minioTarget: 'OTHER' });
    expect([sentKeys(), await problems()]).toEqual([['hr/x', 'in/cat.jpg'], []]);
  });

  test('a rule that moves to another target as it is needs no setting', async () => {
    const { lose, run, setRules, sentKeys, problems } = await setUp({}, { rules: [PICTURES] });
    await run();
    await setRules([{ ...PICTURES, target: 'OTHER' }]);
    await lose('in/cat.jpg', 'hr/x');
    await run();
    expect([sentKeys(), await problems()]).toEqual([['in/cat.jpg'], []]);
  });

  test("a minioTarget that has no rule holds the pipeline, and is not given another target's keys", async () => {
    const { lose, tryRun, sent, problems } = await setUp({ minioTarget: 'primary' }, { rules: [PICTURES] });
    await lose('hr/x');
    expect(await tryRun()).toMatchObject({ exitCode: 1 });
    expect([sent(), await problems()]).toEqual([[], ['held']]);
  });
});

describe('removals, without the setting events', () => {
  test('a lost delete marker is sent once the ledger has had a removal', async () => {
    const { put, remove, deliver, run, sent } = await setUp({}, { versioned: true });
    for (const key of ['a', 'b']) await deliver(await put(key));
    await remove('a');
    expect(await run()).toMatchObject({ gaps: 0 });
    await deliver(await remove('b'));
    await run();
    expect(sent()).toMatchObject([{ eventName: 's3:ObjectRemoved:DeleteMarkerCreated', s3: { object: { key: 'a' } } }]);
  });

  test.each([
    ['created,removed', ['a', 'new'], 'repaired'],
    ['created', ['new'], 'dismissed'],
  ])('an inferred one waits, as a problem with both choices, until events is %s', async (events, sent, state) => {
    const { put, remove, lose, deliver, run, cli, gaps, sentKeys, problems } = await setUp();
    for (const key of ['a', 'b']) await deliver(await put(key));
    await remove('a');
    await deliver(await remove('b'));
    await lose('new');
    for (const _ of [1, 2, 3]) await run();
    expect([sentKeys(), await problems()]).toEqual([['new'], ['removals_undecided']]);
    expect((await cli('status')).stdout).toMatch(/set events to created,removed\..* set it to created\./);
    await cli('resume');
    expect(await run()).toMatchObject({ sent: 0 });

    await run({ events });
    expect([sentKeys(), await problems()]).toEqual([sent, []]);
    expect((await gaps())[0]).toMatchObject({ key: 'a', state });
  });

  test('one that waits is closed when its event turns up after all', async () => {
    const { put, remove, deliver, run, gaps, problems } = await setUp();
    for (const key of ['a', 'b']) await deliver(await put(key));
    const late = await remove('a');
    await deliver(await remove('b'));
    for (const _ of [1, 2]) await run();
    await deliver(late);
    await run();
    expect([await gaps(), await problems()]).toMatchObject([[{ state: 'late' }], []]);
  });
});

test('a bulk delete holds only the removals, however it compares with holdAbove', async () => {
  const made = await setUp({ events: 'created,removed', maxRemovals: 1, holdAbove: 2 });
  const { put, remove, lose, deliver, run, tryRun, cli, sentKeys, problems } = made;
  for (const key of 'abc') await deliver(await put(key));
  for (const key of 'abc') await remove(key);
  await run();
  await lose('new');
  expect(await tryRun()).toMatchObject({ exitCode: 1, error: expect.stringContaining('inferred removals are held') });
  expect([sentKeys(), await problems()]).toEqual([['new'], ['held']]);
  await cli('resume');
  await run();
  expect([sentKeys(), await problems()]).toEqual([['a', 'b', 'c', 'new'], []]);
});

test('switching versioning on drops no removal, undecided or unnoticed, and invents none', async () => {
  const { put, remove, deliver, run, setVersioning, sentKeys } = await setUp({ events: 'created,removed' });
  for (const key of ['undecided', 'unnoticed', 'stays', 'marked later']) await deliver(await put(key));
  await remove('undecided');
  await run();
  await remove('unnoticed');
  await setVersioning('Enabled');
  await run();
  await deliver(await remove('marked later'));
  for (const _ of [1, 2, 3]) await run();
  expect(sentKeys()).toEqual(['undecided', 'unnoticed']);
});
