import type { Settlement } from '../db/outbox.js';

/** What a drain has done. */
export class Tally {
  sent = 0;
  late = 0;
  superseded = 0;
  dismissed = 0;
  /** How many gaps wait for an operator's decision. */
  withheld = 0;
  /** Could not be verified or sent; `error` says why the first one could not. */
  failed = 0;
  error: string | undefined;
  /** How many of the failures may be transient, because they were not refusals by the sink. */
  passing = 0;

  add({ sent, closed, withheld, failed }: Settlement): void {
    this.sent += sent.length;
    for (const { state } of closed) this[state]++;
    this.withheld += withheld.filter((each) => each.withheld).length;
    this.failed += failed.length;
    this.passing += failed.filter(({ refused }) => !refused).length;
    this.error ??= failed[0]?.error;
  }
}
