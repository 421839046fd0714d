import { publicUrl } from '../support/errors.js';
import { placesOf } from './patterns.js';
import type { Configured } from './pipeline.js';

/** Which query on which database the ledger learns from. Both are empty without one. */
export function queryOf(entry: Configured) {
  const { query = '', url = '' } = placesOf(entry).table ?? {};
  return { feedQuery: query, feedDatabase: URL.canParse(url) ? publicUrl(url) : '' };
}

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
    ...queryOf(entry),
  };
}

export type SharedSettings = ReturnType<typeof sharedSettings>;
