import type { Config, Pipeline } from '../config/pipeline.js';
import { canHaveReader } from '../config/pipeline.js';
import { needsStandingReader, requireSink, type Source, sinkName } from '../config/sinks.js';
import type { Database } from '../db/database.js';
import { type FeedState, isStalled, noteFeedError, readFeeds, stallOf } from '../db/feeds.js';
import type { Bounds, Job } from '../engine/job.js';
import { describeError, Failure, problemOf } from '../support/errors.js';
import type { Problem } from '../support/problem.js';
import { pause } from '../support/timing.js';

const POLL_MS = 100;

/** The ledger lacks what the source has delivered, so a comparison would take all of that for lost. */
export class FeedStalled extends Failure {}

const stalled = (because: Problem) => new FeedStalled({ code: 'nothing_checked', because });

/** Reads the source that a pipeline's `feed` names, up to now. */
export type Pull = (pipeline: Pipeline, source: Source) => Promise<void>;

/** For all pipelines of a command. Most have no source, so the readers' code is loaded on demand. */
export function pullFor(db: Database, config: Config, bounds: Bounds): Pull {
  let pulling: Promise<Pull> | undefined;
  return async (pipeline, source) => {
    pulling ??= import('./pull.js').then(({ feedPuller }) => feedPuller(db, config, bounds));
    await (await pulling)(pipeline, source);
  };
}

/** The pipeline's feeds according to this command's own settings, which the database may not have yet. */
async function feedsOfJob({ db, pipeline: { name, feedSource } }: Job): Promise<FeedState[]> {
  const feeds = await readFeeds(db, name);
  if (!feedSource) return feeds;
  const source = sinkName(feedSource);
  const own = feeds.find((feed) => feed.source === source) ?? {
    source,
    ofSink: false,
    reader: null,
    error: null,
    lagMs: null,
  };
  const others = feeds.filter((feed) => feed !== own && feed.reader === 'alive');
  return [{ ...own, isPulled: !needsStandingReader(feedSource) }, ...others];
}

async function pullOwn({ db, pipeline, signal }: Job, source: Source, pull: Pull): Promise<void> {
  try {
    await pull(pipeline, source);
  } catch (error) {
    if (signal.aborted)
      throw stalled({ code: 'feed_interrupted', source: sinkName(source), because: problemOf(signal.reason) });
    await noteFeedError(db, sinkName(source), [pipeline.name], describeError(error));
    throw stalled({ code: 'feed_unreadable', source: sinkName(source), reason: describeError(error) });
  }
}

/**
 * Gives the time, on the store's clock, up to which the ledger has what reached the application, and Infinity for a
 * pipeline that has no feed to read. It reads the feed first, or waits a while for the standing reader that does.
 * Without `pull` it stores nothing, and goes by the last reading.
 */
export async function feedWatermark(job: Job, pull?: Pull): Promise<number> {
  const { pipeline, store, signal, patienceMs } = job;
  if (!canHaveReader(pipeline)) return Infinity;
  if (pipeline.feed === 'sink') requireSink(pipeline.name, pipeline.sink);
  const isOursToRead = ({ isPulled, reader }: FeedState) => isPulled && reader !== 'alive';
  let hasPulled = false;
  for (let began: number | undefined; ; ) {
    const askedAt = performance.now();
    const storeNow = store.http.clock.now();
    const feeds = await feedsOfJob(job);
    began ??= askedAt;
    if (pull && pipeline.feedSource && !hasPulled && feeds.some(isOursToRead)) {
      await pullOwn(job, pipeline.feedSource, pull);
      hasPulled = true;
      continue;
    }
    const waitedMs = askedAt - began;
    const isAwaited = (feed: FeedState) => !isOursToRead(feed) && feed.reader && (feed.lagMs ?? Infinity) > waitedMs;
    if (feeds.some(isAwaited) && waitedMs < patienceMs && !signal.aborted) {
      await pause(POLL_MS, signal);
      continue;
    }
    const stall = feeds.find((feed) => isStalled(feed) || feed.lagMs === null);
    if (stall) throw stalled(stallOf(stall));
    return Math.floor(Math.min(...feeds.map(({ lagMs }) => storeNow - (lagMs ?? 0))));
  }
}
