/** One piece of work's place in the line of its key. */
export interface Place<T> {
  /** Resolves when the previous piece releases this one, to the last value that any earlier piece passed on. */
  previous: Promise<T | undefined>;
  /** Sets the value that the next piece will get. */
  passOn(value: T): void;
  releaseNext(): void;
  /** Call this when the work has ended. It releases the next piece too. */
  leave(): void;
}

/** Lets concurrent work on one key take some step in the order in which it joined. */
export class KeyOrder<T> {
  readonly #lastOfKey = new Map<string, Promise<T | undefined>>();

  join(key: string): Place<T> {
    const previous = this.#lastOfKey.get(key) ?? Promise.resolve(undefined);
    let forNext: T | Promise<T | undefined> = previous;
    let releaseNext = () => {};
    const own = new Promise<T | undefined>((resolve) => {
      releaseNext = () => resolve(forNext);
    });
    this.#lastOfKey.set(key, own);
    return {
      previous,
      passOn(value) {
        forNext = value;
      },
      releaseNext,
      leave: () => {
        releaseNext();
        if (this.#lastOfKey.get(key) === own) this.#lastOfKey.delete(key);
      },
    };
  }
}
