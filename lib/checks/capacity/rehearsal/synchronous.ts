import { buildBacklog } from './backlog.js';
import { Rig, type RigOptions } from './rig.js';
import { accept } from './target.js';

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
