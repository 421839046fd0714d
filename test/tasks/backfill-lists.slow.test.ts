import { readFileSync } from 'node:fs';
import { beforeAll, expect, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { putAt } from '../harness/on-call.js';

const cliFixture = useCliFixtures();
const THREE = ['in/c++.txt', 'in/plain.csv', 'in/q1 report.csv'];
let fixture;

beforeAll(async () => {
  fixture = await cliFixture();
  await Promise.all(
    [...THREE, 'plain.csv', 'in/x y.csv', 'in/x+y.csv'].map((key) => putAt(fixture, key, '2020-01-01T00:00:00Z')),
  );
});

async function dryRun(name: string, ...flags: string[]) {
  const list = readFileSync(`test/engine/samples/key-lists/${name}`, 'utf8').replace(/\bfiles\b/g, fixture.bucket);
  const outcome = await fixture.cli(['backfill', '--dry-run', '--keys-from', '-', ...flags], {}, list);
  return { ...outcome, keys: outcome.stdout.split('\n').filter(Boolean).sort() };
}

test.each([
  ['aws-keys-array.json', [], THREE],
  ['athena-path.csv', [], THREE],
  ['name-and-path.csv', [], ['in/plain.csv']],
  ['athena-twin.csv', ['--keys-encoded'], ['in/x y.csv']],
  ['batch-manifest.csv', ['--keys-encoded', '--key-column', '2'], THREE],
])('%s names its objects', async (name, flags, keys) => {
  expect(await dryRun(name, ...flags)).toMatchObject({ code: 0, keys });
});

test('a folder among keys is skipped with a note, but one that is given alone is an error', async () => {
  expect(await dryRun('rclone-lsf.txt')).toMatchObject({
    code: 0,
    keys: THREE,
    stderr: expect.stringContaining('1 folder'),
  });
  const refusal = { code: 1, stderr: expect.stringContaining('"in/" is no object: give --prefix') };
  expect(await fixture.cli(['backfill', '--key', 'in/'])).toMatchObject(refusal);
  expect(await fixture.cli(['backfill', '--keys-from', '-'], {}, 'in/\n')).toMatchObject(refusal);
});

test.each([
  ['aws-s3-ls.txt', '3 of 3 lines', '2026-12-20 10:00:00 +3 in/plain.csv'],
  ['mc-ls.txt', '3 of 3 lines', '3B STANDARD in/plain.csv'],
  ['mc-find.txt', '3 of 3 lines', 'local/.*/in/plain.csv'],
  ['aws-output-text.txt', '1 of 1 line', 'in/plain.csv.tin/q1'],
  ['minio-pg-namespace.csv', '3 of 3 lines', '/in/plain.csv'],
  ['psql-table.txt', '2 of 5 lines', '------'],
])('%s gets one message', async (name, share, first) => {
  const { code, stderr } = await dryRun(name);
  expect(code).toBe(1);
  expect(stderr).toMatch(new RegExp(`error: ${share}.*${first}.*one key or s3://bucket/key a line`));
  expect(stderr).not.toContain('Key does not exist');
});
