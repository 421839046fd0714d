import { mkdirSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, test } from 'vitest';
import { copyOfCheckout, ROOT } from '../../deploy/files.js';
import { useCliFixtures } from '../../harness/cli-fixture.js';
import { DUMMY_AWS_ENV } from '../../services/aws.js';
import { runProgram, temporaryDirectory } from '../../services/process.js';
import { devPackagesIn, expectWorkingBinary, NPM_ENV } from './installed.js';

const cliFixture = useCliFixtures();

const CONSUMER = `
import { type ObjectEvent, parseNotification, type RunSummary, reconcile, recordDelivery } from 'bucket-reconciler';

const s3 = { bucket: { name: 'b' }, object: { key: 'a+b' } };
const events: ObjectEvent[] = parseNotification({ eventName: 'ObjectCreated:Put', eventTime: '2026-03-10T14:00:00Z', s3 });
const first: boolean = await recordDelivery({ query: async () => ({ rows: [{ first: true }] }) }, 'b', {});
const runs: RunSummary[] = await reconcile({ dryRun: true });
// @ts-expect-error: were the types missing, this would pass.
const wrong: number = events[0]?.key;
console.log(JSON.stringify({ key: wrong, first, listed: runs[0]?.listed }));
`;

async function packed(checkout: string): Promise<string> {
  symlinkSync(join(ROOT, 'node_modules'), join(checkout, 'node_modules'));
  mkdirSync(join(checkout, 'dist/lib'), { recursive: true });
  writeFileSync(join(checkout, 'dist/lib/stale.js'), '');
  const printed = await runProgram('npm', ['pack', '--silent'], { cwd: checkout, env: NPM_ENV });
  return join(checkout, printed.trim());
}

async function committed(checkout: string): Promise<string> {
  const author = ['-c', 'user.name=test', '-c', 'user.email=test@localhost'];
  for (const args of [['init'], ['add', '.'], [...author, 'commit', '-m', 'Release']]) {
    await runProgram('git', args, { cwd: checkout });
  }
  return `git+${pathToFileURL(checkout)}`;
}

test.each([
  ['npm pack', packed],
  ['a git URL', committed],
])(
  'installed from %s, the binary reconciles and the library imports with its types',
  async (_, sourceOf) => {
    const cwd = temporaryDirectory('consumer');
    writeFileSync(join(cwd, 'package.json'), '{"type": "module"}');
    await runProgram('npm', ['install', await sourceOf(await copyOfCheckout())], { cwd, env: NPM_ENV });

    const installed = join(cwd, 'node_modules/bucket-reconciler');
    const files = readdirSync(installed, { recursive: true, encoding: 'utf8' });
    expect(files).toContain('cron/roles.sql');
    expect(files.filter((file) => /^(test|lib|jobs|\.ci)\b|stale/.test(file))).toEqual([]);
    expect(readdirSync(join(installed, 'sql'))).toEqual(readdirSync(join(ROOT, 'sql')));
    expect(devPackagesIn(cwd)).toEqual([]);
    // Later releases of the AWS SDK need a later Node, so none of it may come from the registry.
    expect(readdirSync(join(cwd, 'node_modules')).filter((name) => /^@(aws|smithy)/.test(name))).toEqual([]);

    const fixture = await cliFixture({ register: false });
    await expectWorkingBinary(join(cwd, 'node_modules/.bin/bucket-reconciler'), fixture);

    writeFileSync(join(cwd, 'consumer.ts'), CONSUMER);
    const strict = ['--strict', '--module', 'nodenext', '--target', 'es2022', '--skipLibCheck', 'false'];
    await runProgram(join(ROOT, 'node_modules/.bin/tsc'), [...strict, 'consumer.ts'], { cwd });
    const printed = await runProgram(process.execPath, ['consumer.js'], {
      cwd,
      env: { ...DUMMY_AWS_ENV, ...fixture.env },
    });
    expect(JSON.parse(printed)).toEqual({ key: 'a b', first: true, listed: 1 });
  },
  600_000,
);
