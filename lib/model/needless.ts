import { isCovered } from './cover.js';
import type { GapState } from './gap-states.js';
import { latestOf, sequencerValue } from './order.js';
import { type StoreType, TRAITS } from './traits.js';
import type { LedgerEvent, Subject, Write } from './types.js';

// What `prune` may delete of one key.

export type LedgerRow = Subject & LedgerEvent;

export interface ClosedGap extends Omit<Write, 'current'> {
  id: number;
  state: GapState;
  sequencer: string | null;
}

/** A listed write, and whether the whole ledger covers it. */
export interface LiveWrite extends Write {
  covered: boolean;
}

/** The row that a re-emit's sequencer must pass, and the one that says whether the key was removed. */
function lastRows(rows: readonly LedgerRow[], store: StoreType): LedgerRow[] {
  const rank = ({ sequencer }: LedgerRow) => sequencerValue(sequencer) ?? -1n;
  return [
    rows.reduce((highest, row) => (rank(row) > rank(highest) ? row : highest)),
    latestOf(rows, store) as LedgerRow,
  ];
}

/**
 * Which of one key's old rows no run will miss. `live` is what the store lists of the key. `isWhole` says that these
 * are all its old rows; of a part, the last ones stay, since they may be the last of all.
 */
export function needlessRows(
  rows: readonly LedgerRow[],
  live: readonly LiveWrite[],
  { store, isWhole }: { store: StoreType; isWhole: boolean },
): LedgerRow[] {
  // MinIO's sequencers are times. Elsewhere a key that is written again must go on from its last one.
  const goesOn = TRAITS[store].sequencers !== 'time' && rows.some(({ sequencer }) => sequencer !== '');
  const last = live.length > 0 || goesOn || !isWhole ? lastRows(rows, store) : [];
  const byVersion = new Map(live.map((write) => [write.versionId, write]));
  return rows.filter((row) => {
    const write = byVersion.get(row.versionId);
    // Under a write that is not covered, any row may be the reason why.
    return !last.includes(row) && (!write || (write.covered && !isCovered(write, [row], store)));
  });
}

/** Which of one key's old gaps can go. The gap of a live write that the ledger lacks is all that keeps it unsent. */
export function needlessGaps(gaps: readonly ClosedGap[], live: readonly LiveWrite[], store: StoreType): ClosedGap[] {
  const identity = ({ versionId, kind, etag, writtenAt }: ClosedGap | Write) =>
    [versionId, kind, etag, writtenAt].join();
  const uncovered = new Set(live.filter(({ covered }) => !covered).map(identity));
  // A consumer may have seen a sequencer that never reached the ledger.
  const holdsSequencer = ({ state, sequencer }: ClosedGap) =>
    TRAITS[store].sequencers !== 'time' && state !== 'repaired' && sequencer;
  return gaps.filter((gap) => !uncovered.has(identity(gap)) && !holdsSequencer(gap));
}
