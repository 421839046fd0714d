import type { Pipeline } from '../../config/pipeline.js';
import type { Bounds } from '../../engine/job.js';
import { readNotification } from '../../messages/parse.js';
import { matchesFilter } from '../../model/filter.js';
import { isCanary } from '../../model/keys.js';
import { liveLines, NO_STREAM } from '../../store/listen.js';
import { openStore } from '../../store/open-store.js';
import type { Store } from '../../store/store.js';
import { StoreError } from '../../store/store-error.js';
import { Failure, UsageError } from '../../support/errors.js';
import { log } from '../../support/log.js';
import { Backoff } from '../../support/timing.js';
import { streamedWriteOf } from './streamed-writes.js';
import type { WaitingRoom } from './waiting-room.js';

const DROPS_LOGGED_EVERY_MS = 10_000;
const NO_ROOM = 'there is no room for more events to wait';

/** Whether the error is permanent: it will recur until the settings or the store change. */
const isRefusal = (error: Failure) =>
  error instanceof UsageError ||
  (error instanceof StoreError && (error.code === NO_STREAM || error.status === 403 || error.status === 404));

/** Reads one pipeline's writes from the live stream, and puts them in its waiting room. It needs no Postgres. */
export class Listener {
  /** Why it is not connected. Empty while it is. */
  problem = 'it has yet to connect';
  hasConnected = false;
  /** Why the store refused the connection, if none has ever succeeded. */
  refusal: Failure | undefined;
  received = 0;
  dropped = 0;
  readonly #pipeline: Pipeline;
  readonly #room: WaitingRoom;
  #dropLoggedAt = -Infinity;

  constructor(pipeline: Pipeline, room: WaitingRoom) {
    this.#pipeline = pipeline;
    this.#room = room;
  }

  /** Connects, and connects again, until the signal aborts. */
  async run(bounds: Bounds): Promise<void> {
    const { name: pipeline } = this.#pipeline;
    const { signal } = bounds;
    const backoff = new Backoff();
    while (!signal.aborted) {
      let store: Store | undefined;
      try {
        store = await openStore(this.#pipeline, undefined, bounds);
        for await (const lines of liveLines(store, this.#pipeline)) {
          if (this.problem) log.info({ pipeline }, 'reading the live stream');
          this.problem = '';
          this.hasConnected = true;
          this.refusal = undefined;
          backoff.reset();
          for (const line of lines) this.#take(line, store);
        }
      } catch (error) {
        if (signal.aborted) return;
        if (!(error instanceof Failure)) throw error;
        if (error.message !== this.problem)
          log.warn({ pipeline, error: error.message }, 'cannot read the live stream: losses wait for the next run');
        this.problem = error.message;
        this.refusal = !this.hasConnected && isRefusal(error) ? error : undefined;
      } finally {
        store?.close();
      }
      await backoff.wait(signal);
    }
  }

  #take(line: string, { type }: Store): void {
    const { events, problems } = readNotification(line, 'raw');
    for (const problem of problems) this.#drop(problem);
    for (const event of events) {
      const { kind, key } = event;
      // A drill's objects are skipped, because a drill measures the scheduled job and not `watch`.
      if (!kind || isCanary(key)) continue;
      if (this.#pipeline.events?.includes(kind) === false || !matchesFilter(key, this.#pipeline)) continue;
      this.received++;
      if (!this.#room.add(streamedWriteOf(event, kind, type))) this.#drop(NO_ROOM);
    }
  }

  #drop(why: string): void {
    this.dropped++;
    if (performance.now() - this.#dropLoggedAt < DROPS_LOGGED_EVERY_MS) return;
    this.#dropLoggedAt = performance.now();
    const { dropped } = this;
    log.warn(
      { pipeline: this.#pipeline.name, why, dropped },
      'dropping streamed events: their losses wait for the next run',
    );
  }
}
