import { setTimeout as sleep } from 'node:timers/promises';

/** Node fires a timer at once if its delay is longer than this. */
export const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Resolves when `units` more may be used. An aborted wait resolves at once: the caller checks its signal. */
export type Pacer = (units?: number, signal?: AbortSignal) => Promise<void>;

/** Spaces work evenly at `perSecond`, with no burst after a quiet period. Without a rate it never waits. */
export function pacer(perSecond: number | undefined): Pacer {
  let freeAt = 0;
  return async (units = 1, signal) => {
    if (!perSecond) return;
    const now = performance.now();
    const startAt = Math.max(now, freeAt);
    freeAt = startAt + (units * 1000) / perSecond;
    if (startAt > now) await pause(startAt - now, signal);
  };
}

/** Sleeps, but wakes early and quietly when the signal aborts. */
export async function pause(ms: number, signal?: AbortSignal): Promise<void> {
  await sleep(ms, undefined, { signal }).catch(() => {});
}

/** The waits between the attempts of any loop: doubling from 100 ms to 5 s, with jitter. */
export class Backoff {
  /** The number of waits since the last success. */
  retries = 0;

  async wait(signal?: AbortSignal, throttled = false): Promise<void> {
    // Rate limits are counted by the second, so the shortest waits would be wasted on them.
    const doublings = throttled ? this.retries + 2 : this.retries;
    this.retries++;
    await pause(Math.min(5000, 100 * 2 ** doublings) * (0.5 + Math.random() / 2), signal);
  }

  reset(): void {
    this.retries = 0;
  }
}

/** How often to try again after a failure. */
export interface RetryLimit {
  retries: number;
  throttled?: boolean;
}

/** Tries again until the limit for the failure is reached, or the signal aborts. Then it throws the last failure. */
export async function retrying<T>(
  attempt: () => Promise<T>,
  limitFor: (error: unknown) => RetryLimit,
  signal?: AbortSignal,
): Promise<T> {
  const backoff = new Backoff();
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      const { retries, throttled } = limitFor(error);
      if (backoff.retries >= retries) throw error;
      await backoff.wait(signal, throttled);
      if (signal?.aborted) throw error;
    }
  }
}
