import { integer, matching, positiveDuration } from '../../config/values.js';
import { UsageError } from '../../support/errors.js';

export interface CapacityInputs {
  /** Events a second that reach one node at the busiest time. */
  peakRate: number;
  /** The longest time without a delivery, in milliseconds. */
  maxOutage: number;
  /** Events a second that the target takes from one node. */
  drainRate: number;
  /** Bytes that the queue may use on one node. */
  storage?: number;
  queueLimit: number;
}

const SECONDS: Record<string, number> = { s: 1, m: 60, h: 3600 };
const RATE = /^(\d{1,9}(?:\.\d{1,9})?)(?: ?\/ ?(s|sec|m|min|h))?$/;

function eventRate(expected: string) {
  return matching(RATE, expected).transform((text) => {
    const [, amount, unit = 's'] = RATE.exec(text) ?? [];
    return Number(amount) / (SECONDS[unit.charAt(0)] ?? 1);
  });
}

const SIZE = /^(\d{1,15}(?:\.\d{1,9})?) ?(?:B|([KMGT])(i?)B?)$/i;

/** A bare number is refused: 10 could mean bytes or gigabytes. */
const size = matching(SIZE, 'a size with a unit, such as 500MB or 2GiB').transform((text) => {
  const [, amount, prefix = ' ', binary] = SIZE.exec(text) ?? [];
  return Math.floor(Number(amount) * (binary ? 1024 : 1000) ** ' KMGT'.indexOf(prefix.toUpperCase()));
});

const EXPECTED_RATE = 'events a second, such as 50, 0.5 or 3000/m';

export const CAPACITY_VALUES = {
  peakRate: eventRate(EXPECTED_RATE).refine((rate) => rate > 0, 'expected a rate above zero'),
  maxOutage: positiveDuration,
  drainRate: eventRate(EXPECTED_RATE),
  storage: size,
  queueLimit: integer(0),
};

/** `from` says where the user wrote it. */
export function parseInput(name: keyof CapacityInputs, raw: unknown, from: string): number {
  const { data, error } = CAPACITY_VALUES[name].safeParse(raw);
  if (error) throw new UsageError(`${from} is ${JSON.stringify(raw)}: ${error.issues[0]?.message}`);
  return data;
}
