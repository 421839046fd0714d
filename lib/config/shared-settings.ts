import { publicUrl } from '../support/errors.js';
import { placesOf } from './patterns.js';
import type { Configured } from './pipeline.js';

/** The query that feeds the ledger, and its database. Both are empty if the pipeline has no query. */
export function queryOf(entry: Configured) {
  const { query = '', url = '' } = placesOf(entry).table ?? {};
  return { feedQuery: query, feedDatabase: URL.canParse(url) ? publicUrl(url) : '' };
}

/** The settings in which a relay, a reader or `watch` must agree with the job, in a canonical form for comparing. */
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
