import type { Config, Configured } from '../config/pipeline.js';
import { sinkName } from '../config/sinks.js';
import { type Database, databaseNow } from '../db/database.js';
import { type FeedReport, findReader, noteFeedError, registerFeed, reportFeeds } from '../db/feeds.js';
import { acquireLease, fenced, holding, LEASE_POLL_MS, type Lease, LeaseLost } from '../db/leases.js';
import { Unregistered } from '../db/ledger.js';
import { checkpointsOf } from '../db/stream-checkpoints.js';
import { keepingRegistered } from '../pipelines/register.js';
import { abortAfter, batched, unlessAborted } from '../support/concurrency.js';
import { describeError, Failure, UsageError } from '../support/errors.js';
import { log } from '../support/log.js';
import { Backoff, pause } from '../support/timing.js';
import { openReader } from '../transports/destinations.js';
import { READER_PREFIX, type Reading } from '../transports/reader.js';
import { Rejection } from '../transports/sink.js';
import { type FeedTotals, recordMessages } from './record-messages.js';
import { type FeedPlan, refuseAmbiguous, scopeOf } from './sources.js';

/** So that a run learns within a second that a standing reader has caught up. */
const LOOK_EVERY_MS = 500;
const STAND_BY_MS = 1000;
const HOUR_MS = 3_600_000;
/** At a stop, the messages in hand have this long to be committed and acknowledged. */
const LAST_BATCH_MS = 2000;

export type ReadingOptions = Pick<Reading, 'flag' | 'share'>;

/** What the feeds of a process share. Queries are batched, so one poll of any number of sources costs two queries. */
export function sharedByFeeds(
  db: Database,
  config: Config,
  entries: readonly Configured[],
  options: ReadingOptions = {},
) {
  return {
    db,
    config,
    entries,
    options,
    totals: { recorded: 0, skipped: 0, quarantined: 0 } satisfies FeedTotals,
    now: batched<void, number>(async (asking) => Array(asking.length).fill(await databaseNow(db))),
    report: batched((reports: FeedReport[]) => reportFeeds(db, reports)),
  };
}

export type Shared = ReturnType<typeof sharedByFeeds>;

interface Claim {
  reader: string;
  watermark: number | null;
  /** Undefined while another process reads. */
  lease: Lease | undefined;
}

/**
 * The one loop over every kind of source. It takes the reader's lease, records what the source has, and then raises
 * the feed's watermark to the time at which it began.
 */
export class Feed {
  /** The plan may be replaced while the feed runs, by another plan for the same source. */
  plan: FeedPlan;
  /** Why the feed has never worked in this process, if the cause looks like a wrong setting and not an outage. */
  refusal: Failure | undefined;
  readonly #shared: Shared;
  readonly #stop: AbortSignal;
  readonly #cancel: AbortSignal;
  readonly #source: string;
  #isStanding = false;
  readonly #backoff = new Backoff();
  /** Whether any process has ever read this source. */
  #wasRead = false;
  #hasWorked = false;

  constructor(shared: Shared, plan: FeedPlan, stop: AbortSignal) {
    this.plan = plan;
    this.#shared = shared;
    this.#stop = stop;
    this.#cancel = abortAfter(stop, LAST_BATCH_MS);
    this.#source = sinkName(plan.source);
  }

