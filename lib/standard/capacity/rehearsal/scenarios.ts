import { pacer } from '../../../support/timing.js';
import { type CapacityInputs, planCapacity } from '../../queue-plan.js';
import { accept, Sandbox, type SandboxOptions } from './sandbox.js';

/** Below this share of the asked rate, the machine did not rehearse the peak. */
const LEAST_SHARE_OF_PEAK = 0.9;
const MOST_WRITES_IN_FLIGHT = 64;
/** MinIO polls its queue this often, so under load the queue is never empty. A lag this short counts as caught up. */
const USUAL_LAG_SECONDS = 3;
/** MinIO's wait before its next attempt, with time to spare. */
const RECOVERY_ALLOWANCE_MS = 15_000;

/** Starts writes on a fixed schedule, so that one slow write does not lower the rate. */
class Load {
  started = 0;
  failed = 0;
  private readonly start = performance.now();
  private readonly inFlight = new Set<Promise<unknown>>();

  constructor(
    private readonly sandbox: Sandbox,
    private readonly perSecond: number,
  ) {}

  async runWhile(goOn: () => boolean): Promise<void> {
    while (goOn()) {
      const dueIn = this.start + (this.started * 1000) / this.perSecond - performance.now();
      if (dueIn > 0) await this.sandbox.wait(Math.min(dueIn, 20));
      else if (this.inFlight.size >= MOST_WRITES_IN_FLIGHT) await Promise.race(this.inFlight);
      else this.write();
    }
  }

  async finish(): Promise<void> {
    await Promise.all(this.inFlight);
  }

  private write(): void {
    const write = this.sandbox
      .put(`peak-${this.started++}`)
      .catch(() => this.failed++)
      .finally(() => this.inFlight.delete(write));
    this.inFlight.add(write);
  }
}

/** Writes at the peak through an outage, and on through the recovery, into a target held to the drain rate. */
export function peakAcrossOutage(server: SandboxOptions, inputs: CapacityInputs) {
  const { peakRate, drainRate, maxOutage, queueLimit } = inputs;
  const { timeToDrainMs } = planCapacity({ ...inputs, storage: undefined });
  return Sandbox.run({ ...server, queueLimit }, async (sandbox) => {
    const { target } = sandbox;
    target.answer = 'down';
    const load = new Load(sandbox, peakRate);
    const downAt = performance.now();
    const goesOn = (until: number) => !server.signal?.aborted && performance.now() < until;
    await load.runWhile(() => goesOn(downAt + maxOutage));
    const backlog = await sandbox.queued();

    const pace = pacer(drainRate);
    target.answer = drainRate > 0 ? () => pace().then(() => 200) : 'down';
    const upAt = performance.now();
    const usualLag = Math.ceil(peakRate * USUAL_LAG_SECONDS);
    const caughtUp = () => target.delivered.has(`peak-${Math.max(0, load.started - usualLag)}`);
    const giveUpAt = timeToDrainMs === null ? upAt : upAt + 3 * timeToDrainMs + RECOVERY_ALLOWANCE_MS;
    await load.runWhile(() => goesOn(giveUpAt) && !caughtUp());
    const drainedAfterMs = caughtUp() ? Math.round(performance.now() - upAt) : null;
    await load.finish();
    const written = load.started - load.failed;
    const writeRate = (written * 1000) / (performance.now() - downAt);

    target.answer = accept;
    await sandbox.drain();
    const lost = Math.max(0, written - target.delivered.size);
    const reachedPeak = writeRate >= peakRate * LEAST_SHARE_OF_PEAK;
    const holds = reachedPeak && lost === 0 && drainedAfterMs !== null;
    const predictedDrainMs = timeToDrainMs;
    return {
      holds,
      outageMs: maxOutage,
      writeRate,
      reachedPeak,
      written,
      backlog,
      lost,
      drainedAfterMs,
      predictedDrainMs,
    };
  });
}

const WRITERS = 8;

async function putMany(sandbox: Sandbox, prefix: string, amount: number): Promise<void> {
  let next = 0;
  const writer = async () => {
    while (next < amount) await sandbox.put(`${prefix}-${next++}`);
  };
  await Promise.all(Array.from({ length: WRITERS }, writer));
}

/** Takes the target down and queues `amount` events. Gives the number that reached the queue. */
async function buildBacklog(sandbox: Sandbox, amount: number): Promise<number> {
  sandbox.target.answer = 'down';
  await putMany(sandbox, 'first', amount);
  return sandbox.reach(amount, () => sandbox.queued());
}

