import type { CommonSettings } from '../config/pipeline.js';
import { contains, type Glob, headOf, matchesGlob, mayOverlap, parseGlob } from '../support/glob.js';
import type { Kind } from './types.js';

// Which writes a pipeline's settings take in.

/** Each prefix and suffix may contain `*`. */
export interface KeyFilter {
  prefix: string;
  /** Alternatives, with commas between. */
  suffix: string;
  excludePrefixes?: readonly string[] | undefined;
}

export interface WriteFilter extends KeyFilter {
  events: Kind[];
}

/**
 * The filter in a canonical form, because it is compared with stored filters. It leaves out the kinds of event that a
 * bucket's rule adds.
 */
export function filterOf({ prefix, suffix, excludePrefixes, events = ['created'] }: CommonSettings): WriteFilter {
  const excluded = excludePrefixes && { excludePrefixes: [...new Set(excludePrefixes)].sort() };
  return { prefix, suffix, ...excluded, events: [...new Set(events)].sort() };
}

/** A key passes if it matches `prefix`, any of `suffixes`, and none of `excluded`. */
interface FilterGlobs {
  prefix: Glob;
  suffixes: Glob[];
  excluded: Glob[];
}

/** A cache, because a run tests every key against the same few filters. */
const parsed = new WeakMap<KeyFilter, FilterGlobs>();

export function globsOf(filter: KeyFilter): FilterGlobs {
  let globs = parsed.get(filter);
  if (!globs) {
    globs = {
      prefix: parseGlob(`${filter.prefix}*`),
      suffixes: filter.suffix.split(',').map((suffix) => parseGlob(`*${suffix}`)),
      excluded: (filter.excludePrefixes ?? []).map((prefix) => parseGlob(`${prefix}*`)),
    };
    parsed.set(filter, globs);
  }
  return globs;
}

export function matchesFilter(key: string, filter: KeyFilter): boolean {
  if (!filter.prefix && !filter.suffix && !filter.excludePrefixes?.length) return true;
  const { prefix, suffixes, excluded } = globsOf(filter);
  const matches = (glob: Glob) => matchesGlob(key, glob);
  return matches(prefix) && suffixes.some(matches) && !excluded.some(matches);
}

/** What every key of the filter starts with, and so what a listing asks for. */
export const fixedPrefix = (filter: KeyFilter) => headOf(globsOf(filter).prefix);

/** One pattern for each suffix, such as `in/*.jpg`. Exclusions are left out. */
export function patternsOf({ prefix, suffix }: KeyFilter): string[] {
  return suffix.split(',').map((each) => `${prefix}*${each}`.replace(/\*+/g, '*'));
}

/** Returns false only when no key can pass both filters. */
export function filtersOverlap(a: KeyFilter, b: KeyFilter): boolean {
  const excludes = (one: KeyFilter, other: KeyFilter) =>
    globsOf(one).excluded.some((glob) => contains(glob, globsOf(other).prefix));
  if (excludes(a, b) || excludes(b, a)) return false;
  return patternsOf(a).some((one) => patternsOf(b).some((other) => mayOverlap(parseGlob(one), parseGlob(other))));
}

/** True only when every key of `inner` passes `outer`. */
export function filterContains(outer: KeyFilter, inner: KeyFilter): boolean {
  const own = globsOf(outer);
  const other = globsOf(inner);
  const isWithin = (all: Glob[]) => (glob: Glob) => all.some((each) => contains(each, glob));
  return (
    contains(own.prefix, other.prefix) &&
    other.suffixes.every(isWithin(own.suffixes)) &&
    own.excluded.every(isWithin(other.excluded))
  );
}

/** The keys of a bucket that pass both the filter and a command's `--prefix`, as `s3://bucket/in/*.jpg`. */
export function describeKeys(bucket: string, filter: KeyFilter, prefix: string): string {
  return `s3://${bucket}/${describeFilter(prefix.length > filter.prefix.length ? { ...filter, prefix } : filter)}`;
}

/** Such as `in/*.jpg, in/*.png, except under in/tmp/`. */
export function describeFilter(filter: KeyFilter): string {
  const excluded = filter.excludePrefixes?.length ? `, except under ${filter.excludePrefixes.join(' or ')}` : '';
  return patternsOf(filter).join(', ') + excluded;
}
