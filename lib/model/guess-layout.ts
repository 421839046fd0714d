import { beforeTime, type Layout, parseLayout } from '../config/layout.js';
import { matchesFilter } from './filter.js';
import { fitTest, folderPattern, ID_FIELDS, STEP_MS } from './layout.js';
import type { DatedKey } from './recent-keys.js';

// Finds the `prefix` that describes where a bucket's keys hold their time.

/** A layout is proposed if this share of the keys fits it. The others are left to the sweep. */
const FITTING_SHARE = 0.9;
const FEWEST_KEYS = 10;
const KEYS_TRIED = 20;

const DATE = /(?<!\d)(?:19|20)\d\d(\D{0,8})(?:0[1-9]|1[0-2])(\D{0,8})[0-3]\d(?:(\D{0,8})[0-2]\d(\d)?)?/g;

/** Each place in a text that may hold a time, with the template for it. Finer templates come first. */
function* timesIn(text: string): Generator<{ at: number; fields: string }> {
  for (const { index: at, 1: afterYear, 2: afterMonth, 3: afterDay, 4: furtherDigit } of text.matchAll(DATE)) {
    const day = `{yyyy}${afterYear}{MM}${afterMonth}{dd}`;
    // A longer number that stands apart from the date may be a counter whose first digits match the hour by chance.
    const hasHour = furtherDigit ? afterDay === '' || afterDay === 'T' : afterDay !== undefined;
    if (hasHour) yield { at, fields: `${day}${afterDay}{HH}` };
    yield { at, fields: day };
  }
  for (const [name, { pattern }] of Object.entries(ID_FIELDS))
    for (const { index: at } of text.matchAll(new RegExp(`(?<![\\dA-Za-z])${pattern}`, 'g')))
      yield { at, fields: `{${name}}` };
}

/** Every folder between the prefix and the time becomes `*`, since a sample cannot show that no other name occurs. */
function* layoutsOf(key: string, prefix: string): Generator<Layout> {
  const matched = new RegExp(`^${folderPattern(prefix)}`).exec(key)?.[0];
  if (matched === undefined) return;
  const rest = key.slice(matched.length);
  for (const { at, fields } of timesIn(rest)) {
    const layout = parseLayout(prefix + rest.slice(0, at).replace(/[^/]*\//g, '*/') + fields);
    if (layout) yield layout;
  }
}

/** The first layout that most of the keys fit, and that leaves none of them out. `overlap` is the setting. */
export function guessLayout(
  keys: readonly DatedKey[],
  { prefix, timeZone, overlap }: { prefix: string; timeZone: string; overlap: number },
): Layout | undefined {
  if (keys.length < FEWEST_KEYS) return undefined;
  const candidates = keys.slice(0, KEYS_TRIED).flatMap(({ key }) => [...layoutsOf(key, prefix)]);
  return [...new Map(candidates.map((layout) => [layout.template, layout])).values()].find((layout) => {
    const fits = fitTest(layout, timeZone, overlap, STEP_MS);
    const filter = { prefix: beforeTime(layout.template), suffix: '' };
    const fitting = keys.filter(({ key, writtenAt }) => fits(key, writtenAt));
    return fitting.length >= keys.length * FITTING_SHARE && keys.every(({ key }) => matchesFilter(key, filter));
  });
}
