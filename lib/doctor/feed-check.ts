import type { Configured, Pipeline, TableSettings } from '../config/pipeline.js';
import { needsStandingReader, sinkIdentity, sinkName } from '../config/sinks.js';
import { ApplicationTable } from '../db/application-table.js';
import { noRows } from '../engine/table/examine.js';
import { judgeFit } from '../engine/table/fit.js';
import { configuredSource, type FeedPlan, planFeeds, refuseAmbiguous } from '../feed/sources.js';
import { fixedPrefix } from '../model/filter.js';
import { openStore } from '../store/open-store.js';
import { describeError } from '../support/errors.js';
import { openReader } from '../transports/destinations.js';
import { READER_PREFIX } from '../transports/reader.js';
import { type Check, check, failed, untested } from './check.js';

const FEED = 'feed';

const INDEX = 'index';

async function checkTable(pipeline: Pipeline, settings: TableSettings): Promise<Check[]> {
  const table = new ApplicationTable(pipeline, settings);
  const details = await table.details();
  const index = (await table.isIndexed())
    ? check(INDEX, 'pass', "the query's key has an index")
    : check(
        INDEX,
        'warn',
        "the query's key has no index, so each run reads the whole table many times: create one on that column or expression",
      );
  const store = await openStore(pipeline).catch(() => undefined);
  if (!store) return [...untested([FEED], 'the store'), index];
  const fit = await judgeFit(table, store, fixedPrefix(pipeline)).finally(store.close);
  if (fit.state === 'wrong') return [check(FEED, 'fail', fit.why, 'wrong rows'), index];
  if (fit.state === 'untested')
    return [
      fit.hasObjects
        ? check(FEED, 'fail', noRows(table.name, store.bucket), 'no rows')
        : check(FEED, 'unverified', 'the query runs, but there is no object to compare its rows with'),
      index,
    ];
  if (details.has('etag') || details.has('versionId'))
    return [check(FEED, 'pass', "the query's rows are this bucket's objects"), index];
  return [check(FEED, 'warn', 'the query gives neither etag nor version_id, so every overwrite is sent again'), index];
}

/** Returns a function that checks a pipeline's feed. A source that several pipelines share is checked only once. */
export function feedChecker(entries: readonly Configured[], pipelines: readonly Pipeline[]) {
  const checks = new Map<string, Promise<Check>>();
  const plans = planFeeds(entries, pipelines, configuredSource);

  async function checkPlan(plan: FeedPlan): Promise<Check> {
    const { source } = plan;
    try {
      refuseAmbiguous(plan);
      const reader = await openReader(source, { name: `${READER_PREFIX}doctor`, signal: new AbortController().signal });
      await reader.inspect().finally(reader.close);
      const readBy = needsStandingReader(source)
        ? '"record --broker" or "watch", which must keep running'
        : 'each turn';
      return check(FEED, 'pass', `${sinkName(source)} is read by ${readBy}`);
    } catch (error) {
      return check(FEED, 'fail', `${sinkName(source)} cannot be read: ${describeError(error)}`, describeError(error));
    }
  }

  return async (pipeline: Pipeline): Promise<Check[]> => {
    const { feedSource, table } = pipeline;
    if (table) return checkTable(pipeline, table).catch((error) => [failed(FEED)(error)]);
    if (!feedSource) return [];
    const identity = sinkIdentity(feedSource);
    const checking = checks.get(identity) ?? checkPlan(plans.get(identity) as FeedPlan);
    checks.set(identity, checking);
    return [await checking];
  };
}
