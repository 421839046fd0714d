import { pacer } from '../../../support/timing.js';
import { type CapacityInputs, planCapacity } from '../../queue-plan.js';
import { accept, Rig, type RigOptions } from './rig.js';

/** Below this share of the asked rate, the machine did not rehearse the peak. */
const LEAST_SHARE_OF_PEAK = 0.9;
const MOST_WRITES_IN_FLIGHT = 64;
/** MinIO looks into its queue this often, so under load the queue is never empty. With this lag it has caught up. */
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
    private readonly rig: Rig,
    private readonly perSecond: number,
  ) {}

  async runWhile(goOn: () => boolean): Promise<void> {
    while (goOn()) {
      const dueIn = this.start + (this.started * 1000) / this.perSecond - performance.now();
      if (dueIn > 0) await this.rig.wait(Math.min(dueIn, 20));
      else if (this.inFlight.size >= MOST_WRITES_IN_FLIGHT) await Promise.race(this.inFlight);
      else this.write();
    }
  }

  async finish(): Promise<void> {
    await Promise.all(this.inFlight);
  }

  private write(): void {
    const write = this.rig
      .put(`peak-${this.started++}`)
      .catch(() => this.failed++)
      .finally(() => this.inFlight.delete(write));
    this.inFlight.add(write);
  }
}

/** Writes at the peak through an outage, and on through the recovery, into a target held to the drain rate. */
export function peakAcrossOutage(server: RigOptions, inputs: CapacityInputs) {
  const { peakRate, drainRate, maxOutage, queueLimit } = inputs;
  const { timeToDrainMs } = planCapacity({ ...inputs, storage: undefined });
  return Rig.run({ ...server, queueLimit }, async (rig) => {
    const { target } = rig;
    target.answer = 'down';
    const load = new Load(rig, peakRate);
    const downAt = performance.now();
    const goesOn = (until: number) => !server.signal?.aborted && performance.now() < until;
    await load.runWhile(() => goesOn(downAt + maxOutage));
    const backlog = await rig.queued();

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
    await rig.drain();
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

async function putMany(rig: Rig, prefix: string, amount: number): Promise<void> {
  let next = 0;
  const writer = async () => {
    while (next < amount) await rig.put(`${prefix}-${next++}`);
  };
  await Promise.all(Array.from({ length: WRITERS }, writer));
}

/** Takes the target down and queues `amount` events. Gives the number that reached the queue. */
async function buildBacklog(rig: Rig, amount: number): Promise<number> {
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
  options: RigOptions,
  script: (rig: Rig, sample: (situation: string) => Promise<void>) => Promise<void>,
) {
  return Rig.run({ ...options, synchronous: true }, async (rig): Promise<PutSample[]> => {
    const samples: Omit<PutSample, 'delivered' | 'queueDir'>[] = [];
    await script(rig, async (situation) => {
      const times = [];
      let succeeded = 0;
      for (let index = 0; index < SAMPLES; index++) {
        const start = performance.now();
        succeeded += await rig.put(`sample${samples.length}-${index}`).then(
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
    const keys = [...rig.target.delivered.keys()];
    return samples.map((sample, index) => ({
      queueDir: options.queueLimit !== undefined,
      ...sample,
      delivered: keys.filter((key) => key.startsWith(`sample${index}-`)).length,
    }));
  });
}

/** What a writer sees in synchronous mode, with `queue_dir` and without. */
export async function synchronousPuts(server: RigOptions): Promise<PutSample[]> {
  const queueLimit = BACKLOG + SAMPLES;
  const withQueue = await samplePuts({ ...server, queueLimit }, async (rig, sample) => {
    await sample('target up');
    await rig.drain();
    await buildBacklog(rig, BACKLOG);
    await sample('target down');
    await sample('queue full');
    // The target takes half of the backlog and then slows down, so that the rest outlasts the sample.
    const half = rig.target.delivered.size + queueLimit / 2;
    rig.target.answer = async () => {
      if (rig.target.delivered.size >= half) await rig.wait(SLOW_TARGET_MS);
      return 200;
    };
    await rig.reach(half, () => Math.min(half, rig.target.delivered.size));
    await sample('during recovery');
    rig.target.answer = accept;
    await rig.drain();
  });
  const without = await samplePuts(server, async (rig, sample) => {
    rig.target.answer = 'down';
    await sample('target down');
    rig.target.answer = () => rig.wait(SLOW_TARGET_MS).then(() => 200);
    await sample(`target back, taking ${SLOW_TARGET_MS}ms`);
  });
  return [...withQueue, ...without];
}
