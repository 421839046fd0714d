import { placesOf } from './patterns.js';
import type { Configured } from './settings.js';

/** What a relay, a reader or `watch` must have as the job has it, each in one spelling. */
export function sharedSettings(entry: Configured) {
  const { prefix, suffix, excludePrefixes, confirm, events, feed } = entry;
  const list = (values: readonly string[] = []) => [...new Set(values)].sort().join();
  return {
    prefix,
    suffix: list(suffix.split(',')),
    excludePrefixes: list(excludePrefixes),
    confirm,
    events: list(events),
    feed,
    feedQuery: placesOf(entry).table?.query ?? '',
  };
}

export type SharedSettings = ReturnType<typeof sharedSettings>;
