import { BUCKET, bucketsOf, isPattern, isPipeline, placesOf } from '../config/patterns.js';
import { type Configured, labelsOf, type Pipeline } from '../config/pipeline.js';
import { mayShareName } from '../config/rules.js';
import { type Source, sinkIdentity, sinkName } from '../config/sinks.js';
import type { FeedScope } from '../db/feeds.js';
import { filtersOverlap } from '../model/filter.js';
import { UsageError } from '../support/errors.js';
import type { Attribution } from './route.js';

// Which pipelines one reader serves.

/** What a process is to read for an entry of the settings, or for a pattern's member. */
export type SourceOf = (entry: Configured) => Source | undefined;

export const configuredSource: SourceOf = (entry) => placesOf(entry).feedSource;

/** One source, with all that is fed from it. */
export interface FeedPlan {
  source: Source;
  /** Includes any pattern with one source for all its buckets, so that a new bucket's events are taken before it is listed. */
  routes: Configured[];
  /** The known pipelines, whose runs wait for this source. */
  pipelines: Pipeline[];
}

/** The plans, by source identity. `pipelines` holds the entries and those of their members that are known so far. */
export function planFeeds(entries: readonly Configured[], pipelines: readonly Pipeline[], sourceOf: SourceOf) {
  const plans = new Map<string, FeedPlan>();
  function planOf(entry: Configured): FeedPlan | undefined {
    const source = sourceOf(entry);
    if (!source) return undefined;
    const plan = plans.get(sinkIdentity(source)) ?? { source, routes: [], pipelines: [] };
    plans.set(sinkIdentity(source), plan);
    return plan;
  }
  for (const entry of entries) {
    const source = sourceOf(entry);
    if (isPipeline(entry) || (source && !sinkIdentity(source).includes(BUCKET))) planOf(entry)?.routes.push(entry);
  }
  for (const pipeline of pipelines) {
    const plan = planOf(pipeline);
    plan?.pipelines.push(pipeline);
    if (pipeline.pattern && !plan?.routes.includes(pipeline.pattern) && !entries.includes(pipeline))
      plan?.routes.push(pipeline);
  }
  return plans;
}

const isSame = (source: Source, other: Parameters<typeof sinkIdentity>[0] | undefined) =>
  other !== undefined && sinkIdentity(other) === sinkIdentity(source);

export function scopeOf({ source, routes, pipelines }: FeedPlan, entries: readonly Configured[]): FeedScope {
  return {
    source: sinkName(source),
    firstEntry: routes[0]?.name ?? '',
    pipelines: pipelines.map(({ name, sink, pattern }) => {
      const followed = pattern && entries.includes(pattern) ? pattern.name : undefined;
      return { name, ofSink: isSame(source, sink), pattern: followed };
    }),
  };
}

/** An event has reached each pipeline that has this source as its sink, or names it as its feed. */
export function attributionOf({ source, routes }: FeedPlan): Attribution {
  const isOwn = (entry: Configured) =>
    isSame(source, placesOf(entry).sink) || isSame(source, placesOf(entry).feedSource);
  return routes.every(isOwn) ? 'all' : 'one';
}

/** Refuses a source whose events could not be attributed, given that an event names neither its store nor its pipeline. */
export function refuseAmbiguous(plan: FeedPlan): void {
  const { source, routes } = plan;
  const storeOf = (entry: Configured) => labelsOf(entry).minio_instance;
  // A queue's messages that fit two pipelines are all kept, in quarantine.
  const mayShareKeys = attributionOf(plan) === 'all' || source.kind === 'sqs';
  if (mayShareKeys && new Set(routes.map(storeOf)).size < 2) return;
  for (const [index, a] of routes.entries()) {
    for (const b of routes.slice(index + 1)) {
      if (!mayShareName(bucketsOf(a), bucketsOf(b)) || !filtersOverlap(a, b)) continue;
      const both = `pipelines ${a.name} and ${b.name}`;
      if (storeOf(a) !== storeOf(b))
        throw new UsageError(
          `${both} are of two stores that share a bucket's name, so each would take the other's events: ` +
            'have each store publish to a place of its own',
        );
      if (!mayShareKeys && !isLeftOut(a, b) && !isLeftOut(b, a))
        throw new UsageError(`${both} take the same keys: choose one with --pipeline`);
    }
  }
}

const isLeftOut = (entry: Configured, by: Configured) => isPattern(by) && by.leftOut.includes(bucketsOf(entry));
