import { existsSync } from 'node:fs';
import { dirname } from 'node:path';
import { expect, test } from 'vitest';
import { startProcess, startServer } from './process.js';
import { waitFor } from './wait.js';

const STARTS_POSTGRES = `
  import { startPostgres } from '${new URL('postgres.ts', import.meta.url)}';
  const { port, dataDir } = await startPostgres();
  console.log(JSON.stringify({ port, dataDir }));
`;

test('servers and their files go when the process that started them is killed', async () => {
  const owner = startProcess(process.execPath, ['--import=tsx', '--input-type=module', '--eval', STARTS_POSTGRES], {
    env: process.env,
  });
  const { port, dataDir } = JSON.parse((await owner.waitForOutput(/^\{.*\}$/m))[0]);
  expect(existsSync(dataDir)).toBe(true);

  await owner.kill();

  await waitFor(() => !existsSync(dirname(dirname(dataDir))));
  await expect(fetch(`http://127.0.0.1:${port}`)).rejects.toMatchObject({ cause: { code: 'ECONNREFUSED' } });
});

test('a server that exits on start fails at once, with what it printed', async () => {
  const starting = startServer('sh', ['-c', 'echo no such flag >&2; exit 2'], { readyOutput: /listening/ });
  await expect(starting).rejects.toThrow(/sh exited \(2\).*\nno such flag/);
});
