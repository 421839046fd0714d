import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { DUMMY_AWS_ENV } from '../services/aws.js';
import { type Environment, runProgram, startProcess, temporaryDirectory } from '../services/process.js';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));

export const readProjectFile = (path: string) => readFileSync(join(ROOT, path), 'utf8');

export const migrationFiles = () =>
  readdirSync(join(ROOT, 'sql'))
    .filter((file) => /^\d+_/.test(file))
    .sort();

/** What a fresh clone would hold, with the changes that are not yet committed. */
export async function copyOfCheckout(): Promise<string> {
  const copy = temporaryDirectory('checkout');
  const listed = await runProgram('git', ['ls-files', '-z', '--cached', '--others', '--exclude-standard'], {
    cwd: ROOT,
    env: process.env,
  });
  for (const path of listed.split('\0').filter((path) => path && existsSync(join(ROOT, path)))) {
    mkdirSync(dirname(join(copy, path)), { recursive: true });
    cpSync(join(ROOT, path), join(copy, path));
  }
  return copy;
}

/** The built binary as a later release would be, with these files in sql/. Gives a function that runs it. */
export function laterRelease(files: Record<string, string>) {
  const home = temporaryDirectory('release');
  for (const path of ['dist', 'sql', 'package.json']) cpSync(join(ROOT, path), join(home, path), { recursive: true });
  symlinkSync(join(ROOT, 'node_modules'), join(home, 'node_modules'));
  for (const [file, text] of Object.entries(files)) writeFileSync(join(home, 'sql', file), text);
  return (args: string[], env: Environment) =>
    startProcess(process.execPath, [join(home, 'dist/jobs/main.js'), ...args], { env: { ...DUMMY_AWS_ENV, ...env } })
      .exited;
}
