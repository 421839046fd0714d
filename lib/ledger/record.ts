import { sql } from 'kysely';
import type { ObjectEvent } from '../events/types.js';
import { type Database, row } from './database.js';

/** Who says that an event was delivered: our own send, the consumer, or a copy of the events. */
export type Recorder = 'sink' | 'consumer' | 'import';

function call(pipelineId: number, recorder: Recorder, events: readonly ObjectEvent[]) {
  const batch = events
    .filter(({ kind }) => kind !== null)
    .map(({ key, versionId, etag, sequencer, kind, eventTime, fromListing, replayId }) => {
      return { key, versionId, etag, sequencer, kind, eventTime, fromListing, replayId };
    });
  return sql`reconciler.record_events(${pipelineId}, ${recorder}, ${JSON.stringify(batch)})`;
}

/** Puts deliveries in the ledger, closes the gaps that they repair, and counts the first deliveries. */
export async function recordEvents(
  db: Database,
  pipelineId: number,
  recorder: Recorder,
  events: readonly ObjectEvent[],
): Promise<number> {
  return (await row(db, sql<{ firsts: number }>`SELECT ${call(pipelineId, recorder, events)} AS firsts`)).firsts;
}

/** Does not wait for the disk. A row that a crash of Postgres loses costs one duplicate. */
export async function recordForwarded(db: Database, pipelineId: number, events: readonly ObjectEvent[]): Promise<void> {
  await sql`SELECT set_config('synchronous_commit', 'off', true), ${call(pipelineId, 'sink', events)}`.execute(db);
}
