import type { KeySpan } from '../events/keys.js';
import type { Job } from './job.js';
import type { PlannedRun } from './window.js';

/** The spans that together hold every key that a run must list. */
export async function planRanges(_job: Job, { plan }: PlannedRun): Promise<KeySpan[]> {
  return [{ prefix: plan.filter.prefix }];
}
