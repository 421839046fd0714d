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
  /** Runs one beat with a database connection, and handles its failure. The next beat tries again. */
  attempt(beat: (db: Database) => Promise<void>): Promise<void>;
}

/** Only `watch` finds and sends gaps, so only there do the kinds of event and the feed matter. */
function describe({ role, serving }: Heartbeat): Served[] {
  return serving().map(({ entry, source, problem }) => {
    // The feed's database is left out, because one database may have several addresses.
    const { events, feed, feedQuery, feedDatabase: _, ...ofAll } = sharedSettings(entry);
    const settings = role === 'watch' ? { ...ofAll, events, feed, feedQuery } : ofAll;
    return { pipeline: entry.name, sink: sinkName(placesOf(entry).sink), settings, source, problem };
  });
}

/** Records in Postgres that this process is alive, with its settings, until the signal aborts. Then records its stop. */
export async function keepBeating(heartbeat: Heartbeat, signal: AbortSignal, onBeat = () => {}): Promise<void> {
  const id = randomUUID();
  let told: string | undefined;
  for (let stopped = false; !stopped; ) {
    // Read once per round: if the signal aborts during a beat, one more beat must still record the stop.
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

/** Keeps the heartbeat going while the work runs. If Postgres hangs, the work's start and end are delayed only briefly. */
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
