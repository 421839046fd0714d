import type { Settlement } from '../db/outbox.js';

/** What a drain has done. */
export class Tally {
  sent = 0;
  late = 0;
  superseded = 0;
  dismissed = 0;
  /** They wait for an operator. */
  withheld = 0;
  /** Could not be verified or sent; `error` says why the first one could not. */
  failed = 0;
  error: string | undefined;
  /** Those of the failures that may pass by themselves. */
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
