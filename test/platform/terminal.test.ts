import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { expect, onTestFinished, test } from 'vitest';
import { type CliFixture, useCliFixtures } from '../harness/cli-fixture.js';
import { DUMMY_AWS_ENV } from '../services/aws.js';
import { BINARY } from '../services/binary.js';

const cliFixture = useCliFixtures();

/** Runs a backfill on a pseudo-terminal, which util-linux's `script` provides, and answers its question. */
async function backfillAnswering(answer: string, { env }: CliFixture) {
  const child = spawn('script', ['-qec', 'exec "$NODE" "$BINARY" backfill --rate 2', '/dev/null'], {
    env: { PATH: process.env.PATH, TERM: 'xterm', NODE: process.execPath, BINARY, ...DUMMY_AWS_ENV, ...env },
  });
  onTestFinished(() => void child.kill());
  const closed = once(child, 'close');
  let screen = '';
  child.stdout.on('data', (chunk) => {
    screen += chunk;
  });
  await expect.poll(() => screen).toContain('[y/N]');
  child.stdin.write(`${answer}\n`);
  await closed;
  return screen;
}

test('on a terminal a backfill asks first, sends only after a yes, and draws a progress bar', async () => {
  const fixture = await cliFixture();
  const keys = ['a', 'b', 'c', 'd', 'e'];
  for (const key of keys) await fixture.put(key);

  expect(await backfillAnswering('n', fixture)).toMatch(/to send +5 events.*\[y\/N\]/s);
  expect(await fixture.queue.keys()).toEqual([]);

  expect(await backfillAnswering('y', fixture)).toMatch(/\[[#-]{24}\] \d of 5.*5 events sent/s);
  expect((await fixture.queue.keys()).sort()).toEqual(keys);
});