/** Fills the queue, writes half as much again, then lets it drain into a target that answers at once. */
export function fillAndDrain(server: SandboxOptions, queueLimit: number) {
  return Sandbox.run({ ...server, queueLimit }, async (sandbox) => {
    await buildBacklog(sandbox, queueLimit);
    const beyondLimit = Math.ceil(queueLimit / 2);
    await putMany(sandbox, 'beyond', beyondLimit);
    // In asynchronous mode there is no signal that the last event has been dropped, so wait a moment.
    await sandbox.wait(500);
    const queued = await sandbox.queued();
    const size = await sandbox.queueSize();

    sandbox.target.answer = accept;
    await sandbox.drain();
    const { delivered } = sandbox.target;
    const times = [...delivered.values()];
    const drainMs = Math.round((times.at(-1) ?? 0) - (times[0] ?? 0));
    const written = queueLimit + beyondLimit;
    const oldestLost = queueLimit - [...delivered.keys()].filter((key) => key.startsWith('first-')).length;
    const holds = queued === queueLimit && oldestLost === 0;
    return { holds, queueLimit, written, queued, ...size, drainMs, lost: written - delivered.size, oldestLost };
  });
}

/** Kills the server with a backlog on disk, starts it again, and only then brings the target back. */
export function restartWithBacklog(server: SandboxOptions, queueLimit: number) {
  return Sandbox.run({ ...server, queueLimit }, async (sandbox) => {
    const queued = await buildBacklog(sandbox, queueLimit);
    const killedAt = performance.now();
    await sandbox.restart();
    const restartMs = Math.round(performance.now() - killedAt);
    sandbox.target.answer = accept;
    await sandbox.drain();
    const lost = queueLimit - sandbox.target.delivered.size;
    return { holds: lost === 0, queued, restartMs, lost };
  });
}

const SAMPLES = 20;
const BACKLOG = 100;
const SLOW_TARGET_MS = 100;

export interface PutSample {
  queueDir: boolean;
  situation: string;
  puts: number;
  succeeded: number;
  medianMs: number;
  slowestMs: number;
  /** Counted after the target is back and the queue has drained. */
  delivered: number;
}

/** Runs `script`, in which each `sample` times some PUTs, one after another. */
function samplePuts(
  options: SandboxOptions,
  script: (sandbox: Sandbox, sample: (situation: string) => Promise<void>) => Promise<void>,
) {
  return Sandbox.run({ ...options, synchronous: true }, async (sandbox): Promise<PutSample[]> => {
    const samples: Omit<PutSample, 'delivered' | 'queueDir'>[] = [];
    await script(sandbox, async (situation) => {
      const times = [];
      let succeeded = 0;
      for (let index = 0; index < SAMPLES; index++) {
        const start = performance.now();
        succeeded += await sandbox.put(`sample${samples.length}-${index}`).then(
          () => 1,
          () => 0,
        );
        times.push(Math.round((performance.now() - start) * 10) / 10);
      }
      times.sort((a, b) => a - b);
      samples.push({
        situation,
        puts: SAMPLES,
        succeeded,
        medianMs: times[SAMPLES / 2] ?? 0,
        slowestMs: times.at(-1) ?? 0,
      });
    });
    options.signal?.throwIfAborted();
    const keys = [...sandbox.target.delivered.keys()];
    return samples.map((sample, index) => ({
      queueDir: options.queueLimit !== undefined,
      ...sample,
      delivered: keys.filter((key) => key.startsWith(`sample${index}-`)).length,
    }));
  });
}

/** What a writer sees in synchronous mode, with `queue_dir` and without. */
export async function synchronousPuts(server: SandboxOptions): Promise<PutSample[]> {
  const queueLimit = BACKLOG + SAMPLES;
  const withQueue = await samplePuts({ ...server, queueLimit }, async (sandbox, sample) => {
    await sample('target up');
    await sandbox.drain();
    await buildBacklog(sandbox, BACKLOG);
    await sample('target down');
    await sample('queue full');
    // The target takes half of the backlog and then slows down, so that the rest outlasts the sample.
    const half = sandbox.target.delivered.size + queueLimit / 2;
    sandbox.target.answer = async () => {
      if (sandbox.target.delivered.size >= half) await sandbox.wait(SLOW_TARGET_MS);
      return 200;
    };
    await sandbox.reach(half, () => Math.min(half, sandbox.target.delivered.size));
    await sample('during recovery');
    sandbox.target.answer = accept;
    await sandbox.drain();
  });
  const without = await samplePuts(server, async (sandbox, sample) => {
    sandbox.target.answer = 'down';
    await sample('target down');
    sandbox.target.answer = () => sandbox.wait(SLOW_TARGET_MS).then(() => 200);
    await sample(`target back, taking ${SLOW_TARGET_MS}ms`);
  });
  return [...withQueue, ...without];
}
