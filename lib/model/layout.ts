import type { IdField, Layout } from '../config/layout.js';
import type { KeySpan } from './keys.js';

// Which keys belong to a period, in a bucket whose keys hold their time.

/** Every zone's offset is a multiple of this step, so stepping by it skips no local hour, even when the clocks change. */
export const STEP_MS = 15 * 60_000;
/** Beyond these two limits, listing every key is no slower than listing by date. */
const MAX_DATES = 1000;
const LONGEST_WINDOW_MS = 366 * 86_400_000;

const DATE_FIELDS = {
  yyyy: { part: 'year', pattern: '\\d{4}' },
  MM: { part: 'month', pattern: '(?:0[1-9]|1[0-2])' },
  dd: { part: 'day', pattern: '(?:0[1-9]|[12]\\d|3[01])' },
  HH: { part: 'hour', pattern: '(?:[01]\\d|2[0-3])' },
} as const;
const DATE_FIELD = /\{(yyyy|MM|dd|HH)\}/g;

const BASE_32 = '0123456789ABCDEFGHJKMNPQRSTVWXYZ';

/** An id that starts with its time, as a number of fixed width. */
interface IdFormat {
  /** In upper case. */
  digits: string;
  width: number;
  /** The time that one step of the number's last digit stands for. */
  unitMs: number;
  /** What the whole id looks like, in either case. */
  pattern: string;
}

export const ID_FIELDS: Record<IdField, IdFormat> = {
  ulid: { digits: BASE_32, width: 10, unitMs: 1, pattern: '[0-7][\\dA-HJKMNP-TV-Za-hjkmnp-tv-z]{25}' },
  // Only the digits before the first hyphen are used, so a UUID without hyphens fits too.
  uuid7: { digits: BASE_32.slice(0, 16), width: 8, unitMs: 2 ** 16, pattern: '[\\dA-Fa-f]{8}-?[\\dA-Fa-f]{4}-?7' },
  unixms: { digits: BASE_32.slice(0, 10), width: 13, unitMs: 1, pattern: '\\d{13}' },
  unix: { digits: BASE_32.slice(0, 10), width: 10, unitMs: 1000, pattern: '\\d{10}' },
};

/** The values that a template's dates take at any time from `from` to `to`. Undefined when those are too many. */
export function datePrefixes(template: string, timeZone: string, from: number, to: number): string[] | undefined {
  if (to - from > LONGEST_WINDOW_MS) return undefined;
  if (template.search(DATE_FIELD) < 0) return [template];
  const partsAt = dateReader(timeZone);
  const prefixes = new Set<string>();
  for (let time = Math.floor(from / STEP_MS) * STEP_MS; time <= to; time += STEP_MS) {
    const parts = partsAt(time);
    prefixes.add(
      template.replace(DATE_FIELD, (_, name: keyof typeof DATE_FIELDS) => `${parts[DATE_FIELDS[name].part]}`),
    );
    if (prefixes.size > MAX_DATES) return undefined;
  }
  return [...prefixes];
}

/** UTC is read without `Intl`, whose data takes a noticeable part of a short run to load. */
function dateReader(timeZone: string): (time: number) => Record<string, string | undefined> {
  if (timeZone === 'UTC') {
    return (time) => {
      const [year, month, day, hour] = new Date(time).toISOString().split(/[-T:]/);
      return { year, month, day, hour };
    };
  }
  const digits = { year: 'numeric', month: '2-digit', day: '2-digit', hour: '2-digit' } as const;
  const format = new Intl.DateTimeFormat('en-US', { timeZone, hourCycle: 'h23', ...digits });
  return (time) => Object.fromEntries(format.formatToParts(time).map(({ type, value }) => [type, value]));
}

function spell(number: number, width: number, { digits }: IdFormat): string {
  const inUsualDigits = number.toString(digits.length).padStart(width, '0');
  return inUsualDigits.replace(/./g, (digit) => digits.charAt(Number.parseInt(digit, digits.length)));
}

/**
 * The ids of a period, as one or two prefixes for each letter case. A range from the first id to the last would be exact, but
 * a store answers the range of the unused case with a whole page of the other's keys.
 */
