import { randomUUID } from 'node:crypto';
import { placesOf } from '../config/patterns.js';
import type { Configured } from '../config/pipeline.js';
import { sharedSettings } from '../config/shared-settings.js';
import { sinkName } from '../config/sinks.js';
import type { Database } from '../db/database.js';
import { type Role, registerProcess, renewProcess, type Served } from '../db/processes.js';
import { endsWithin } from '../support/concurrency.js';
import { pause } from '../support/timing.js';

/** Well within the 15 seconds for which a process is taken to be alive. */
const BEAT_MS = 1000;
const LONGEST_WAIT_MS = 1000;

export interface Heartbeat {
  role: Role;
  /** What the process serves just now. */
  serving(): ({ entry: Configured } & Pick<Served, 'source' | 'problem'>)[];
  /** Gives a beat its way to Postgres, and deals with its failure. The next beat tries again. */
  attempt(beat: (db: Database) => Promise<void>): Promise<void>;
}

/** Only `watch` finds and sends gaps, so only there do the kinds of event and the feed matter. */
function describe({ role, serving }: Heartbeat): Served[] {
  return serving().map(({ entry, source, problem }) => {
    // One database may have several addresses.
    const { events, feed, feedQuery, feedDatabase: _, ...ofAll } = sharedSettings(entry);
    const settings = role === 'watch' ? { ...ofAll, events, feed, feedQuery } : ofAll;
    return { pipeline: entry.name, sink: sinkName(placesOf(entry).sink), settings, source, problem };
  });
}

/** Tells Postgres that this process lives, and with which settings, until the signal aborts. Then it says that it has stopped. */
export async function keepBeating(heartbeat: Heartbeat, signal: AbortSignal, onBeat = () => {}): Promise<void> {
  const id = randomUUID();
  let told: string | undefined;
  for (let stopped = false; !stopped; ) {
    // Read once: a stop that comes during a beat still needs one of its own.
    stopped = signal.aborted;
    const process = { id, role: heartbeat.role, stopped };
    await heartbeat.attempt(async (db) => {
      const served = describe(heartbeat);
      const now = JSON.stringify(served);
      if (now !== told || !(await renewProcess(db, process))) await registerProcess(db, process, served);
      told = now;
    });
    onBeat();
    await pause(BEAT_MS, signal);
  }
}

/** Beats while the work runs. A Postgres that hangs delays neither its start nor its end for long. */
export async function withHeartbeat<T>(heartbeat: Heartbeat, work: () => Promise<T>): Promise<T> {
  const stop = new AbortController();
  let beating = Promise.resolve();
  const first = new Promise<void>((resolve) => {
    beating = keepBeating(heartbeat, stop.signal, resolve);
  });
  await endsWithin(LONGEST_WAIT_MS, first);
  try {
    return await work();
  } finally {
    stop.abort();
    await endsWithin(LONGEST_WAIT_MS, beating);
  }
}
