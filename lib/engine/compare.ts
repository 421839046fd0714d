import { disputedWrites, historiesOf } from '../db/key-history.js';
import { eventsOf } from '../db/ledger.js';
import { isCovered } from '../model/cover.js';
import { compareKeys } from '../model/keys.js';
import { wrongLastEvent } from '../model/last-word.js';
import type { LedgerEvent, Write } from '../model/types.js';
import type { Job } from './job.js';
import { askTable, hasTable } from './table/ask.js';

interface Comparison<Own extends Write> {
  /** How many were taken as delivered without an event. */
  adopted: number;
  /** No ledger event covers them. By key, and each key's oldest first. */
  missing: Own[];
}

/** A re-emit and a replay have a sequencer; what was taken as delivered without an event has none. */
const isAdoption = ({ fromListing, sequencer }: LedgerEvent) => fromListing && sequencer === '';

/** A source gives a key's newest version first, which is all that tells apart those of one second. */
export function oldestFirst<Own extends Write>(writes: readonly Own[]): Own[] {
  return writes.toReversed().sort((a, b) => compareKeys(a.key, b.key) || a.writtenAt - b.writtenAt);
}

/** Says of each write what the ledger knows of it. It stores nothing. */
export async function compareWithLedger<Own extends Write>(job: Job, writes: readonly Own[]): Promise<Comparison<Own>> {
  const { type } = job.store;
  const allEvents = await eventsOf(job.db, job.pipelineId, writes);
  let adopted = 0;
  const missing = writes.filter((write, index) => {
    const events = allEvents[index] ?? [];
    if (!isCovered(write, events, type)) return true;
    const real = events.some(isAdoption) && events.filter((event) => !isAdoption(event));
    if (real && !isCovered(write, real, type)) adopted++;
    return false;
  });
  return { adopted, missing: oldestFirst(missing) };
}

interface FullComparison<Own extends Write> extends Comparison<Own> {
  /** Of the missing: overwrites that may well have been processed, which the table's rows cannot prove. */
  unproven: Set<Write>;
  /** How many are earlier versions, of which its rows say nothing. */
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
 * The objects without a version id whose last word is false, each with when that was recorded.
 * They were listed after `listedAfter`, on the database's clock.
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
