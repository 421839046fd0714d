import { expect, test } from 'vitest';
import { startProcess } from '../services/process.js';

test.each([
  ['embedded', []],
  ['real', ['--real']],
])("the %s demo finds last week's losses, sends them, and repairs a new one", async (kind, args) => {
  const env = { ...process.env, NO_COLOR: '1', FORCE_COLOR: undefined };
  // Not through npm, which would compile again under the tests that run beside this one.
  const demo = startProcess(process.execPath, ['--import=tsx', 'test/demo/main.ts', ...args], { env });
  const { code, stdout, stderr } = await demo.exited;

  expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
  expect(stdout).toContain(`${kind} Postgres`);
  expect(stdout).toMatch(
    /8 of 50 objects were never processed.*with 8 events sent.*all 50 objects have their row.*gaps +1\n +sent +1/s,
  );
  expect(/urgent.pdf is lost, and it is processed \d/.test(stdout)).toBe(kind === 'real');
  expect(stdout).toContain(`has processed each of the ${kind === 'real' ? 52 : 51} uploads once`);
});
