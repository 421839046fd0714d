export const HEADER_PRECISION_MS = 1000;

/** The store's time, followed through the Date header of its replies. The pod's own clock may be far off. */
export class StoreClock {
  /** Added to the monotonic clock, so that a step of the pod's clock changes nothing. */
  #offset = Date.now() - performance.now();

  now(): number {
    return Math.floor(performance.now() + this.#offset);
  }

  /** The header has whole seconds, so an estimate that agrees with it is kept. Otherwise the earliest fit is taken. */
  observe(dateHeader: string | undefined, requestedAt: number): void {
    const stamped = Date.parse(dateHeader ?? '');
    if (Number.isNaN(stamped)) return;
    const agrees = this.now() >= stamped && requestedAt < stamped + HEADER_PRECISION_MS;
    if (!agrees) this.#offset = stamped - performance.now();
  }
}
