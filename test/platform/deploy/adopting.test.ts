import { expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../../harness/cli-fixture.js';
import { startMinio } from '../../services/minio.js';
import { freePort, temporaryDirectory } from '../../services/process.js';
import { findProgram } from '../../services/programs.js';
import { examplesOf, readersShell } from './manual.js';

const cliFixture = useCliFixtures();

test("the manual's commands adopt a bucket: nothing old is sent, and a loss is repaired only once enabled", async () => {
  const store = await startMinio();
  onTestFinished(store.stop);
  const { env, put, queue, db } = await cliFixture({ store, register: false });
  const listen = `127.0.0.1:${await freePort()}`;
  const [settings, migrate, relay, target, subscribe, baseline, reconcile, gaps, dismiss, enable, ...others] =
    examplesOf('docs/guides/adopting.md');
  expect(others).toEqual([]);

  // The settings, the addresses, the folder and the time are the reader's own. All else runs as printed.
  const variables = { ...env, RELAY_TOKEN: 'sesame', RECONCILER_MODE: 'observe' };
  expect(Object.keys(variables)).toEqual(expect.arrayContaining(settings.match(/\w+(?==)/g)));
  const alias = store.endpoint.replace('//', `//${store.accessKey}:${store.secretKey}@`);
  const { run, start } = readersShell([await findProgram('mc')], { ...variables, MC_HOST_minio: alias });
  const own = (example: string, printed: string, value: string) => {
    expect(example).toContain(printed);
    return example.replace(printed, value);
  };

  await put('old');
  await run(migrate);
  await put('by-the-old-path');
  await start(`exec ${own(relay, ':8080', listen)}`).waitForOutput(/"msg":"listening"/);
  await run(own(own(target, 'relay:8080', listen), '/var/lib/minio/events', temporaryDirectory('events')));
  await run(subscribe);
  const switchedAt = new Date().toISOString();

  await put('delivered');
  await expect.poll(() => db.query('SELECT FROM reconciler.deliveries')).toHaveLength(1);
  expect(await run(baseline)).toContain('adopted 1\n');
  await store.client.removeAllBucketNotification(env.S3_BUCKET);
  await put('lost');
  await run(subscribe);

  await run(reconcile);
  expect((await run(gaps)).match(/\b(old|by-the-old-path|delivered|lost)$/gm)?.sort()).toEqual([
    'by-the-old-path',
    'lost',
  ]);
  expect(await queue.keys()).toEqual(['delivered']);

  await run(own(dismiss, '2026-03-10 14:00', switchedAt));
  expect(await run(enable)).toContain(': healthy');
  expect(await queue.keys()).toEqual(['delivered', 'lost']);
});
