import { isAmong, isPattern, isPipeline, membersAmong } from '../config/patterns.js';
import type { Config, Configured, Pipeline } from '../config/pipeline.js';
import { sinkName } from '../config/sinks.js';
import type { Database } from '../db/database.js';
import { liveMembers } from '../db/patterns.js';
import { boundsOf } from '../engine/job.js';
import { followMembers, listMembers } from '../pipelines/discover.js';
import { withHeartbeat } from '../pipelines/heartbeat.js';
import { keepingRegistered } from '../pipelines/register.js';
import { controllerUnder, endsWithin } from '../support/concurrency.js';
import { describeError, type Failure } from '../support/errors.js';
import { log } from '../support/log.js';
import { Feed, type ReadingOptions, type Shared, sharedByFeeds } from './feed.js';
import type { FeedTotals } from './record-messages.js';
import { type FeedPlan, planFeeds, type SourceOf } from './sources.js';

const LOG_EVERY_MS = 60_000;
/** The buckets that are known are read even while the store hangs. */
const LISTING_WAIT_MS = 2000;

/** What a process reads for as long as it runs. */
export interface Selection extends ReadingOptions {
  /** All that share a source must be here, since its reader skips the events of any other. */
  entries: readonly Configured[];
  sourceOf: SourceOf;
}

const namesIn = ({ pipelines }: FeedPlan) => String(pipelines.map(({ name }) => name));

/** The feeds of a standing reader or `watch`. They follow the buckets of patterns, and each feed fails independently. */
export class StandingFeeds {
  readonly #shared: Shared;
  readonly #selection: Selection;
  readonly #running = new Map<string, { feed: Feed; stop(): Promise<void> }>();
  #plans = new Map<string, FeedPlan>();

  constructor(db: Database, config: Config, selection: Selection) {
    const { entries, flag, share } = selection;
    this.#shared = sharedByFeeds(db, config, entries, { flag, share });
    this.#selection = selection;
    this.#plan(entries.filter(isPipeline));
  }

  get totals(): FeedTotals {
    return this.#shared.totals;
  }

  /** For the heartbeat. A pattern stands for the buckets that it is yet to get. */
  serving(): { entry: Configured; source: string }[] {
    const { entries, sourceOf } = this.#selection;
    const pipelines = [...this.#plans.values()].flatMap((plan) => plan.pipelines);
    const chosen = this.#shared.config.pipelines;
    const patterns = entries.filter((entry) => isPattern(entry) && chosen.includes(entry) && sourceOf(entry));
    return [...pipelines, ...patterns].map((entry) => ({ entry, source: sinkName(sourceOf(entry)) }));
  }

  /** A feed's configuration error, if every source has one. Otherwise undefined. */
  get refusal(): Failure | undefined {
    const refusals = [...this.#running.values()].map(({ feed }) => feed.refusal);
    return refusals.every(Boolean) ? refusals[0] : undefined;
  }

  /** Reads until the signal aborts. */
  async run(signal: AbortSignal, onFailure = () => {}): Promise<void> {
    try {
      await followMembers(this.#memberFinder(signal), signal, async (pipelines) => {
        this.#plan(pipelines);
        await this.#stopAll((identity) => !this.#plans.has(identity));
        for (const [identity, plan] of this.#plans) this.#keepRunning(identity, plan, signal, onFailure);
      });
    } finally {
      await this.#stopAll(() => true);
    }
  }

  /** The store and the database each know buckets that the other does not, and either may be away. */
  #memberFinder(signal: AbortSignal): () => Promise<Pipeline[]> {
    const { db, entries } = this.#shared;
    const patterns = entries.filter((entry) => isPattern(entry) && this.#selection.sourceOf(entry));
    let listed: Pipeline[] = [];
    let problem: string | undefined;
    async function list(): Promise<void> {
      listed = await listMembers(patterns, boundsOf(patterns, signal)).catch((error) => {
        if (!signal.aborted && describeError(error) !== problem)
          log.warn({ error: describeError(error) }, 'cannot look for buckets');
        problem = describeError(error);
        return listed;
      });
    }
    let listing: Promise<void> | undefined;
    return async () => {
      listing ??= list().finally(() => {
        listing = undefined;
      });
      await endsWithin(LISTING_WAIT_MS, listing);
      const known = await liveMembers(db, patterns);
      const members = patterns.flatMap((pattern) => {
        const own = [...known, ...listed].filter((member) => member.pattern === pattern);
        return membersAmong(
          [pattern],
          own.map(({ bucket }) => bucket),
        );
      });
      return [...entries.filter(isPipeline), ...members];
    };
  }

  /** `--pipeline` chooses among the sources. */
  #plan(pipelines: readonly Pipeline[]): void {
    const { entries, sourceOf } = this.#selection;
    const isChosen = (entry: Configured) => isAmong(entry, this.#shared.config.pipelines);
    const all = [...planFeeds(entries, pipelines, sourceOf)];
    this.#plans = new Map(all.filter(([, plan]) => [...plan.routes, ...plan.pipelines].some(isChosen)));
  }

  #keepRunning(identity: string, plan: FeedPlan, signal: AbortSignal, onFailure: () => void): void {
    const running = this.#running.get(identity);
    if (running) {
      if (namesIn(running.feed.plan) !== namesIn(plan)) running.feed.plan = plan;
      return;
    }
    const own = controllerUnder(signal);
    const feed = new Feed(this.#shared, plan, own.signal);
    const ended = feed.run(onFailure).finally(own.detach);
    const stop = () => {
      own.abort();
      return ended;
    };
    this.#running.set(identity, { feed, stop });
  }

  async #stopAll(isOutdated: (identity: string) => boolean): Promise<void> {
    const outdated = [...this.#running].filter(([identity]) => isOutdated(identity));
    await Promise.all(outdated.map(([identity, { stop }]) => stop().then(() => this.#running.delete(identity))));
  }
}

/** A standing reader, until the signal aborts. It throws only when no source can be read as it is set up. */
export async function runReader(
  db: Database,
  config: Config,
  selection: Selection,
  signal: AbortSignal,
): Promise<FeedTotals> {
  const feeds = new StandingFeeds(db, config, selection);
  const end = controllerUnder(signal);
  let refusal: Failure | undefined;
  function endIfRefused(): void {
    refusal ??= feeds.refusal;
    if (refusal) end.abort();
  }
  const progress = setInterval(() => log.info(feeds.totals, 'progress'), LOG_EVERY_MS);
  await withHeartbeat(
    {
      role: 'reader',
      serving: () => feeds.serving(),
      // A Postgres failure is ignored here, because the feeds' own writes report it.
      attempt: (beat) => keepingRegistered(db, config, () => beat(db)).catch(() => {}),
    },
    () => feeds.run(end.signal, endIfRefused),
  ).finally(() => {
    clearInterval(progress);
    end.detach();
  });
  if (refusal) throw refusal;
  return feeds.totals;
}
