import type { Layout } from '../config/layout.js';
import type { Pipeline } from '../config/pipeline.js';
import { matchesFilter } from './filter.js';
import { isCanary } from './keys.js';
import { fitTest, STEP_MS, timePartReader } from './layout.js';
import type { Write } from './types.js';

export const RECENT_MS = 86_400_000;
export const MOST_RECENT_KEYS = 1000;
/** The fewest keys to judge by. Fewer misfits may just be stray files, such as a README. */
const ENOUGH = 10;
/** A key that is named just before an hour ends may be stored in the next hour, so no offset explains every key. */
const EXPLAINED_SHARE = 0.9;

/** In minutes, from UTC-12 to UTC+14. Whole hours come first, and of those the nearest to UTC. */
const OFFSETS = Array.from({ length: 105 }, (_, step) => step * 15 - 720).sort(
  (a, b) => Number(a % 60 !== 0) - Number(b % 60 !== 0) || Math.abs(a) - Math.abs(b),
);

export type DatedKey = Pick<Write, 'key' | 'kind' | 'writtenAt'>;

export interface DateMisfit {
  key: string;
  /** The offset from UTC at which the keys' dates fit their times. Absent when no zone explains the keys. */
  offsetMinutes?: number;
}

/** The newest keys of the last day. They show whether windowed runs, which list by time, look in the right place. */
export class RecentKeys {
  readonly #pipeline: Pipeline;
  readonly #times = new Map<string, number>();
  #since: number;

  constructor(pipeline: Pipeline, storeNow: number) {
    this.#pipeline = pipeline;
    this.#since = storeNow - RECENT_MS;
  }

  add(writes: readonly DatedKey[]): void {
    for (const { key, kind, writtenAt } of writes) {
      if (writtenAt <= this.#since || kind !== 'created' || !matchesFilter(key, this.#pipeline) || isCanary(key))
        continue;
      // The key is copied, because a parsed key is a slice of its page's XML and would keep the whole page in memory.
      this.#times.set(structuredClone(key), writtenAt);
    }
    if (this.#times.size <= MOST_RECENT_KEYS) return;
    const older = [...this.#times].sort(([, a], [, b]) => b - a).slice(MOST_RECENT_KEYS);
    for (const [key] of older) this.#times.delete(key);
    this.#since = older[0]?.[1] ?? this.#since;
  }

  /** An example key, if windowed runs miss many keys. Null if they do not, and undefined with too few keys to judge. */
  misfit(layout: Layout): DateMisfit | null | undefined {
    if (this.#times.size < ENOUGH) return undefined;
    const timePartOf = timePartReader(layout);
    const shapeless = this.#mostOf((key, time) => timePartOf(key, time) === undefined);
    const shaped = [...this.#times].filter(([key, time]) => timePartOf(key, time) !== undefined);
    return shapeless ?? this.#inOtherZone({ ...layout, id: undefined }, shaped) ?? this.#withEarlyIds(layout);
  }

  /** An example, if most keys pass the test. */
  #mostOf(test: (key: string, time: number) => boolean): DateMisfit | null {
    const found = [...this.#times].filter(([key, time]) => test(key, time));
    return found.length >= ENOUGH && found.length > this.#times.size / 2 ? { key: found[0]?.[0] as string } : null;
  }

  /** Ids that miss their write by hours are the writer's habit, or its clock. Far older ones are just a late load. */
  #withEarlyIds(layout: Layout): DateMisfit | null {
    if (!layout.id) return null;
    const { timeZone, overlap } = this.#pipeline;
    const isListed = fitTest(layout, timeZone, overlap, STEP_MS);
    const isNear = fitTest(layout, timeZone, RECENT_MS, RECENT_MS);
    return this.#mostOf((key, time) => !isListed(key, time) && isNear(key, time));
  }

  /**
   * Keys under scattered old dates are just a late load, which the sweep finds. Dates that are all shifted by the same
   * offset point to another time zone.
   */
  #inOtherZone(layout: Layout, keys: [key: string, time: number][]): DateMisfit | null {
    const { timeZone, overlap } = this.#pipeline;
    const isListed = fitTest(layout, timeZone, overlap, STEP_MS);
    const missed = keys.filter(([key, time]) => !isListed(key, time));
    if (missed.length < ENOUGH) return null;
    const isOfItsTime = fitTest(layout, 'UTC', 0, 0);
    const explainsMost = (some: typeof keys, minutes: number) =>
      some.filter(([key, time]) => isOfItsTime(key, time + minutes * 60_000)).length >= some.length * EXPLAINED_SHARE;
    const offsetMinutes = OFFSETS.find((minutes) => explainsMost(missed, minutes) && explainsMost(keys, minutes));
    return offsetMinutes === undefined ? null : { key: missed[0]?.[0] as string, offsetMinutes };
  }
}
