import type { Config, Pipeline } from '../../config/pipeline.js';
import type { Database } from '../../db/database.js';
import { type Recordable, recordUnlocked } from '../../db/ledger.js';
import { keepingRegistered, registerAll } from '../../pipelines/register.js';
import { batched, endsWithin } from '../../support/concurrency.js';
import { describeError } from '../../support/errors.js';
import { log } from '../../support/log.js';
import { pause } from '../../support/timing.js';

/** The longest that a write may hold up forwarding. */
const DEADLINE_MS = 1000;
/** About 25 MiB of usual events, which take 2 s to write. */
const MOST_KEPT = 50_000;
const BATCH = 2000;
/** This and the pause between tries total under 5 s, so that a silently dead connection does not delay the next try. */
const LONGEST_TRY_MS = 3000;
const BETWEEN_TRIES_MS = 250;
const OVERFLOW_LOG_EVERY_MS = 10_000;

/**
 * The relay's access to Postgres. MinIO sends one event at a time, so no write may delay forwarding for long. While
 * Postgres is down, forwarding does not wait: events are kept in memory, and written when Postgres is back.
 */
export class RelayLedger {
  readonly #db: Database;
  readonly #config: Config;
  readonly #onLost: (pipeline: Pipeline) => void;
  readonly #mostKept: number;
  readonly #kept = new Map<Pipeline, Set<Recordable>>();
  #keptCount = 0;
  /** One write at a time for each pipeline, so that the ledger has the order in which the sink took the events. */
  readonly #writers = new Map<Pipeline, (event: Recordable) => Promise<unknown>>();
  #registering: Promise<void> | undefined;
  #catchingUp: Promise<void> | undefined;
  #overflow = { events: 0, loggedAt: Number.NEGATIVE_INFINITY };
  #isClosed = false;

  /** `onLost` is called for each forwarded event that will never be recorded. */
  constructor(db: Database, config: Config, onLost: (pipeline: Pipeline) => void, mostKept = MOST_KEPT) {
    this.#db = db;
    this.#config = config;
    this.#onLost = onLost;
    this.#mostKept = mostKept;
  }

  /** Tried again on each use until it succeeds, so that the relay can start while Postgres is down. */
  async register(): Promise<void> {
    this.#registering ??= registerAll(this.#db, this.#config).catch((error) => {
      this.#registering = undefined;
      this.#catchUp(describeError(error));
      throw error;
    });
    await this.#registering;
  }

  /** Runs work that needs the schema and the pipelines. */
  async use<T>(work: (db: Database) => Promise<T>): Promise<T> {
    await this.register();
    return keepingRegistered(this.#db, this.#config, () => work(this.#db));
  }

  /** How many forwarded events wait for Postgres. */
  keptOf(pipeline: Pipeline): number {
    return this.#kept.get(pipeline)?.size ?? 0;
  }

  /** It never rejects. */
  async record(pipeline: Pipeline, event: Recordable): Promise<void> {
    const write =
      this.#writers.get(pipeline) ??
      batched((events: Recordable[]) => this.#writeOrKeep(pipeline, events).then(() => []));
    this.#writers.set(pipeline, write);
    await write(event);
  }

  /** Gives the work's result once it is committed, and nothing if that cannot be done in time. It never rejects. */
  async store<T>(work: (db: Database) => Promise<T>): Promise<T | undefined> {
    if (this.#catchingUp) return undefined;
    const storing = this.use(work).catch(() => undefined);
    return (await endsWithin(DEADLINE_MS, storing)) ? storing : undefined;
  }

  /** Gives Postgres a last chance to take what is kept. */
  async close(): Promise<void> {
    if (this.#catchingUp && this.#keptCount > 0) await endsWithin(LONGEST_TRY_MS, this.#catchingUp);
    this.#isClosed = true;
    const events = this.#keptCount + this.#overflow.events;
    if (events > 0) log.error({ events }, 'stopping with forwarded events unrecorded: a run will send them again');
    await endsWithin(DEADLINE_MS, this.#db.destroy());
  }

  #write(pipeline: Pipeline, events: Recordable[]): Promise<unknown> {
    return this.use((db) => recordUnlocked(db, pipeline, 'sink', events, { hurry: true }));
  }

  async #writeOrKeep(pipeline: Pipeline, events: Recordable[]): Promise<void> {
    const problem = this.#catchingUp
      ? 'it is failing'
      : await this.#attempt(this.#write(pipeline, events), DEADLINE_MS);
    if (problem === undefined) return;
    // A slow write may still succeed, and to record an event twice is harmless.
    for (const event of events) this.#keep(pipeline, event);
    this.#catchUp(problem);
  }

  /** Gives what went wrong, if anything did. */
  async #attempt(write: Promise<unknown>, ms: number): Promise<string | undefined> {
    const outcome = write.then(() => undefined, describeError);
    return (await endsWithin(ms, outcome)) ? outcome : 'Postgres is slow to answer';
  }

  #keep(pipeline: Pipeline, event: Recordable): void {
    if (this.#keptCount < this.#mostKept) {
      this.#kept.set(pipeline, (this.#kept.get(pipeline) ?? new Set<Recordable>()).add(event));
      this.#keptCount++;
      return;
    }
    this.#onLost(pipeline);
    this.#overflow.events++;
    if (performance.now() - this.#overflow.loggedAt >= OVERFLOW_LOG_EVERY_MS) this.#logOverflow();
  }

  #logOverflow(): void {
    const { events } = this.#overflow;
    log.error({ events, kept: this.#keptCount }, 'no room to keep forwarded events: a run will send them again');
    this.#overflow = { events: 0, loggedAt: performance.now() };
  }

  async #writeKept(pipeline: Pipeline, kept: Set<Recordable>): Promise<void> {
    const batch: Recordable[] = [];
    for (const event of kept) if (batch.push(event) === BATCH) break;
    await this.#write(pipeline, batch);
    for (const event of batch) if (kept.delete(event)) this.#keptCount--;
  }

  #catchUp(error: string): void {
    if (this.#catchingUp) return;
    log.warn({ error }, 'the ledger is failing: forwarding goes on, and events are kept until it works');
    const tryAll = async () => {
      await this.register();
      // One pipeline's rows being locked must not keep the others' waiting.
      const writes = [...this.#kept].flatMap(([pipeline, kept]) =>
        kept.size > 0 ? this.#writeKept(pipeline, kept) : [],
      );
      await Promise.allSettled(writes);
      await Promise.all(writes);
    };
    this.#catchingUp = (async () => {
      for (let failed = true; !this.#isClosed && (failed || this.#keptCount > 0); ) {
        if (failed) await pause(BETWEEN_TRIES_MS);
        failed = !this.#isClosed && (await this.#attempt(tryAll(), LONGEST_TRY_MS)) !== undefined;
      }
      if (this.#isClosed) return;
      this.#catchingUp = undefined;
      if (this.#overflow.events > 0) this.#logOverflow();
      log.info('the ledger works again');
    })();
  }
}
