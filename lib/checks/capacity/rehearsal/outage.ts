import { pacer } from '../../../support/rate.js';
import type { CapacityInputs } from '../inputs.js';
import { planCapacity } from '../plan.js';
import { Rig, type RigOptions } from './rig.js';
import { accept } from './target.js';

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
