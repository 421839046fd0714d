import { randomUUID } from 'node:crypto';
import { existsSync, mkdirSync, readdirSync, realpathSync, rmSync, symlinkSync } from 'node:fs';
import { homedir } from 'node:os';
import { basename, join } from 'node:path';
import { isRoot } from './cleanup.js';
import { startProcess } from './process.js';

export const INSTALLERS = ['micromamba', 'mamba', 'conda'];

export function cacheDirectory(): string {
  // As root, Postgres runs under another account, which cannot read root's home.
  const caches = isRoot ? '/var/cache' : process.env.XDG_CACHE_HOME || join(homedir(), '.cache');
  return process.env.TEST_PROGRAM_CACHE || join(caches, 'bucket-reconciler-tests');
}

const linkOf = (spec: string) => join(cacheDirectory(), spec.replace('=', '-'));

/** Where a finished installation of `package` or `package=version` lies. */
export function installedPrefix(spec: string): string | undefined {
  return existsSync(linkOf(spec)) ? realpathSync(linkOf(spec)) : undefined;
}

/**
 * A conda environment cannot be moved, so each attempt installs into a directory of its own, and a link marks the
 * first that finished. No caller ever sees half an installation, and there is no lock to be left behind.
 */
export async function installFromCondaForge(installer: string, spec: string, more: string[] = []): Promise<string> {
  const link = linkOf(spec);
  mkdirSync(cacheDirectory(), { recursive: true });
  removeAbandonedAttempts(spec);
  const attempt = `${link}@${process.pid}-${randomUUID().slice(0, 8)}`;
  console.error(`Installing ${spec} from conda-forge into ${cacheDirectory()}`);
  const args = ['create', '--yes', '--quiet', '--prefix', attempt, '--override-channels', '-c', 'conda-forge', spec];
  const { code, stdout, stderr } = await startProcess(installer, [...args, ...more], { env: process.env }).exited;
  try {
    if (code !== 0) throw new Error(`${basename(installer)} could not install ${spec}:\n${stdout}${stderr}`);
    symlinkSync(attempt, link);
  } catch (error) {
    rmSync(attempt, { recursive: true, force: true });
    if (!existsSync(link)) throw error;
  }
  return realpathSync(link);
}

function removeAbandonedAttempts(spec: string): void {
  const link = linkOf(spec);
  for (const entry of readdirSync(cacheDirectory())) {
    const [name, attempt] = entry.split('@');
    if (name !== basename(link) || !attempt || isRunning(Number.parseInt(attempt, 10))) continue;
    if (basename(installedPrefix(spec) ?? '') !== entry) {
      rmSync(join(cacheDirectory(), entry), { recursive: true, force: true });
    }
  }
}

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'EPERM';
  }
}
