import { randomUUID } from 'node:crypto';
import type { Pipeline } from '../../config/settings.js';
import type { Database } from '../../db/database.js';
import { registeredMembers } from '../../db/patterns.js';
import { RELAY_BEAT_MS, reportRelay } from '../../db/relays.js';
import { sinkName } from '../../sinks/destinations.js';
import { endsWithin } from '../../support/concurrency.js';
import { pause } from '../../support/timing.js';
import type { Forwarder } from './forwarder.js';
import type { RelayLedger } from './relay-ledger.js';

const LONGEST_WAIT_MS = 1000;

/** Keeps the database told where this relay forwards to, until the function that this gives is called. */
export async function keepPresent(
  ledger: RelayLedger,
  forwarder: Forwarder,
  configured: readonly Pipeline[],
): Promise<() => Promise<unknown>> {
  const id = randomUUID();
  const stop = new AbortController();
  async function tell(db: Database, stopped: boolean): Promise<void> {
    // A member that has had no event yet is served too, and its metrics must say so.
    if (!stopped) for (const { pipeline } of await registeredMembers(db, configured)) await forwarder.admit(pipeline);
    const sinks = Object.fromEntries(forwarder.pipelines.map((pipeline) => [pipeline.name, sinkName(pipeline)]));
    await reportRelay(db, { id, sinks, stopped });
  }
  // The ledger's own writes tell of a failing Postgres, and the next beat tries again.
  const report = (stopped: boolean) => ledger.use((db) => tell(db, stopped)).catch(() => {});
  const first = report(false);
  const beating = first.then(async () => {
    for (let stopped = false; !stopped; ) {
      await pause(RELAY_BEAT_MS, stop.signal);
      // Read once: a stop that comes during a report still needs one of its own.
      stopped = stop.signal.aborted;
      await report(stopped);
    }
  });
  await endsWithin(LONGEST_WAIT_MS, first);
  return () => {
    stop.abort();
    return endsWithin(LONGEST_WAIT_MS, beating);
  };
}
