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

let reaper: Socket | undefined;
let root: string | undefined;

// Exit handlers do not run after SIGKILL, so another process cleans up when its input pipe closes.
function tellReaper(order: { watch: number; signal: string } | { forget: number } | { remove: string }): void {
  if (!reaper) {
    const script = fileURLToPath(new URL('reaper.mjs', import.meta.url));
    const child = spawn(process.execPath, [script], { env: {}, detached: true, stdio: ['pipe', 'ignore', 'ignore'] });
    child.unref();
    reaper = (child.stdin as Socket).unref();
  }
  reaper.write(`${JSON.stringify(order)}\n`);
}

/** Has a file or directory removed when this process ends. */
export const removeWithThisProcess = (path: string) => tellReaper({ remove: path });

/** A new directory, which is removed when this process ends. */
export function temporaryDirectory(name = 'files'): string {
  if (!root) {
    root = mkdtempSync(join(tmpdir(), 'reconciler-test-'));
    removeWithThisProcess(root);
    chmodSync(root, 0o711);
  }
  return mkdtempSync(join(root, `${name}-`));
}

/** Has a process group ended with `signal` when this process ends. Call the result once it has exited. */
export function endWithThisProcess(group: number, signal: NodeJS.Signals): () => void {
  tellReaper({ watch: group, signal });
  return () => tellReaper({ forget: group });
}
