import { expect, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { printedCommand, putAt } from '../harness/on-call.js';

const cliFixture = useCliFixtures();

test('it says what it skips, and the printed commands send that', async () => {
  const fixture = await cliFixture();
  const { cli, put, reconcile, queue } = fixture;
  await Promise.all([putAt(fixture, "-it's\u001b old", '2020-01-01T00:00:00Z'), put('dismissed')]);
  await Promise.all([cli(['baseline']), reconcile([], { RECONCILER_MODE: 'observe' })]);
  await cli(['gaps', 'dismiss', '--state', 'open', '--reason', 'too hasty']);

  const [backfill, explained, young] = await Promise.all([
    cli(['backfill']),
    cli(['explain', '--', "-it's\u001b old"]),
    cli(['backfill'], { RECONCILER_GRACE: '14m' }),
  ]);
  expect(backfill).toMatchObject({ code: 0, stdout: expect.stringContaining('nothing to send') });
  expect(backfill.stderr).toMatch(/1 write that "baseline" took.*\n.*1 write whose gap is dismissed/);
  expect(young.stderr).toContain('younger than the grace: 1 write');
  await cli(printedCommand(backfill.stderr, 'gaps retry'));
  // The run goes first: until it has stored its mode, a backfill would still observe.
  await reconcile();
  await cli([...printedCommand(explained.stdout, 'backfill --force'), '--yes']);
  expect((await queue.keys()).sort()).toEqual(["-it's\u001b old", 'dismissed']);
});

test.each([false, true])(
  'a key list finds what MinIO hides, and reports what does not exist; versioned: %s',
  async (versioned) => {
    const { cli, put, queue, bucket } = await cliFixture({ versioned, env: { RECONCILER_PREFIX: 'in/' } });
    await put('in/a');
    await Promise.all(['in/a/hidden', 'in/a-unasked', 'in/padded', 'in/padded ', 'in/=é'].map((key) => put(key)));
    const list = `s3://${bucket}/in/a/hidden\r\n\r\nin/padded \r\n  in/=é\r\nin/absent\r\nout/side\r\n`;

    const { code, stderr } = await cli(['backfill', '--keys-from', '-', '--yes'], {}, list);
    expect(code).toBe(1);
    expect(stderr).toContain('Key does not exist: in/absent\nKey is outside the filter: out/side\n');
    expect((await queue.keys()).sort()).toEqual(['in/=é', 'in/a/hidden', 'in/padded ']);
    expect((await cli(['explain', 'in/a/hidden'])).stdout).toMatch(/accepted by the sink\n.*\n.*out of listings/);
  },
);

test('wrong usage and brakes are refused before anything is stored', async () => {
  const { cli, put, db } = await cliFixture({ env: { RECONCILER_PREFIX: 'in/' } });
  await Promise.all([put('in/a'), cli(['pause'])]);
  const refusals: [string[], number, string][] = [
    [['--from', '03/04/2026'], 2, 'ambiguous'],
    [['--from', '2999-01-01'], 2, 'a backfill ends by'],
    [['--prefix', 'out/'], 2, 'outside pipeline'],
    [['--rate', '0'], 2, 'events a second'],
    [['--resume', '7'], 2, 'no backfill 7'],
    [[], 1, 'is paused'],
  ];
  const outcomes = await Promise.all(refusals.map(([args]) => cli(['backfill', '--yes', ...args])));
  expect(outcomes).toMatchObject(refusals.map(([, code, text]) => ({ code, stderr: expect.stringContaining(text) })));
  expect(await db.query('SELECT FROM reconciler.runs')).toEqual([]);
});
