import type { Layout } from '../config/layout.js';
import type { Pipeline } from '../config/pipeline.js';
import { findFilterMismatch } from '../engine/filter-check.js';
import { askForRules, withAnswer } from '../engine/open-scope.js';
import { fixedPrefix, matchesFilter } from '../model/filter.js';
import { type DatedKey, RecentKeys } from '../model/recent-keys.js';
import { historyOf, type RuleReading } from '../model/rules.js';
import type { StoreType } from '../model/traits.js';
import type { Write } from '../model/types.js';
import { describeMisfit } from '../status/setup-problems.js';
import { lookUpWrite } from '../store/head.js';
import { listPages } from '../store/list.js';
import { liveLines } from '../store/listen.js';
import { openStore } from '../store/open-store.js';
import type { Store } from '../store/store.js';
import { describeError, problemOf } from '../support/errors.js';
import { causeIdOf } from '../support/problem.js';
import { targetHints } from '../transports/destinations.js';
import { type Check, check, failed, untested } from './check.js';
import { COST, type CostHistory, checkCost } from './cost-check.js';
import { checkRules, RULES } from './rule-check.js';

const FILTER = 'filter';

/** Judges the bucket's rules, and the settings against them, as the next turn would. */
async function checkScope(
  store: Store,
  pipeline: Pipeline,
  all: Pipeline[],
  { readings }: StoredState,
): Promise<Check[]> {
  const answer = await askForRules(store, pipeline);
  const hasEvents = pipeline.feed !== 'none';
  const rules = historyOf(hasEvents ? withAnswer(readings, answer) : [], targetHints(pipeline), !pipeline.pattern);
  const mismatch = await findFilterMismatch(pipeline, store, rules);
  const found = hasEvents
    ? checkRules(pipeline, answer && rules, all, store.traits)
    : check(RULES, 'pass', 'none is needed: the feed is none, so the job announces every write');
  return mismatch ? [found, check(FILTER, 'fail', mismatch, 'mismatch')] : [found];
}

const LIST = 'list objects';
const READ = 'read objects';
const SAMPLE_SIZE = 100;

async function checkReading(store: Store, sample: Write | undefined): Promise<Check> {
  if (!sample) return check(READ, 'unverified', 'there is no object to try a HEAD on: put one, and run this again');
  const { exists } = await lookUpWrite(store, sample);
  if (exists) return check(READ, 'pass', `HEAD of ${sample.key} agrees with the listing`);
  return check(
    READ,
    'warn',
    `HEAD of ${sample.key} differs from the listing: unless it just changed, look for a cache`,
    'differs',
  );
}

async function checkObjects(store: Store, pipeline: Pipeline): Promise<Check[]> {
  const prefix = fixedPrefix(pipeline);
  let writes: Write[] = [];
  try {
    for await (const page of listPages(store, { prefix }, SAMPLE_SIZE)) {
      writes = page.writes.filter(({ kind }) => kind === 'created');
      break;
    }
  } catch (error) {
    return [failed(LIST)(error), ...untested([READ], 'a listing')];
  }
  const place = `${store.bucket}/${prefix}`;
  const listing =
    writes.length === 0 && prefix
      ? check(LIST, 'warn', `${place} can be listed, but is empty: check the prefix`, 'empty')
      : check(LIST, 'pass', `${place} can be listed`);
  const sample = writes.find(({ key }) => matchesFilter(key, pipeline)) ?? writes[0];
  return [listing, await checkReading(store, sample).catch(failed(READ))];
}

/** What the database knows of the pipeline. */
export interface StoredState {
  storeType: StoreType | null | undefined;
  recent: DatedKey[];
  isWatched: boolean;
  readings: RuleReading[];
  costs: CostHistory;
}

const LIVE = 'live stream';

/** Only `watch` needs the live stream, so an error fails this check only if `watch` is in use. */
async function checkLiveStream(store: Store, pipeline: Pipeline, { isWatched }: StoredState): Promise<Check> {
  try {
    for await (const _ of liveLines(store, pipeline)) break;
    return check(LIVE, 'pass', '"watch" can read it');
  } catch (error) {
    if (isWatched) return failed(LIVE)(error);
    const result = store.traits.hasAdminApi ? 'warn' : 'unverified';
    return check(LIVE, result, `only "watch" needs it, but ${describeError(error)}`, causeIdOf(problemOf(error)));
  }
}

const DATES = 'dates in the prefix';
const PAGES_SAMPLED = 20;

async function checkDates(store: Store, pipeline: Pipeline, layout: Layout, { recent }: StoredState): Promise<Check> {
  const keys = new RecentKeys(pipeline, store.http.clock.now());
  keys.add(recent);
  let pages = 0;
  for await (const { writes } of listPages(store, { prefix: fixedPrefix(pipeline) })) {
    keys.add(writes);
    if (++pages === PAGES_SAMPLED) break;
  }
  const misfit = keys.misfit(layout);
  const { template } = layout;
  if (misfit) return check(DATES, 'fail', describeMisfit(misfit, template), `offset ${misfit.offsetMinutes}`);
  if (misfit === null) return check(DATES, 'pass', `recent keys fit ${template}`);
  return check(DATES, 'unverified', 'too few keys of the last day were found to tell');
}

/** `clockLead` is how far the store's clock is ahead of this process's. */
export async function checkStore(
  pipeline: Pipeline,
  all: Pipeline[],
  stored: StoredState,
): Promise<{ checks: Check[]; clockLead?: number }> {
  let store: Store;
  try {
    store = await openStore(pipeline, stored.storeType);
  } catch (error) {
    return { checks: [failed('store')(error), ...untested([LIST, READ, RULES, LIVE], 'the store')] };
  }
  const { type, http, bucket, versioning } = store;
  const [objects, dates, cost, rules, live] = await Promise.all([
    checkObjects(store, pipeline),
    pipeline.layout ? checkDates(store, pipeline, pipeline.layout, stored).catch(failed(DATES)) : [],
    // The check of the listing reports a store that fails here.
    checkCost(store, pipeline, stored.costs, stored.recent).catch(() => untested([COST], 'the listing')),
    checkScope(store, pipeline, all, stored).catch(failed(RULES)),
    checkLiveStream(store, pipeline, stored),
  ]).finally(store.close);
  const opened = check(
    'store',
    'pass',
    `${http.endpoint}, of type ${type}; bucket ${bucket} has versioning ${versioning}`,
  );
  return { checks: [opened, objects, dates, rules, live, cost].flat(), clockLead: http.clock.now() - Date.now() };
}
