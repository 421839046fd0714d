import { UsageError } from '../../../support/errors.js';
import { log } from '../../../support/log.js';
import type { CapacityInputs } from '../inputs.js';
import { fillAndDrain, restartWithBacklog } from './backlog.js';
import { readBuild } from './minio-process.js';
import { peakAcrossOutage } from './outage.js';
import { synchronousPuts } from './synchronous.js';

/** A shortened rehearsal keeps the rates, and takes about a minute. */
const SHORT = { maxOutage: 10_000, queueLimit: 2000 };

export type Rehearsal = Awaited<ReturnType<typeof rehearse>>;

export interface RehearsalOptions {
  binary: string;
  /** Sit out the whole outage, and fill the whole queue. */
  fullScale?: boolean;
  /** The mode of the first three scenarios. */
  synchronous?: boolean;
  signal?: AbortSignal;
}

/** Each scenario has a server of its own, and they run one at a time so that none slows another. */
export async function rehearse(inputs: CapacityInputs, { fullScale, ...server }: RehearsalOptions) {
  if (inputs.queueLimit === 0)
    throw new UsageError('the contract has no queue on disk to rehearse: give --queue-limit');
  const build = await readBuild(server.binary);
  const scaled = (name: keyof typeof SHORT) => (fullScale ? inputs[name] : Math.min(inputs[name], SHORT[name]));
  const [maxOutage, queueLimit] = [scaled('maxOutage'), scaled('queueLimit')];
  const step = <T>(scenario: string, run: () => Promise<T>) => {
    log.info({ scenario, release: build.release }, 'rehearsing');
    return run();
  };
  const outage = await step('peak load across an outage', () => peakAcrossOutage(server, { ...inputs, maxOutage }));
  const overflow = await step('filling and draining', () => fillAndDrain(server, queueLimit));
  const restart = await step('restart with a backlog', () => restartWithBacklog(server, queueLimit));
  const synchronous = await step('synchronous mode', () => synchronousPuts(server));
  return {
    passed: outage.holds && overflow.holds && restart.holds,
    ...build,
    inputs,
    shortened: maxOutage < inputs.maxOutage || queueLimit < inputs.queueLimit,
    outage,
    overflow,
    restart,
    synchronous,
  };
}
