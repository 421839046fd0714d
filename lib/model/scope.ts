import { contains, type Glob, headOf, mayOverlap, parseGlob } from '../support/glob.js';
import { fixedPrefix, globsOf, type KeyFilter, matchesFilter, patternsOf, type WriteFilter } from './filter.js';
import { CANARY_FOLDER, commonFolder } from './keys.js';
import {
  type Announceable,
  announcedIn,
  announcedTo,
  DELETION,
  EVENTS_OF_KIND,
  eventNamesOf,
  globOfRule,
  periodsSince,
  type RuleHistory,
  type RulePeriod,
  rulesFor,
  type Targets,
  wasInForce,
} from './rules.js';
import { KINDS, type Kind, type Write } from './types.js';

// Which writes a pipeline answers for: those that its settings take in and the bucket's rule announces.

/** One filter that a pipeline has had, for one kind of write. */
export interface Coverage extends KeyFilter {
  kind: Kind;
  since: number;
}

/** From when scheduled runs answer for a key. Infinity when no filter ever took it in. */
export function coveredSince(key: string, kind: Kind, coverage: readonly Coverage[]): number {
  let earliest = Infinity;
  for (const each of coverage) {
    if (each.kind === kind && each.since < earliest && matchesFilter(key, each)) earliest = each.since;
  }
  return earliest;
}

export interface Scope {
  /** The filter from the settings. If `events` is not set, the filter has the kinds that count so far. */
  filter: WriteFilter;
  coverage: Coverage[];
  rules: RuleHistory;
  /** How far a listed time may be from the true one. */
  precision: number;
}

/** Without `events`, removals count once the ledger has had one. Until then the consumer may simply not record them. */
export function kindsThatCount(events: Kind[] | undefined, rules: RuleHistory, ledgerHadRemoval: boolean): Kind[] {
  if (events) return [...new Set(events)].sort();
  return rules.periods.length > 0 && ledgerHadRemoval ? ['created', 'removed'] : ['created'];
}

export function passesFilter({ key, kind }: Pick<Write, 'key' | 'kind'>, filter: WriteFilter): boolean {
  return filter.events.includes(kind) && matchesFilter(key, filter);
}

/** The period that is in force now, or none. */
export const currentPeriods = ({ periods }: RuleHistory) => periods.slice(-1);

export const currentRules = (history: RuleHistory) => currentPeriods(history).flatMap(({ targets }) => targets.flat());

export const announcesRemovals = (history: RuleHistory) =>
  rulesFor(currentPeriods(history), EVENTS_OF_KIND.removed).length > 0;

/** The bucket has never had a rule for the pipeline, and no operator has let it send without one. */
export const awaitsRule = ({ state }: RuleHistory, { sendsUnsubscribed }: { sendsUnsubscribed: boolean }) =>
  state === 'unsubscribed' && !sendsUnsubscribed;

/** The kinds that both the settings and today's rule take in. */
export function announcedKinds({ filter, rules }: Pick<Scope, 'filter' | 'rules'>): Kind[] {
  const current = currentPeriods(rules);
  return filter.events.filter((kind) => current.length === 0 || rulesFor(current, EVENTS_OF_KIND[kind]).length > 0);
}

/**
 * - `expected`: judging by its time, the write should have been announced within coverage.
 * - `older`: the write would be announced today, but is dated before its coverage or its rule. Either it existed then,
 *   or it was written later with an old time. Only the first listing can tell which.
 */
type Placement = 'outside' | 'expected' | 'older';

/**
 * Returns a function that gives a write's `Placement`. A former rule counts only if it may have been in force since
 * `rulesSince`. For a write with an old time, the rule must have been in force after `listedAt`, since the listing at
 * that time did not have the write yet.
 */
export function placer({ filter, coverage, rules, precision }: Scope, rulesSince: number, listedAt = Infinity) {
  const current = currentPeriods(rules);
  const recent = periodsSince(rules.periods, rulesSince);
  const justEnded = rules.periods.filter(({ until }) => until !== null && until > listedAt);

  return function place(write: Write): Placement {
    if (!passesFilter(write, filter)) return 'outside';
    const { key, kind, writtenAt } = write;
    const isAnnounced = announcedIn(current, write) !== 'none';
    const wasAnnounced = justEnded.length > 0 && announcedIn(justEnded, write) !== 'none';
    const otherwise = isAnnounced || wasAnnounced ? 'older' : 'outside';
    if (writtenAt < coveredSince(key, kind, coverage) - precision) return otherwise;
    if (rules.periods.length <= 1) return isAnnounced ? 'expected' : 'outside';
    const then = (isAnnounced ? rules.periods : recent).filter((period) => wasInForce(period, writtenAt, precision));
    return then.length > 0 && announcedIn(then, write) !== 'none' ? 'expected' : otherwise;
  };
}

