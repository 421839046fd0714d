import type { OutboxRow } from '../db/outbox.js';
import type { Closing, Withholding } from '../db/settlement.js';
import { matchesFilter } from '../model/filter.js';
import { announcedIn, periodsSince } from '../model/rules.js';
import type { Job } from './job.js';

/** The rules that may have been in force when a gap's write was made, or have been since. */
export const periodsOf = ({ scope }: Job, { writtenAt, foundAt }: OutboxRow) =>
  periodsSince(scope.rules.periods, Math.min(writtenAt, foundAt) - scope.precision);

/**
 * Why a gap is not to be sent, by today's settings and the bucket's rule, which may both have changed since it was found.
 * Undefined when nothing speaks against it.
 */
export function objectionTo(job: Job, gap: OutboxRow): Closing | Withholding | undefined {
  const { pipeline, scope, fedSince } = job;
  const { key, kind, withheld, seenByWatch } = gap;
  // A false removal that we sent is corrected even if the pipeline does not reconcile creations.
  const kindCounts = scope.filter.events.includes(kind) || (gap.corrects && scope.filter.events.includes('removed'));
  if (!kindCounts || !matchesFilter(key, scope.filter)) return { state: 'dismissed', dismissal: 'outside_filter' };
  const announcedTo = announcedIn(periodsOf(job, gap), gap);
  if (announcedTo === 'none') return { state: 'dismissed', dismissal: 'unannounced' };

  if (withheld === 'ledger_unfed' && Math.min(gap.writtenAt, gap.foundAt) < fedSince) return { withheld };
  if (announcedTo === 'some') return { withheld: 'target_ambiguous' };
  if (seenByWatch) return undefined;
  if (gap.inferred && !pipeline.events) return { withheld: 'removals_undecided' };
  if (withheld === 'replicas_undecided' && !pipeline.replicas) return { withheld };
  return undefined;
}
