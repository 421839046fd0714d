import type { CommonSettings } from './settings.js';

/** What a relay, a reader or `watch` must have as the job has it, each in one spelling. */
export function sharedSettings({ prefix, suffix, excludePrefixes, confirm, events, feed }: CommonSettings) {
  const list = (values: readonly string[] = []) => [...new Set(values)].sort().join();
  return {
    prefix,
    suffix: list(suffix.split(',')),
    excludePrefixes: list(excludePrefixes),
    confirm,
    events: list(events),
    feed,
  };
}

export type SharedSettings = ReturnType<typeof sharedSettings>;