/** The filter and rules that a first listing covered. They are stored with the writes that the listing noted. */
export interface ListedScope {
  filter: WriteFilter;
  /** Null when the settings alone decided. */
  targets: Targets | null;
  /** When those rules were first seen. */
  rulesSeen: number;
}

export function listedScopeOf(scope: Scope): ListedScope {
  const [period] = currentPeriods(scope.rules);
  const filter = { ...scope.filter, events: announcedKinds(scope) };
  return { filter, targets: period?.targets ?? null, rulesSeen: period?.firstSeen ?? 0 };
}

/** Whether a first listing would have noted this write, and the rules have not since left it out and taken it in again. */
export function wouldHaveNoted(listed: ListedScope, write: Write, { periods }: RuleHistory): boolean {
  const announces = (targets: Targets) => announcedTo(targets, write.key, eventNamesOf(write)) !== 'none';
  if (!passesFilter(write, listed.filter) || (listed.targets && !announces(listed.targets))) return false;
  const since = periods
    .filter(({ firstSeen }) => firstSeen > listed.rulesSeen)
    .map(({ targets }) => announces(targets));
  return !since.slice(0, since.lastIndexOf(true) + 1).includes(false);
}

/** The patterns of the rules that announce any of these events for any key of the filter. */
function ruleGlobs(filter: KeyFilter, periods: readonly RulePeriod[], names: readonly string[]): Glob[] {
  const own = patternsOf(filter).map(parseGlob);
  return rulesFor(periods, names)
    .map(globOfRule)
    .filter((glob) => own.some((pattern) => mayOverlap(glob, pattern)))
    .filter((glob) => !globsOf(filter).excluded.some((excluded) => contains(excluded, glob)));
}

const eventsOf = ({ events }: WriteFilter) => events.flatMap((kind) => EVENTS_OF_KIND[kind]);

/** The longest prefix of all keys that these periods announce. With a rule for one folder, only that folder is listed. */
export function prefixToList({ filter }: Scope, periods: readonly RulePeriod[]): string {
  const own = fixedPrefix(filter);
  const heads = ruleGlobs(filter, periods, eventsOf(filter)).map(headOf);
  const folder = heads.reduce(commonFolder, heads[0] ?? '');
  // Stores refuse or normalise a prefix in which a folder name is empty, `.` or `..`.
  return folder.startsWith(own) && !/(^|\/)\.{0,2}\/|\\/.test(folder) ? folder : own;
}

/** The keys whose deletion these periods announce. Undefined for all keys, and empty when removals do not count. */
export function deletionGlobs({ filter }: Scope, periods: readonly RulePeriod[]): Glob[] | undefined {
  if (!filter.events.includes('removed')) return [];
  return periods.length === 0 ? undefined : ruleGlobs(filter, periods, DELETION);
}

/** Whether the settings surely take in nothing that today's rule announces. */
export function missesRule(filter: KeyFilter, events: readonly Kind[] | undefined, rules: RuleHistory): boolean {
  const current = currentPeriods(rules);
  const names = (events ?? KINDS).flatMap((kind) => EVENTS_OF_KIND[kind]);
  return current.length > 0 && ruleGlobs(filter, current, names).length === 0;
}

/** A folder and a suffix for a canary's key that both the settings and the rule take in. Undefined if none is found. */
export function canaryPlace(filter: KeyFilter, rules: RuleHistory): { folder: string; suffix: string } | undefined {
  const current = currentPeriods(rules);
  const fill = (pattern: string) => pattern.replace(/\*+/g, 'drill').replaceAll('?', 'x');
  const announcing = rulesFor(current, EVENTS_OF_KIND.created);
  for (const prefix of [filter, ...announcing].map((each) => each.prefix)) {
    for (const suffix of [...filter.suffix.split(','), ...announcing.map((each) => each.suffix)]) {
      const place = {
        folder: fill(prefix.replace(/\*+$/, '')) + CANARY_FOLDER,
        suffix: fill(suffix.replace(/^\*+/, '')),
      };
      const canary: Announceable = { key: `${place.folder}0${place.suffix}`, kind: 'created', etag: '' };
      if (matchesFilter(canary.key, filter) && announcedIn(current, canary) === 'all') return place;
    }
  }
  return undefined;
}
