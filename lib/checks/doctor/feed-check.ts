import type { Configured, Pipeline } from '../../config/settings.js';
import { needsStandingReader, sinkIdentity, sinkName } from '../../config/sinks.js';
import { configuredSource, type FeedPlan, planFeeds, refuseAmbiguous } from '../../feed/sources.js';
import { describeError } from '../../support/errors.js';
import { openReader } from '../../transports/destinations.js';
import { READER_PREFIX } from '../../transports/reader.js';
import { type Check, check } from './check.js';

const FEED = 'feed';

/** Gives a function that checks the source which a pipeline's `feed` names. Each source is looked at once. */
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
      return check(FEED, 'fail', `${sinkName(source)} cannot be read: ${describeError(error)}`);
    }
  }

  return async ({ feedSource }: Pipeline): Promise<Check[]> => {
    if (!feedSource) return [];
    const identity = sinkIdentity(feedSource);
    const checking = checks.get(identity) ?? checkPlan(plans.get(identity) as FeedPlan);
    checks.set(identity, checking);
    return [await checking];
  };
}
