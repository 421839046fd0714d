import type { StepOutcome } from '../db/settlement.js';
import type { Problem } from '../support/problem.js';

/** What a drain has done. */
export class Tally {
  sent = 0;
  late = 0;
  superseded = 0;
  dismissed = 0;
  /** How many gaps wait for an operator's decision. */
  withheld = 0;
  /** Could not be verified or sent; `problem` says why the first one could not. */
  failed = 0;
  problem: Problem | undefined;
  /** How many of the failures may be transient, because they were not refusals by the sink. */
  transient = 0;

  add(outcome: StepOutcome): void {
    if (outcome.is === 'sent') this.sent++;
    if (outcome.is === 'closed') this[outcome.state]++;
    if (outcome.is === 'withheld' && outcome.withheld) this.withheld++;
    if (outcome.is !== 'failed') return;
    this.failed++;
    if (!outcome.refused) this.transient++;
    this.problem ??= outcome.problem;
  }
}
