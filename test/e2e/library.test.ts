import { expect, test } from 'vitest';
import * as library from '../../lib/index.js';
import { ROOT } from '../deploy/files.js';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { sharedMinio } from '../services/minio.js';
import { runProgram } from '../services/process.js';

const engineFixture = useEngineFixtures();

test('the library parses, records and reconciles, and exports nothing else', async () => {
  expect(Object.keys(library).sort()).toEqual(['parseNotification', 'reconcile', 'recordDelivery']);
  const store = sharedMinio();
  const bucket = await store.createBucket();
  const { settings, sentKeys } = await engineFixture({ ...store, bucket });
  await store.client.putObject(bucket, 'k', 'x');

  expect(await library.reconcile({ settings, dryRun: true })).toMatchObject([{ ok: true, gaps: 1, sent: 0 }]);
  expect(await library.reconcile({ settings })).toMatchObject([{ ok: true, gaps: 1, sent: 1 }]);
  expect(sentKeys()).toEqual(['k']);
  expect(await library.reconcile({ settings: { ...settings, secretKey: 'wrong' } })).toMatchObject([{ ok: false }]);
});

test("a stack trace from the bundle has the source's names", async () => {
  const script = `const { parseNotification } = await import('./dist/lib/index.js');
    try { parseNotification('{'); } catch (error) { console.log(error.stack); }`;
  const stack = await runProgram(process.execPath, ['--input-type=module', '-e', script], { cwd: ROOT });
  expect(stack).toMatch(/at parseNotification \(.*dist\//);
});
