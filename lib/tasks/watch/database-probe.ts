import type { Config } from '../../config/pipeline.js';
import { type Database, DatabaseFailure, LockConflict, SERVER_TIMEOUTS, withDatabase } from '../../db/database.js';
import { readFeedLags } from '../../db/feeds.js';
import { ensureSchema } from '../../db/migrations.js';
import { pipelinesWithRunlessGaps } from '../../db/outbox.js';
import { type Heartbeat, keepBeating } from '../../pipelines/heartbeat.js';
import { keepingRegistered } from '../../pipelines/register.js';
import { endsWithin } from '../../support/concurrency.js';
import { log } from '../../support/log.js';

/** A slower heartbeat counts as an outage, because the relay keeps events in memory once a write takes a second. */
const SLOWEST_BEAT_MS = 3000;
/** The probe has its own connection, so that a busy pool is not mistaken for an outage. */
const LIMITS = { size: 1, ...SERVER_TIMEOUTS };

/** Checks with each heartbeat of `watch` whether the ledger is up to date, and how far each feed has read. */
export class DatabaseProbe {
  /** The pipelines with gaps of `watch` that are still to be sent. */
  unsent = new Set<string>();
  /** The feed's watermark for each pipeline that has a feed, on the monotonic clock. */
  feedWatermarks = new Map<string, number>();
  #state: 'starting' | 'there' | 'away' = 'starting';
  #backAt = -Infinity;

  /** After an outage, the relay records the events it kept in memory within one grace. Until then they would look lost. */
  isSettled(graceMs: number): boolean {
    return this.#state === 'there' && performance.now() - this.#backAt >= graceMs;
  }

  noteAway(error: string): void {
    if (this.#state !== 'away')
      log.warn({ error }, 'Postgres is away: the live stream is still read, and nothing is sent');
    this.#state = 'away';
  }

  /** Sends heartbeats until the signal aborts. A wrong schema ends the loop, since retrying will not fix it. */
  run(config: Config, serving: Heartbeat['serving'], signal: AbortSignal): Promise<void> {
    let hasSchema = false;
    const attemptOn = (db: Database) => async (beat: (db: Database) => Promise<void>) => {
      if (signal.aborted) return this.#state === 'there' ? beat(db).catch(() => {}) : undefined;
      try {
        if (!hasSchema) await ensureSchema(db, config);
        hasSchema = true;
        await this.#time(keepingRegistered(db, config, () => beat(db).then(() => this.#read(db))));
      } catch (error) {
        if (!(error instanceof DatabaseFailure || error instanceof LockConflict)) throw error;
        this.noteAway(error.message);
      }
    };
    const beatOn = (db: Database) => keepBeating({ role: 'watch', serving, attempt: attemptOn(db) }, signal);
    return withDatabase(config, beatOn, { ...LIMITS, signal });
  }

  async #read(db: Database): Promise<void> {
    const askedAt = performance.now();
    this.feedWatermarks = new Map([...(await readFeedLags(db))].map(([name, lagMs]) => [name, askedAt - lagMs]));
    this.unsent = await pipelinesWithRunlessGaps(db);
  }

  async #time(beating: Promise<void>): Promise<void> {
    if (!(await endsWithin(SLOWEST_BEAT_MS, beating))) this.noteAway('it is slow to answer');
    await beating;
    if (this.#state === 'away') {
      this.#backAt = performance.now();
      log.info('Postgres is back: waiting one grace, for the relay to write what it has kept');
    }
    this.#state = 'there';
  }
}
