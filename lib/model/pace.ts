// A sweep is spread over half of `fullEvery`, so that the store sees no peak.

/** A sweep may always be this far ahead of its pace, so a small bucket is swept at once. */
export const UNPACED_WRITES = 10_000;

/** A sweep lists `writes` evenly in `overMs`, and whatever is left after that as fast as it can. */
export interface Pace {
  writes: number;
  overMs: number;
}

/** The last complete full run. */
export interface LastSweep {
  /** Since it began. */
  age: number;
  listed: number;
  /** Zero if it was not paced. */
  overMs: number;
}

/**
 * When the next sweep is due, and its pace. It must end `fullEvery` after the last one did, or the last keys would wait longer
 * than that. So one that follows an unpaced sweep begins early, and one that begins late is faster.
 */
export function nextSweep({ age, listed, overMs }: LastSweep, fullEvery: number): { isDue: boolean; pace?: Pace } {
  if (listed <= UNPACED_WRITES) return { isDue: age >= fullEvery };
  const timeLeft = Math.min(overMs, fullEvery / 2) + fullEvery - age;
  return { isDue: timeLeft <= fullEvery / 2, ...(timeLeft > 0 && { pace: { writes: listed, overMs: timeLeft } }) };
}