function idSpans(format: IdFormat, from: number, to: number): KeySpan[] {
  const before = Math.max(0, Math.floor(from / format.unitMs) - 1);
  let first = before;
  let last = Math.floor(to / format.unitMs);
  let width = format.width;
  for (; last - first > 1; width--) {
    first = Math.floor(first / format.digits.length);
    last = Math.floor(last / format.digits.length);
  }
  const spans: KeySpan[] = [{ prefix: spell(first, width, format), after: spell(before, format.width, format) }];
  if (last > first) spans.push({ prefix: spell(last, width, format) });
  // A prefix without letters has the ids of both cases, and those in upper case sort first.
  const inLowerCase = spans
    .filter(({ prefix }) => prefix !== prefix.toLowerCase())
    .map(({ prefix, after }) => ({ prefix: prefix.toLowerCase(), after: after?.toLowerCase() }));
  return [...spans, ...inLowerCase];
}

/** A layout, and the period whose keys are wanted. A run's plan stores it as JSON. */
export interface TimeRange {
  layout: Layout;
  timeZone: string;
  from: number;
  to: number;
}

/**
 * The spans that hold the keys of a period, in key order. They are relative to each of the layout's innermost folders.
 * Undefined when they are too many to be worth it.
 */
export function spansInFolder({ layout, timeZone, from, to }: TimeRange): KeySpan[] | undefined {
  const dates = datePrefixes(layout.dates, timeZone, from, to);
  // The writer makes an id by its own clock, which may be ahead of the store's.
  const ids = layout.id ? idSpans(ID_FIELDS[layout.id], from, to + STEP_MS) : [{ prefix: '' }];
  const spans = dates?.flatMap((date) => ids.map((span) => inFolder(date, span)));
  return spans?.sort((a, b) => (a.prefix < b.prefix ? -1 : 1));
}

export function inFolder(folder: string, { prefix, after }: KeySpan): KeySpan {
  return { prefix: folder + prefix, after: after === undefined ? undefined : folder + after };
}

const escaped = (text: string) => text.replace(/[\\^$.+?()[\]{}|]/g, '\\$&');

/** A regular expression for text in which each `*` stands for a part of one folder's name. */
export const folderPattern = (text: string) => escaped(text).replaceAll('*', '[^/]*');

/** An id that is dated outside these bounds is no time at all, but merely has the look of one. */
const EARLIEST_ID_MS = Date.UTC(2000, 0);
const MOST_AHEAD_MS = 86_400_000;

/**
 * Returns a function that gives what follows the layout's folders in a key, or undefined if the key does not have the
 * layout's form. That is also so when a `*` would span several folders.
 */
export function timePartReader({ folders, dates, id }: Layout): (key: string, writtenAt: number) => string | undefined {
  const format = id && ID_FIELDS[id];
  const datePattern = dates
    .split(DATE_FIELD)
    .map((part, index) => (index % 2 ? DATE_FIELDS[part as keyof typeof DATE_FIELDS].pattern : escaped(part)));
  const form = new RegExp(
    `^${folderPattern(folders.join(''))}(${datePattern.join('')}(${format?.pattern ?? ''}).*)`,
    's',
  );
  return (key, writtenAt) => {
    const [, timePart, idText = ''] = form.exec(key) ?? [];
    if (!format || timePart === undefined) return timePart;
    const digits = [...idText.slice(0, format.width).toUpperCase()];
    const time =
      format.unitMs * digits.reduce((sum, digit) => sum * format.digits.length + format.digits.indexOf(digit), 0);
    return time >= EARLIEST_ID_MS && time <= writtenAt + MOST_AHEAD_MS ? timePart : undefined;
  };
}

/** Returns a test of whether a key's time is from `before` its write to `after` it. Both are rounded to `STEP_MS`. */
export function fitTest(layout: Layout, timeZone: string, before: number, after: number) {
  const timePartOf = timePartReader(layout);
  const spansByStep = new Map<number, KeySpan[] | undefined>();
  return (key: string, writtenAt: number): boolean => {
    const timePart = timePartOf(key, writtenAt);
    if (timePart === undefined) return false;
    const step = Math.floor(writtenAt / STEP_MS) * STEP_MS;
    if (!spansByStep.has(step))
      spansByStep.set(step, spansInFolder({ layout, timeZone, from: step - before, to: step + after }));
    return (
      spansByStep.get(step)?.some(({ prefix, after = '' }) => timePart.startsWith(prefix) && timePart > after) ?? true
    );
  };
}
