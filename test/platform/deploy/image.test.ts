import { cpSync, mkdirSync } from 'node:fs';
import { basename, delimiter, dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT, readProjectFile } from '../../deploy/files.js';
import { useCliFixtures } from '../../harness/cli-fixture.js';
import { runProgram, temporaryDirectory } from '../../services/process.js';
import { findProgram } from '../../services/programs.js';
import { devPackagesIn, expectWorkingBinary, MANIFEST, NPM_ENV } from './installed.js';

const cliFixture = useCliFixtures();

const linesOf = (path: string) =>
  readProjectFile(path)
    .split('\n')
    .filter((line) => /^[^#\s]/.test(line));

function buildContext(): string {
  const [everything, ...exceptions] = linesOf('.dockerignore');
  expect(everything).toBe('*');
  const context = temporaryDirectory('context');
  for (const path of exceptions.map((line) => line.slice(1))) {
    cpSync(join(ROOT, path), join(context, path), { recursive: true });
  }
  return context;
}

async function newStage(image: string) {
  const node = await findProgram('node', { version: /^node:(\d+)/.exec(image)?.[1] });
  const root = temporaryDirectory('stage');
  return { root, cwd: root, env: { PATH: dirname(node) + delimiter + NPM_ENV.PATH }, user: 'root', entrypoint: [] };
}

/** Runs the Dockerfile with no engine: each stage is a scratch folder, and its base image a Node of that version. */
async function runSteps() {
  const context = buildContext();
  const roots = new Map();
  let stage;
  for (const line of linesOf('cron/Dockerfile')) {
    const [instruction, ...words] = line.split(' ');
    const rest = words.join(' ');
    if (instruction === 'FROM') {
      stage = await newStage(words[0]);
      roots.set(`--from=${words[2]}`, stage.root);
    } else if (instruction === 'WORKDIR') {
      stage.cwd = join(stage.root, rest);
      mkdirSync(stage.cwd);
    } else if (instruction === 'COPY') {
      const from = words[0].startsWith('--') ? roots.get(words.shift()) : context;
      const to = words.pop();
      for (const source of words) {
        const target = join(stage.cwd, to, to.endsWith('/') ? basename(source) : '');
        cpSync(join(from, source), target, { recursive: true, verbatimSymlinks: true });
      }
    } else if (instruction === 'RUN') {
      await runProgram('sh', ['-c', rest], { cwd: stage.cwd, env: { ...NPM_ENV, ...stage.env } });
    } else if (instruction === 'ENV') {
      for (const [name, value] of words.map((word) => word.split('='))) {
        stage.env[name] = value.replace(/^\//, `${stage.root}/`).replace('$PATH', stage.env.PATH);
      }
    } else if (instruction === 'USER') stage.user = rest;
    else if (instruction === 'ENTRYPOINT') stage.entrypoint = JSON.parse(rest);
    else expect(instruction).toBe('CMD');
  }
  return stage;
}

test("the Dockerfile's steps leave a binary that reconciles, for a user that is not root", async () => {
  const image = await runSteps();
  expect(image.user).toMatch(/^[1-9]\d*:[1-9]\d*$/);
  expect(image.entrypoint).toHaveLength(1);
  expect(devPackagesIn(image.cwd)).toEqual(Object.keys(MANIFEST.peerDependencies));
  await expectWorkingBinary(image.entrypoint[0], await cliFixture({ register: false }), image.env);
}, 600_000);
