import type { Problem } from '../support/problem.js';

/** This many failures in a row mean an outage, and not a fault of single objects, messages or ranges. */
const MOST_FAILURES = 1000;
/** Lower, because an unanswered or throttled request takes long to fail and is stronger evidence of an outage. */
const MOST_UNANSWERED = 64;

/** Decides, for all callers, when a store or a sink is down, so that no time is wasted on the remaining requests. */
export class Outage {
  #failures = 0;
  #unanswered = 0;
  /** The failure that revealed the outage. Undefined while there is no outage. */
  cause: Problem | undefined;

  noteSuccess(): void {
    this.#failures = 0;
    this.#unanswered = 0;
  }

  noteFailure(problem: Problem, wasAnswered: boolean): void {
    this.#failures++;
    if (!wasAnswered) this.#unanswered++;
    if (this.#failures >= MOST_FAILURES || this.#unanswered >= MOST_UNANSWERED) this.cause ??= problem;
  }
}
