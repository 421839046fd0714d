// Outlives the process that started it. It reads that process's orders, a JSON line each, until the process is gone,
// however it ended. Then it ends the process groups that still run, and removes the paths.
import { rmSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';

const signalOfGroup = new Map();
const paths = [];
for await (const line of createInterface({ input: process.stdin })) {
  const { watch, signal, forget, remove } = JSON.parse(line);
  if (watch) signalOfGroup.set(watch, signal);
  if (forget) signalOfGroup.delete(forget);
  if (remove) paths.push(remove);
}

await Promise.all([...signalOfGroup].map(([group, signal]) => end(group, signal)));
for (const path of paths) rmSync(path, { recursive: true, force: true, maxRetries: 5 });

async function end(group, signal) {
  const deadline = Date.now() + 5000;
  send(group, signal);
  while (send(group, 'SIGCONT')) {
    if (Date.now() > deadline) return send(group, 'SIGKILL');
    await sleep(50);
  }
}

/** False once the group is empty. */
function send(group, signal) {
  try {
    return process.kill(-group, signal);
  } catch {
    return false;
  }
}
