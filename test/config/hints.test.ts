import { expect, onTestFinished, test } from 'vitest';
import { nextCommand } from '../../jobs/cli/context.js';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { startMonitor } from '../harness/monitor.js';
import { printedCommand } from '../harness/on-call.js';
import { commandsOn } from '../harness/pages.js';

const cliFixture = useCliFixtures();

test.each([
  [['endpoint=http://app:SECRET@host:9000'], ' --set endpoint=http://host:9000'],
  [['streamEndpoint=https://SECRET@host/?key=SECRET#SECRET'], ' --set streamEndpoint=https://host/'],
  [['queueUrl=http://app:p@SECRET@host/1/{bucket}'], " --set 'queueUrl=http://host/1/{bucket}'"],
  [['webhookUrl=http://host/SECRET', 'secretKey=SECRET', 'prefix=a@b'], ' --set prefix=a@b'],
])('a hint repeats %j without credentials', (set, flags) => {
  expect(nextCommand({ set }, ['resume'])).toBe(`bucket-reconciler resume${flags}`);
});

test('the hints of commands and of the page hold no password, and run as printed', async () => {
  const { cli, env, put, queue } = await cliFixture({ env: { QUEUE_URL: undefined, RECONCILER_HOLD_ABOVE: '1' } });
  const flags = ['--set', `queueUrl=${queue.url.replace('//', '//app:SECRET@')}`];
  await Promise.all([put('a'), put('b')]);
  const held = await cli(['reconcile', ...flags]);
  const status = await cli(['status', ...flags]);
  for (const { stdout, stderr } of [
    held,
    status,
    await cli(['status', '--json', ...flags]),
    await cli(['doctor', ...flags]),
  ])
    expect(stdout + stderr).not.toContain('SECRET');

  const monitor = await startMonitor(env, flags);
  onTestFinished(() => monitor.kill());
  const { body } = await monitor.get('/');
  expect(body).not.toContain('SECRET');
  const resume = printedCommand(status.stdout, 'resume');
  expect(resume).toContain(`queueUrl=${queue.url}`);
  expect(printedCommand(commandsOn(body), 'resume')).toEqual(resume);
  expect(await cli(resume)).toMatchObject({ code: 0 });
});
