import { expect, onTestFinished, test } from 'vitest';
import { startProcess } from './process.js';

test('two processes are never given the same port, nor one that MinIO refuses', async () => {
  const script = `
    import { freePort } from '${new URL('process.ts', import.meta.url)}';
    console.log(JSON.stringify(await Promise.all(Array.from({ length: 500 }, freePort))));
    setInterval(() => {}, 1000);`;
  const drawn = await Promise.all(
    [1, 2].map(async () => {
      const child = startProcess(process.execPath, ['--import=tsx', '--input-type=module', '--eval', script]);
      onTestFinished(async () => void (await child.kill()));
      return JSON.parse((await child.waitForOutput(/\[[\d,]+\]/))[0]);
    }),
  );
  expect.soft(new Set(drawn.flat()).size).toBe(1000);
  expect(Math.min(...drawn.flat())).toBeGreaterThan(13_333);
});
