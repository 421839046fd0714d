import { execFileSync, spawn } from 'node:child_process';
import { chmodSync, chownSync, mkdtempSync } from 'node:fs';
import type { Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const isRoot = process.getuid?.() === 0;

/** The account for programs that refuse to run as root; empty for an ordinary user. */
export function unprivilegedAccount(): { uid?: number; gid?: number } {
  const id = (flag: string) => Number(execFileSync('id', [flag, 'nobody'], { encoding: 'utf8' }));
  return isRoot ? { uid: id('-u'), gid: id('-g') } : {};
}

/** Gives files to the account of `unprivilegedAccount`. */
export function handOver(...paths: string[]): void {
  const { uid = -1, gid = -1 } = unprivilegedAccount();
  for (const path of paths) chownSync(path, uid, gid);
}

let reaper: { root: string; input: Socket } | undefined;

// Exit handlers do not run after SIGKILL, so another process cleans up when its input pipe closes.
function theReaper() {
  if (!reaper) {
    const root = mkdtempSync(join(tmpdir(), 'reconciler-test-'));
    chmodSync(root, 0o711);
    const script = fileURLToPath(new URL('reaper.sh', import.meta.url));
    const env = { PATH: `${process.env.PATH}:/usr/bin:/bin` };
    const child = spawn('bash', [script, root], { env, detached: true, stdio: ['pipe', 'ignore', 'ignore'] });
    child.unref();
    reaper = { root, input: (child.stdin as Socket).unref() };
  }
  return reaper;
}

/** A new directory, which is removed when this process ends. */
export function temporaryDirectory(name = 'files'): string {
  return mkdtempSync(join(theReaper().root, `${name}-`));
}

/** For a file that a program insists on putting elsewhere. */
export function removeWithThisProcess(path: string): void {
  theReaper().input.write(`remove ${path}\n`);
}

/** Has a process group ended with `signal` when this process ends. Call the result once it has exited. */
export function endWithThisProcess(group: number, signal: NodeJS.Signals): () => void {
  const { input } = theReaper();
  input.write(`watch ${group} ${signal.replace('SIG', '')}\n`);
  return () => void input.write(`forget ${group}\n`);
}
