import { disputedWrites, historiesOf } from '../db/key-history.js';
import { eventsOf } from '../db/ledger-lookups.js';
import { isCovered } from '../model/cover.js';
import { compareKeys } from '../model/keys.js';
import { wrongLastEvent } from '../model/last-event.js';
import type { LedgerEvent, Write } from '../model/types.js';
import { recordedEncoded } from './encoded-keys.js';
import type { Job } from './job.js';
import { askTable, hasTable } from './table/ask.js';

interface Comparison<Own extends Write> {
  /** How many were taken as delivered without an event. */
  adopted: number;
  /** The writes that no ledger event covers, sorted by key and then oldest first. */
  missing: Own[];
}

/** A re-emit and a replay have a sequencer; what was taken as delivered without an event has none. */
const isAdoption = ({ fromListing, sequencer }: LedgerEvent) => fromListing && sequencer === '';

/** A source lists a key's newest version first. Only that order tells apart versions written in the same second. */
export function oldestFirst<Own extends Write>(writes: readonly Own[]): Own[] {
  return writes.toReversed().sort((a, b) => compareKeys(a.key, b.key) || a.writtenAt - b.writtenAt);
}

/** Finds the writes that no ledger event covers. It stores nothing. */
export async function compareWithLedger<Own extends Write>(job: Job, writes: readonly Own[]): Promise<Comparison<Own>> {
  const { type } = job.store;
  const allEvents = await eventsOf(job.db, job.pipelineId, writes, type);
  let adopted = 0;
  const missing = writes.filter((write, index) => {
    const events = allEvents[index] ?? [];
    if (!isCovered(write, events, type)) return true;
    const real = events.some(isAdoption) && events.filter((event) => !isAdoption(event));
    if (real && !isCovered(write, real, type)) adopted++;
    return false;
  });
  const encoded = await recordedEncoded(job, missing);
  return { adopted, missing: oldestFirst(encoded.size > 0 ? missing.filter((write) => !encoded.has(write)) : missing) };
}

interface FullComparison<Own extends Write> extends Comparison<Own> {
  /** The missing writes that are overwrites and may well have been processed, though the table's rows cannot prove it. */
  unproven: Set<Write>;
  /** How many writes are earlier versions, for which the application's table cannot be expected to have a row. */
  outdated: number;
}

/** Says of each write whether it has reached the application: by the ledger, and then by the application's table. */
export async function compare<Own extends Write>(job: Job, writes: readonly Own[]): Promise<FullComparison<Own>> {
  const { adopted, missing } = await compareWithLedger(job, writes);
  const answers = hasTable(job) ? await askTable(job, missing) : [];
  return {
    adopted,
    missing: missing.filter((_, index) => answers[index] !== 'processed' && answers[index] !== 'outdated'),
    unproven: new Set(missing.filter((_, index) => answers[index] === 'unproven')),
    outdated: answers.filter((answer) => answer === 'outdated').length,
  };
}

/**
 * Finds the objects without a version id whose key's last event contradicts the listing, each with the time at which that
 * event was recorded. `writes` were listed after `listedAfter`, on the database's clock.
 */
export async function contradictions(
  job: Job,
  writes: readonly Write[],
  listedAfter: number,
): Promise<Map<Write, number>> {
  const { db, pipelineId, store } = job;
  const objects = writes.filter(({ kind, versionId, current }) => kind === 'created' && !versionId && current);
  const disputed = await disputedWrites(db, pipelineId, objects);
  const histories = await historiesOf(
    db,
    pipelineId,
    disputed.map(({ key }) => key),
  );
  return new Map(
    disputed.flatMap((write, index) => {
      const wrong = wrongLastEvent(write, histories[index] ?? [], store.type, listedAfter);
      return wrong ? [[write, wrong.recordedAt]] : [];
    }),
  );
}
