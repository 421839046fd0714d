import { expect, test } from 'vitest';
import { readProjectFile } from '../../deploy/files.js';
import { freePort, temporaryDirectory } from '../../services/process.js';
import { findProgram } from '../../services/programs.js';
import { MANIFEST } from '../deploy/installed.js';
import { examplesOf, exampleWith, readersShell } from '../deploy/manual.js';
import { withBroker, withoutEvents, withTable, withWebhook } from './situations.js';

// Runs each guide as it is printed, with the test's addresses and with shorter waits.

/** Gives the guide's commands in order, and a shell that has its settings. */
async function open(name: string, world, change = (settings: string) => settings) {
  const examples = examplesOf(`docs/guides/${name}.md`);
  const settings = world.own(change(exampleWith(`docs/guides/${name}.md`, 'export')));
  const commands = examples.filter((example) => !example.startsWith('export'));
  expect(commands.join('').match(/^\S/gm).length).toBeLessThanOrEqual(6);
  const { endpoint, accessKey, secretKey } = world.store;
  const variables = { MC_HOST_minio: endpoint.replace('//', `//${accessKey}:${secretKey}@`), RECONCILER_GRACE: '2s' };
  const shell = readersShell([await findProgram('mc')], variables);
  const start = (command: string) => shell.start(`${settings}exec ${world.own(command)}`);
  return {
    commands,
    start,
    run: (command: string) => shell.run(settings + world.own(command)),
    async startJob(command: string) {
      const job = start(command.replace(/--every \dm/, '--every 1s'));
      await job.waitForOutput(/gaps|to send|found/);
    },
    /** The guide quotes this of what a command prints. */
    says(printed: string) {
      expect(readProjectFile(`docs/guides/${name}.md`)).toContain(printed);
      return expect.stringContaining(printed);
    },
  };
}

const withYes = (command: string) => `${command.trim()} --yes`;

/** One event is delivered and one is lost. The application must get each once. */
async function expectRepair({ put, lose, received }): Promise<void> {
  await put('delivered');
  await expect.poll(received).toContain('delivered');
  await lose('lost');
  await expect.poll(received).toContain('lost');
  expect((await received()).filter((key) => /^(delivered|lost)$/.test(key))).toEqual(['delivered', 'lost']);
}

test('an application with its own table', async () => {
  const world = await withTable();
  for (let n = 0; n < 42; n++) await world.put(`processed/${n}`);
  await expect.poll(world.received).toHaveLength(42);
  for (let n = 0; n < 8; n++) await world.lose(`missed/${n}`);
  const { commands, start, run, startJob, says } = await open('table', world);
  const [check, migrate, backfill, checkAgain, reconcile, status] = commands;

  const stdout = says('uploads: 8 of 50 objects were never processed');
  await expect.poll(() => start(check).exited).toMatchObject({ code: 3, stdout });
  const fromReadme = readersShell([], { RECONCILER_GRACE: '0s' }).start(world.own(exampleWith('README.md', 'check')));
  expect(await fromReadme.exited).toMatchObject({ code: 3, stdout });
  await run(migrate);
  await run(withYes(backfill));
  expect(await run(checkAgain)).toEqual(says('uploads: all 50 objects have their row'));
  await startJob(reconcile);
  await expectRepair(world);
  await expect.poll(() => start(status).exited).toMatchObject({ code: 0, stdout: says('uploads: healthy') });
  expect(await world.received()).toHaveLength(52);
});

test('a broker', async () => {
  const world = await withBroker();
  const { commands, run, startJob, says } = await open('broker', world);
  const [install, migrate, doctor, reconcile, drill] = commands;
  // The checkout has these clients already.
  const clients = [...install.matchAll(/(@\S+)@(\S+)/g)];
  expect(clients).toHaveLength(2);
  for (const [, name, version] of clients) expect(MANIFEST.devDependencies[name]).toContain(`~${version}.`);
  await run(migrate);
  expect(await run(doctor)).toEqual(says('No check failed.'));
  await startJob(reconcile);
  expect(await run(drill)).toEqual(says('drill passed'));
  await expectRepair(world);
});

test('a webhook behind the relay', async () => {
  const listen = `127.0.0.1:${await freePort()}`;
  const world = await withWebhook({
    'relay:8080': listen,
    ' :8080': ` ${listen}`,
    '/var/lib/minio/events': temporaryDirectory('events'),
  });
  const { commands, start, run, startJob, says } = await open('webhook', world);
  const [migrate, relay, target, reconcile, drill] = commands;
  await run(migrate);
  await start(relay).waitForOutput(/"msg":"listening"/);
  await run(target);
  await expect.poll(() => run('mc event ls minio/uploads')).toContain('app:webhook');
  await startJob(reconcile);
  expect(await run(drill)).toEqual(says('drill passed'));
  await expectRepair(world);
});

test('a consumer that records', async () => {
  const [, call] = /```sql\n(.*?)```/s.exec(readProjectFile('docs/guides/webhook.md'));
  const world = await withWebhook({}, ({ record }) => world.db.query(call, [record]));
  const { commands, run, startJob, says } = await open('webhook', world, (settings) =>
    settings.replace(/RELAY_TOKEN=.*/, 'RECONCILER_CONFIRM=consumer'),
  );
  const [migrate, , , reconcile, drill] = commands;
  await run(migrate);
  await startJob(reconcile);
  expect(await run(drill)).toEqual(says('drill passed'));
  await expectRepair(world);
});

test('a store with no events', async () => {
  const world = await withoutEvents();
  await world.put('older');
  const { commands, start, run, startJob, says } = await open('no-events', world);
  const [migrate, backfill, reconcile, explain, status] = commands;
  await run(migrate);
  await run(withYes(backfill));
  await startJob(reconcile);
  await world.put('hello.txt');
  await expect.poll(() => run(explain)).toEqual(says('Verdict: accepted by the sink'));
  expect(await start(status).exited).toMatchObject({ code: 0 });
  expect(await world.received()).toEqual(['older', 'hello.txt']);
});
