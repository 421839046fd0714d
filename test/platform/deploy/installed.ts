import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { readProjectFile } from '../../deploy/files.js';
import type { CliFixture } from '../../harness/cli-fixture.js';
import { DUMMY_AWS_ENV } from '../../services/aws.js';
import { type Environment, runProgram } from '../../services/process.js';

export const MANIFEST = JSON.parse(readProjectFile('package.json'));

/** The user's own npm settings and cache, without what `npm test` adds about this checkout. */
export const NPM_ENV: Environment = {
  ...Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !/^(npm_(?!config_)|npm_config_local_prefix|NODE_ENV)/.test(name)),
  ),
  PATH: process.env.PATH?.replace(/[^:]*node_modules\/\.bin:/g, ''),
  npm_config_prefer_offline: 'true',
  // A user would be warned of a package that asks for a later Node.
  npm_config_engine_strict: 'true',
  npm_config_audit: 'false',
  npm_config_fund: 'false',
  npm_config_update_notifier: 'false',
};

/** The packages for development that lie in a folder's node_modules. */
export const devPackagesIn = (folder: string) =>
  Object.keys(MANIFEST.devDependencies).filter((name) => existsSync(join(folder, 'node_modules', name)));

/** An installed binary tells its version, makes the schema, and repairs a loss. */
export async function expectWorkingBinary(
  binary: string,
  cliFixture: CliFixture,
  more: Environment = {},
): Promise<void> {
  const run = (...args: string[]) =>
    runProgram(binary, args, { cwd: '/', env: { ...DUMMY_AWS_ENV, ...cliFixture.env, ...more } });
  expect(await run('--version')).toBe(`${MANIFEST.version}\n`);
  expect(await run('migrate')).toContain('applied 001_');
  await cliFixture.put('lost');
  await run('reconcile');
  expect(await cliFixture.queue.keys()).toEqual(['lost']);
}
