import { setTimeout as sleep } from 'node:timers/promises';

type Truthy<T> = Exclude<T, false | 0 | '' | null | undefined>;

/** Polls until `condition` gives a truthy value, and returns it. An error counts as "not yet". */
export async function waitFor<T>(
  condition: () => T | Promise<T>,
  {
    timeout = 90_000,
    what = String(condition),
    signal,
  }: { timeout?: number; what?: string; signal?: AbortSignal } = {},
): Promise<Truthy<T>> {
  const deadline = Date.now() + timeout;
  let cause: unknown;
  for (let pause = 10; Date.now() < deadline; pause = Math.min(pause * 1.5, 200)) {
    try {
      const value = await condition();
      if (value) return value as Truthy<T>;
    } catch (error) {
      cause = error;
    }
    signal?.throwIfAborted();
    await sleep(pause);
  }
  throw new Error(`Gave up after ${timeout / 1000} s waiting for ${what}`, { cause });
}
