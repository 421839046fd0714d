import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { temporaryDirectory } from './process.js';
import { findProgram } from './programs.js';

let bin;
let cache;

beforeEach(() => {
  [bin, cache] = [temporaryDirectory('bin'), temporaryDirectory('cache')];
  vi.stubEnv('PATH', bin);
  vi.stubEnv('TEST_PROGRAM_CACHE', cache);
  vi.spyOn(console, 'error').mockImplementation(() => {});
});
afterEach(() => vi.unstubAllEnvs());

function putOnPath(name, script) {
  writeFileSync(join(bin, name), `#!/bin/sh\nPATH=/usr/bin:/bin\n${script}\n`, { mode: 0o755 });
  return join(bin, name);
}

// The installed "program" holds the arguments of its installer, whose fifth is the prefix.
const INSTALL = 'mkdir -p "$5/bin"; echo "$@" > "$5/bin/minio"';

test('a MinIO on PATH serves for its own release only', async () => {
  const minio = putOnPath('minio', 'echo "minio version RELEASE.2024-02-06T21-36-22Z (commit-id=0)"');
  expect(await findProgram('minio')).toBe(minio);
  expect(await findProgram('minio', { version: '2024.02.06' })).toBe(minio);
  await expect(findProgram('minio', { version: '2024.12.18' })).rejects.toThrow(/not found.*install micromamba/);
});

test('Midnight Commander is not taken for the MinIO client', async () => {
  putOnPath('mc', 'echo "GNU Midnight Commander 4.8.29"');
  await expect(findProgram('mc')).rejects.toThrow('minio-client');
});

test('a missing Debian program names its package', async () => {
  await expect(findProgram('promtool')).rejects.toThrow('apt-get install prometheus');
});

test('concurrent callers end up with one installation, from conda-forge alone', async () => {
  putOnPath('conda', INSTALL);
  const paths = await Promise.all([findProgram('minio'), findProgram('minio'), findProgram('minio')]);
  expect(new Set(paths).size).toBe(1);
  expect(readFileSync(paths[0], 'utf8')).toContain('--override-channels -c conda-forge minio-server=2025.01.20');
  expect(readdirSync(cache)).toHaveLength(2);
});

test('neither a failed nor an interrupted installation is used or kept', async () => {
  putOnPath('micromamba', `${INSTALL}; echo disk full; exit 1`);
  await expect(findProgram('minio')).rejects.toThrow('disk full');
  expect(readdirSync(cache)).toEqual([]);

  const interrupted = join(cache, `minio-server-2025.01.20@${2 ** 30}-0`);
  mkdirSync(interrupted);
  putOnPath('micromamba', INSTALL);
  expect(existsSync(await findProgram('minio'))).toBe(true);
  expect(existsSync(interrupted)).toBe(false);
});
