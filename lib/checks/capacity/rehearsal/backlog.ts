import { Rig, type RigOptions } from './rig.js';
import { accept } from './target.js';

const WRITERS = 8;

async function putMany(rig: Rig, prefix: string, amount: number): Promise<void> {
  let next = 0;
  const writer = async () => {
    while (next < amount) await rig.put(`${prefix}-${next++}`);
  };
  await Promise.all(Array.from({ length: WRITERS }, writer));
}

/** Takes the target down and queues `amount` events. Gives the number that reached the queue. */
export async function buildBacklog(rig: Rig, amount: number): Promise<number> {
  rig.target.answer = 'down';
  await putMany(rig, 'first', amount);
  return rig.reach(amount, () => rig.queued());
}

/** Fills the queue, writes half as much again, then lets it drain into a target that answers at once. */
export function fillAndDrain(server: RigOptions, queueLimit: number) {
  return Rig.run({ ...server, queueLimit }, async (rig) => {
    await buildBacklog(rig, queueLimit);
    const beyondLimit = Math.ceil(queueLimit / 2);
    await putMany(rig, 'beyond', beyondLimit);
    // In asynchronous mode nothing tells when the last event has been dropped.
    await rig.wait(500);
    const queued = await rig.queued();
    const size = await rig.queueSize();

    rig.target.answer = accept;
    await rig.drain();
    const { delivered } = rig.target;
    const times = [...delivered.values()];
    const drainMs = Math.round((times.at(-1) ?? 0) - (times[0] ?? 0));
    const written = queueLimit + beyondLimit;
    const oldestLost = queueLimit - [...delivered.keys()].filter((key) => key.startsWith('first-')).length;
    const holds = queued === queueLimit && oldestLost === 0;
    return { holds, queueLimit, written, queued, ...size, drainMs, lost: written - delivered.size, oldestLost };
  });
}

/** Kills the server with a backlog on disk, starts it again, and only then brings the target back. */
export function restartWithBacklog(server: RigOptions, queueLimit: number) {
  return Rig.run({ ...server, queueLimit }, async (rig) => {
    const queued = await buildBacklog(rig, queueLimit);
    const killedAt = performance.now();
    await rig.restart();
    const restartMs = Math.round(performance.now() - killedAt);
    rig.target.answer = accept;
    await rig.drain();
    const lost = queueLimit - rig.target.delivered.size;
    return { holds: lost === 0, queued, restartMs, lost };
  });
}
