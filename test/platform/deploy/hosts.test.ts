import { cpSync, mkdirSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { parseEnv } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { ROOT, readProjectFile } from '../../deploy/files.js';
import { useCliFixtures } from '../../harness/cli-fixture.js';
import { startMonitor } from '../../harness/monitor.js';
import { migratedDatabase } from '../../harness/sample-day.js';
import { startNats } from '../../services/nats.js';
import { runProgram, startProcess, temporaryDirectory } from '../../services/process.js';
import { findProgram } from '../../services/programs.js';
import { MANIFEST } from './installed.js';
import { exampleWith } from './manual.js';

// No container engine and no systemd is started here. Their own tools read the files, and the test runs the commands.

const cliFixture = useCliFixtures();
const EXAMPLE = parseEnv(readProjectFile('cron/example.env'));

/** Starts them as a host would, but on loopback, and with the test's servers in the place of the example's. */
async function expectToWork(commands: string[][]): Promise<void> {
  const nats = await startNats();
  onTestFinished(() => nats.stop());
  const stream = await nats.createStream();
  const broker = { QUEUE_URL: undefined, RECONCILER_NATS_URL: nats.url, RECONCILER_NATS_SUBJECT: stream.subject };
  const { env, launch, put } = await cliFixture({
    env: { ...broker, RECONCILER_FEED: EXAMPLE.RECONCILER_FEED, RECONCILER_MIGRATE: 'false' },
  });
  expect(Object.keys(env)).toEqual(expect.arrayContaining(Object.keys(EXAMPLE)));
  expect(commands.map(([name]) => name).sort()).toEqual(['monitor', 'reconcile', 'record', 'relay', 'watch']);
  await put('lost');
  for (const args of commands) {
    const anyPort = ['relay', 'monitor', 'watch'].includes(args[0]) ? ['--listen', '127.0.0.1:0'] : [];
    const service = launch([...args.filter((arg) => arg !== '--listen' && !arg.startsWith('0.0.0.0:')), ...anyPort]);
    await service.waitForOutput(/"msg":"(listening|reading)"|sent +1/);
    // A feed that has stopped would hold up a run.
    if (args[0] !== 'record') expect(await service.stop(), args[0]).toMatchObject({ code: 0 });
  }
  expect(await stream.messages()).toHaveLength(1);
}

/** The services as Compose reads them, once this script has made their settings. */
async function composeServices(
  script = exampleWith('docs/operations/deployment.md', 'cron/.env').replace(/^docker .*/m, ''),
) {
  const cwd = temporaryDirectory('compose');
  mkdirSync(join(cwd, 'cron'));
  for (const file of ['cron/compose.yaml', 'cron/example.env']) cpSync(join(ROOT, file), join(cwd, file));
  await runProgram('bash', ['-euc', script], { cwd });
  const args = ['-f', 'cron/compose.yaml', '--profile', '*', 'config', '--format', 'json'];
  return JSON.parse(await runProgram(await findProgram('docker-compose'), args, { cwd })).services;
}

test('Compose starts nothing without a token for the monitor, and none is shipped', async () => {
  await expect(composeServices('cp cron/example.env cron/.env')).rejects.toThrow('RECONCILER_MONITOR_TOKEN');
});

test("Compose's monitor is scraped with the token that the manual makes", async () => {
  const { RECONCILER_MONITOR_TOKEN, RECONCILER_MIGRATE } = (await composeServices()).monitor.environment;
  expect([RECONCILER_MONITOR_TOKEN, RECONCILER_MIGRATE]).toEqual([expect.stringMatching(/^\w{64}$/), 'false']);
  const monitor = await startMonitor({ DATABASE_URL: (await migratedDatabase()).url, RECONCILER_MONITOR_TOKEN });
  onTestFinished(() => monitor.kill());
  const headers = { authorization: `Bearer ${RECONCILER_MONITOR_TOKEN}` };
  expect(await monitor.get('/metrics')).toMatchObject({ status: 401 });
  expect(await monitor.get('/metrics', { headers })).toMatchObject({ status: 200 });
});

test('Compose reads the file, and its services run', async () => {
  const { migrate, ...services } = await composeServices();
  expect(migrate).toMatchObject({ command: ['migrate'], image: `bucket-reconciler:${MANIFEST.version}` });
  expect(migrate.depends_on ?? {}).toEqual({});
  for (const service of Object.values(services)) {
    expect(service).toMatchObject({ image: migrate.image, environment: EXAMPLE, depends_on: { migrate: {} } });
    for (const { target } of service.ports ?? []) expect(service.command).toContain(`0.0.0.0:${target}`);
  }
  await expectToWork(Object.values(services).map(({ command }) => command));
});

test('systemd reads the units, and their commands run', async () => {
  const cwd = join(ROOT, 'cron/systemd');
  const units = readdirSync(cwd).filter((file) => /\.(service|timer)$/.test(file));
  const verified = await startProcess(await findProgram('systemd-analyze'), ['verify', ...units], { cwd }).exited;
  expect(verified).toMatchObject({ code: 0, stdout: '', stderr: '' });
  const services = units.filter((unit) => !unit.includes('@'));
  const commandOf = (unit: string) =>
    /^ExecStart=.*? bucket-reconciler (.*)/m.exec(readProjectFile(`cron/systemd/${unit}`))[1];
  await expectToWork(services.map((unit) => commandOf(unit).split(' ')));
});

test("the manual's set-up of systemd schedules prune, and no drill", () => {
  const setUp = exampleWith('docs/operations/deployment.md', 'cp -r cron/systemd');
  expect(setUp).toContain('prune');
  expect(setUp).not.toContain('drill');
});
