import { groupBy } from '../support/collections.js';
import { isCovered } from './cover.js';
import type { GapState } from './gap-states.js';
import { latestOf, sequencerValue } from './order.js';
import { type StoreType, TRAITS } from './traits.js';
import type { LedgerEvent, Subject, Write } from './types.js';

// Decides which of a key's ledger rows and gaps `prune` may delete.

export type LedgerRow = Subject & Omit<LedgerEvent, 'versionId'>;

export interface ClosedGap extends Omit<Write, 'current'> {
  id: number;
  state: GapState;
  sequencer: string | null;
}

/** A listed write, and whether the whole ledger covers it. */
export interface LiveWrite extends Write {
  covered: boolean;
}

/** The row with the highest sequencer, which a re-emit must exceed, and the latest row, which shows whether the key was removed. */
function lastRows(rows: readonly LedgerRow[], store: StoreType): LedgerRow[] {
  const rank = ({ sequencer }: LedgerRow) => sequencerValue(sequencer) ?? -1n;
  return [
    rows.reduce((highest, row) => (rank(row) > rank(highest) ? row : highest)),
    latestOf(rows, store) as LedgerRow,
  ];
}

/**
 * The old rows of one key that no run needs. `live` is what the store lists for the key. `isWhole` means that `rows`
 * are all of the key's old rows. If they are only a part, its last rows are kept, since they may be the last of all.
 */
export function needlessRows(
  rows: readonly LedgerRow[],
  live: readonly LiveWrite[],
  { store, isWhole }: { store: StoreType; isWhole: boolean },
): LedgerRow[] {
  // MinIO's sequencers are times. Elsewhere, if the key is written again, a re-emit continues from its last sequencer.
  const goesOn = TRAITS[store].sequencers !== 'time' && rows.some(({ sequencer }) => sequencer !== '');
  const last = live.length > 0 || goesOn || !isWhole ? lastRows(rows, store) : [];
  const byVersion = new Map(live.map((write) => [write.versionId, write]));
  const byContent = groupBy(TRAITS[store].omitsVersionIds ? live : [], ({ etag }) => etag);
  return rows.filter((row) => {
    const writes = [byVersion.get(row.versionId) ?? [], (row.versionId === '' && byContent.get(row.etag)) || []].flat();
    // If a write is not covered, all rows of its version are kept, since any of them may be the reason.
    return !last.includes(row) && writes.every((write) => write.covered && !isCovered(write, [row], store));
  });
}

/**
 * The old gaps of one key that may be deleted. The gap of an uncovered live write is kept, because nothing else stops
 * that write from being sent.
 */
export function needlessGaps(gaps: readonly ClosedGap[], live: readonly LiveWrite[], store: StoreType): ClosedGap[] {
  const identity = ({ versionId, kind, etag, writtenAt }: ClosedGap | Write) =>
    [versionId, kind, etag, writtenAt].join();
  const uncovered = new Set(live.filter(({ covered }) => !covered).map(identity));
  // A gap that was not repaired may hold a sequencer that a consumer has seen but the ledger lacks, so it is kept.
  const holdsSequencer = ({ state, sequencer }: ClosedGap) =>
    TRAITS[store].sequencers !== 'time' && state !== 'repaired' && sequencer;
  return gaps.filter((gap) => !uncovered.has(identity(gap)) && !holdsSequencer(gap));
}
