import { expect, test } from 'vitest';
import { run } from '../services/binary.js';

test.each([
  ['gaps --tz Europe/Berlin', '--tz has no effect without --from or --to'],
  ['gaps retry --tz Europe/Berlin', '--tz has no effect without --from or --to'],
  ['prune --reason tidying', '--reason has no effect without --forget'],
])('%s is refused, because the flag would do nothing', async (line, error) => {
  expect(await run(line.split(' '))).toMatchObject({ code: 2, stderr: expect.stringContaining(`error: ${error}\n`) });
});

test('--tz is taken with --from', async () => {
  expect((await run('gaps --tz Europe/Berlin --from yesterday'.split(' '))).stderr).toMatch(/^error: .*DATABASE_URL/);
});

test.each(['report --since 2h', 'gaps retry 1'])('%s is refused, and points to the help', async (line) => {
  expect(await run(line.split(' '))).toMatchObject({ code: 2, stderr: expect.stringContaining('--help') });
});
