import { setMaxListeners } from 'node:events';
import { setImmediate as nextTurn } from 'node:timers/promises';
import pLimit from 'p-limit';

/** A controller that also aborts with `parent`, and whose signal any number of waits may share. */
export function controllerUnder(parent?: AbortSignal): AbortController & { detach(): void } {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  const follow = () => controller.abort(parent?.reason);
  if (parent?.aborted) follow();
  else parent?.addEventListener('abort', follow);
  return Object.assign(controller, { detach: () => parent?.removeEventListener('abort', follow) });
}

/** Aborts `ms` after `stop` does: the time that work in flight is given to end. */
export function abortAfter(stop: AbortSignal, ms: number): AbortSignal {
  const controller = controllerUnder();
  const start = () => setTimeout(() => controller.abort(), ms).unref();
  if (stop.aborted) start();
  else stop.addEventListener('abort', start, { once: true });
  return controller.signal;
}

/** Waits for the work, but no longer than `ms`, and says whether it has ended. The work goes on either way. */
export function endsWithin(ms: number, work: Promise<unknown>): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, ms, false);
    const end = () => {
      clearTimeout(timer);
      resolve(true);
    };
    work.then(end, end);
  });
}

/** Settles as the work does, or rejects as soon as the signal aborts: for work that takes no signal itself. */
export function unlessAborted<T>(signal: AbortSignal, work: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener('abort', abort);
    work.then(resolve, reject).finally(() => signal.removeEventListener('abort', abort));
  });
}

/**
 * Starts tasks in order, `slots` at a time. A task that takes longer than `patienceMs` frees its slot and keeps
 * running, so that a hanging task cannot keep others from starting.
 */
export function patientLimit(slots: number, patienceMs: number) {
  const limit = pLimit(slots);
  return <T>(work: () => Promise<T>) =>
    new Promise<T>((resolve, reject) => {
      void limit(() => endsWithin(patienceMs, work().then(resolve, reject)));
    });
}

/** Batches single inputs into calls of `work`. One call runs at a time, and the next takes all inputs queued meanwhile. */
export function batched<In, Out>(work: (inputs: In[]) => Promise<Out[]>): (input: In) => Promise<Out> {
  let gathering: { inputs: In[]; outputs: Promise<Out[]> } | undefined;
  let previous: Promise<unknown> = Promise.resolve();
  return async (input) => {
    if (!gathering) {
      const inputs: In[] = [];
      const outputs = previous.then(async () => {
        await nextTurn();
        gathering = undefined;
        return work(inputs);
      });
      previous = outputs.catch(() => {});
      gathering = { inputs, outputs };
    }
    const place = gathering.inputs.push(input) - 1;
    return (await gathering.outputs)[place] as Out;
  };
}

/** Lets any number of callers wait for a condition on state that others change. */
export class Changes {
  #waiting: (() => void)[] = [];

  notify(): void {
    for (const wake of this.#waiting.splice(0)) wake();
  }

  async until(holds: () => boolean): Promise<void> {
    while (!holds()) await new Promise<void>((wake) => this.#waiting.push(wake));
  }
}

/** Work that runs side by side. The first failure is reported at once, so that the rest can be stopped. */
export class TaskGroup {
  readonly #running = new Set<Promise<void>>();
  #failure: { error: unknown } | undefined;

  constructor(private readonly onFailure: (error: unknown) => void) {}

  /** Returns a promise that resolves when the task ends, even if the task fails. */
  add(task: Promise<unknown>): Promise<void> {
    const ending: Promise<void> = task.then(
      () => void this.#running.delete(ending),
      (error) => {
        this.#running.delete(ending);
        this.#failure ??= { error };
        this.onFailure(error);
      },
    );
    this.#running.add(ending);
    return ending;
  }

  /** Waits for all tasks, also those that are added meanwhile, and then throws the first failure. */
  async ended(): Promise<void> {
    for (const task of this.#running) await task;
    if (this.#failure) throw this.#failure.error;
  }
}
