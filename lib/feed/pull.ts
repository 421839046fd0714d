import { isPipeline } from '../config/patterns.js';
import type { Config, Pipeline } from '../config/pipeline.js';
import { type Source, sinkIdentity } from '../config/sinks.js';
import type { Database } from '../db/database.js';
import { liveMembers } from '../db/patterns.js';
import { registeredNames } from '../db/pipelines.js';
import type { Bounds } from '../engine/job.js';
import { batched } from '../support/concurrency.js';
import { Feed, sharedByFeeds } from './feed.js';
import { configuredSource, type FeedPlan, planFeeds } from './sources.js';

/** Pipelines with the same source reuse a read of that source that began at most this long ago. */
const FRESH_MS = 10_000;

/** Gives a function that reads a pipeline's source up to now, for all the configured pipelines that it feeds. */
export function feedPuller(db: Database, config: Config, { signal, patienceMs }: Bounds) {
  const { configured } = config;
  const shared = sharedByFeeds(db, config, configured);

  function readerOf(identity: string): (pipeline: Pipeline) => Promise<unknown> {
    let last: { at: number; names: Set<string>; reading: Promise<void> } | undefined;
    return batched(async (asking: Pipeline[]) => {
      if (!last || performance.now() - last.at > FRESH_MS || !asking.every(({ name }) => last?.names.has(name))) {
        const at = performance.now();
        // An unregistered pipeline may have a mistyped bucket, so it is left to its own turn or first event to
        // register.
        const registered = await registeredNames(db);
        const members = await liveMembers(db, configured);
        const known = [...configured.filter(isPipeline).filter(({ name }) => registered.has(name)), ...members];
        const plan = planFeeds(configured, [...new Set([...known, ...asking])], configuredSource).get(
          identity,
        ) as FeedPlan;
        const names = new Set(plan.pipelines.map(({ name }) => name));
        last = { at, names, reading: new Feed(shared, plan, signal).readOnce(patienceMs) };
      }
      await last.reading;
      return [];
    });
  }

  const readers = new Map<string, ReturnType<typeof readerOf>>();
  return async (pipeline: Pipeline, source: Source): Promise<void> => {
    const identity = sinkIdentity(source);
    const read = readers.get(identity) ?? readerOf(identity);
    readers.set(identity, read);
    await read(pipeline);
  };
}
