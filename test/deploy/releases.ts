import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { DUMMY_AWS_ENV } from '../services/aws.js';
import { type ProcessOptions, runProgram, startProcess, temporaryDirectory } from '../services/process.js';
import { ROOT } from './files.js';

export const RELEASES = {
  '0.1.0': { commit: '71e0c90', build: ['node_modules/.bin/tsc', '--noCheck'] },
  '0.2.0': { commit: '916a0bc', build: ['build.mjs'] },
};

/** Builds an earlier release from git's history. No test needs one: it is for dumps and benchmarks. */
export async function buildRelease(release: string) {
  const { commit, build } = RELEASES[release];
  const home = temporaryDirectory('release');
  await runProgram('sh', ['-c', `git archive ${commit} | tar -x -C '${home}'`], { cwd: ROOT, env: process.env });
  symlinkSync(join(ROOT, 'node_modules'), join(home, 'node_modules'));
  await runProgram(process.execPath, build, { cwd: home });
  return (args: string[], { env, stdin }: ProcessOptions) =>
    startProcess(process.execPath, [join(home, 'dist/jobs/main.js'), ...args], {
      env: { ...DUMMY_AWS_ENV, ...env },
      stdin,
    });
}