  /** Reads up to now. If another process holds the lease, waits at least until a dead holder's lease would have expired. */
  async readOnce(patienceMs: number): Promise<void> {
    const askedAt = await databaseNow(this.#shared.db);
    const began = performance.now();
    for (;;) {
      const claim = await this.#claim();
      if (claim.lease) return this.#lead(claim, claim.lease);
      if ((claim.watermark ?? 0) >= askedAt) return;
      if (performance.now() - began > this.#leaseMs + patienceMs)
        throw new Failure(
          'another process has its reader, and has not caught up for every pipeline: check its settings',
        );
      await pause(LEASE_POLL_MS, this.#stop);
      this.#stop.throwIfAborted();
    }
  }

  /** Reads until it is stopped, and waits out failures. `onFailure` may stop it. */
  async run(onFailure: () => void): Promise<void> {
    this.#isStanding = true;
    for (let standsBy = false; !this.#stop.aborted; ) {
      try {
        const claim = await this.#claim();
        if (!claim.lease && !standsBy)
          log.info({ source: this.#source }, 'another process reads this source; standing by');
        standsBy = !claim.lease;
        await (claim.lease ? this.#lead(claim, claim.lease) : pause(STAND_BY_MS, this.#stop));
      } catch (error) {
        this.refusal = this.#refusalIn(error);
        onFailure();
        await this.#backOff(error);
      }
    }
  }

  get #leaseMs(): number {
    return this.plan.routes[0]?.lease ?? 0;
  }

  #use<T>(work: (db: Database) => Promise<T>): Promise<T> {
    const { db, config } = this.#shared;
    const pipelines = [...new Set([...this.plan.routes, ...this.plan.pipelines])];
    return keepingRegistered(db, { ...config, pipelines }, () => work(db));
  }

  #claim(): Promise<Claim> {
    return this.#use(async (db) => {
      const { reader, watermark, wasRead } = await findReader(db, scopeOf(this.plan, this.#shared.entries));
      if (reader === null) throw new Unregistered(`the database has no pipeline that ${this.#source} feeds`);
      this.#wasRead = wasRead;
      return { reader, watermark, lease: await acquireLease(db, `feed ${reader}`, this.#leaseMs) };
    });
  }

  #lead({ reader: id, watermark }: Claim, lease: Lease): Promise<void> {
    const { db, options, now } = this.#shared;
    const abandonedAfterMs = this.plan.routes.reduce(
      (most, { maxInterval }) => Math.max(most, 4 * maxInterval),
      HOUR_MS,
    );
    const reading = { name: READER_PREFIX + id, signal: this.#cancel, abandonedAfterMs, ...options };
    const position = { watermark, checkpoints: checkpointsOf(db, id, lease) };
    const self = { reader: id, lease };
    let registered: FeedPlan | undefined;

    /** Call this only after the source has answered, so that runs never start waiting for a mistyped source. */
    const report = async (plan: FeedPlan, readUntil?: number) => {
      if (registered !== plan) await this.#register(plan, self);
      if (!registered && this.#isStanding) log.info({ source: this.#source, reader: reading.name }, 'reading');
      registered = plan;
      this.#hasWorked = true;
      this.refusal = undefined;
      const pipelines = await this.#withRetries(() => this.#shared.report({ ...self, watermark: readUntil }));
      if (pipelines === null || pipelines < plan.pipelines.length)
        throw new LeaseLost('another process has taken over, or the database no longer knows this feed');
    };
    const commit = batched(async (batches: Uint8Array[][]) => {
      const { plan } = this;
      await this.#record(plan, batches.flat());
      await report(plan);
      return [];
    });
    const take = async (bodies: Uint8Array[]) => {
      this.#stop.throwIfAborted();
      await unlessAborted(this.#cancel, commit(bodies));
    };

    const read = async () => {
      refuseAmbiguous(this.plan);
      const reader = await openReader(this.plan.source, reading);
      try {
        do {
          const plan = this.plan;
          const began = await this.#withRetries(() => now());
          if (registered && plan !== registered) refuseAmbiguous(plan);
          await reader.catchUp(take, position);
          position.watermark = began;
          await report(this.plan, began);
          this.#backoff.reset();
          // All feeds wake together, and so share their queries.
          if (this.#isStanding) await pause(LOOK_EVERY_MS - (performance.now() % LOOK_EVERY_MS), this.#stop);
        } while (this.#isStanding && !this.#stop.aborted);
      } finally {
        reader.close();
      }
    };
    return holding(db, lease, () =>
      read().catch((error) => this.#noteFailure(error).then(() => Promise.reject(error))),
    );
  }

  #register(plan: FeedPlan, { reader, lease }: FeedReport): Promise<void> {
    return this.#withRetries(async (db) => {
      const known = await fenced(db, lease, (tx) => registerFeed(tx, scopeOf(plan, this.#shared.entries), reader));
      if (known < plan.pipelines.length) throw new Unregistered('the database does not have every pipeline');
    });
  }

  async #record(plan: FeedPlan, bodies: Uint8Array[]): Promise<void> {
    const { totals } = this.#shared;
    const added = await this.#withRetries((db) => recordMessages(db, plan, bodies));
    for (const name of ['recorded', 'skipped', 'quarantined'] as const) totals[name] += added[name];
  }

  /** A standing reader stays open while Postgres is down, since releasing its messages could lose or dead-letter them. */
  async #withRetries<T>(work: (db: Database) => Promise<T>): Promise<T> {
    for (;;) {
      try {
        return await this.#use(work);
      } catch (error) {
        if (!this.#isStanding || this.#stop.aborted || error instanceof LeaseLost) throw error;
        await this.#noteFailure(error);
        await this.#backOff(error);
      }
    }
  }

  /** If this write fails too, the stale heartbeat marks the feed as stalled. */
  async #noteFailure(error: unknown): Promise<void> {
    if (this.#stop.aborted || error instanceof LeaseLost) return;
    const names = this.plan.pipelines.map(({ name }) => name);
    await noteFeedError(this.#shared.db, this.#source, names, describeError(error)).catch(() => {});
  }

  async #backOff(error: unknown): Promise<void> {
    if (this.#stop.aborted) return;
    log.error({ source: this.#source, error: describeError(error) }, 'reading is held up; trying again');
    await this.#backoff.wait(this.#stop);
  }

  #refusalIn(error: unknown): Failure | undefined {
    if (this.#hasWorked || this.#stop.aborted) return undefined;
    const words = `cannot read ${this.#source}: ${describeError(error)}`;
    if (error instanceof UsageError) return new UsageError(words);
    const isFinal = error instanceof Rejection && (error.kind === 'broken' || !this.#wasRead);
    return isFinal ? new Failure(words) : undefined;
  }
}
