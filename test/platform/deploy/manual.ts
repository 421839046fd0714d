import { symlinkSync, writeFileSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { ROOT, readProjectFile } from '../../deploy/files.js';
import { DUMMY_AWS_ENV } from '../../services/aws.js';
import { BINARY } from '../../services/binary.js';
import { type Environment, startProcess, temporaryDirectory } from '../../services/process.js';

/** The shell examples of a page, in order. */
export function examplesOf(page: string): string[] {
  const blocks = [...readProjectFile(page).matchAll(/^( *)```sh\n(.*?)^ *```/gms)];
  return blocks.map(([, indent, text]) => text.replace(new RegExp(`^${indent}`, 'gm'), ''));
}

/** The one example that holds this text. */
export function exampleWith(page: string, text: string): string {
  const found = examplesOf(page).filter((example) => example.includes(text));
  expect(found).toHaveLength(1);
  return found[0];
}

/** A reader's shell: a scratch folder with `cron/` in it, and the built binary and these programs on PATH. */
export function readersShell(programs: string[], variables: Environment) {
  const cwd = temporaryDirectory('shell');
  symlinkSync(join(ROOT, 'cron'), join(cwd, 'cron'));
  const launcher = `#!/bin/sh\nexec '${process.execPath}' '${BINARY}' "$@"\n`;
  writeFileSync(join(cwd, 'bucket-reconciler'), launcher, { mode: 0o755 });
  const PATH = [cwd, ...programs.map(dirname), process.env.PATH].join(delimiter);

  function start(script: string, more: Environment = {}) {
    const env = { HOME: cwd, PATH, ...DUMMY_AWS_ENV, ...variables, ...more };
    const shell = startProcess('bash', ['-euo', 'pipefail', '-c', script], { cwd, env });
    onTestFinished(() => shell.kill());
    return shell;
  }
  /** Runs a script that must succeed, and gives what it printed. */
  async function run(script: string, more?: Environment): Promise<string> {
    const { code, stdout, stderr } = await start(script, more).exited;
    expect(code, script + stdout + stderr).toBe(0);
    return stdout;
  }
  return { start, run };
}
