export const GAP_STATES = ['open', 'sent', 'repaired', 'late', 'superseded', 'exhausted', 'dismissed'] as const;
export type GapState = (typeof GAP_STATES)[number];

export type GapOrigin = 'scheduled' | 'backfill' | 'drill';

/** The consumer may still lack the event. These count against health. */
export const UNFINISHED = ['open', 'sent', 'exhausted'] as const satisfies GapState[];

/** The drain works on these. */
export const IN_OUTBOX = ['open', 'sent'] as const satisfies GapState[];

export const CLOSED = ['repaired', 'late', 'superseded', 'dismissed'] as const satisfies GapState[];

/** Closed unsent, on evidence that may not last: finding the write again reopens these. */
export const REOPENABLE = ['late', 'superseded'] as const satisfies GapState[];

/** For people. What was never lost is not repaired. */
export const stateLabel = ({ state, isAnnouncement }: { state: GapState; isAnnouncement: boolean }) =>
  isAnnouncement && state === 'repaired' ? 'announced' : state;

/** A write's gap, if it has one. An unfinished gap that waits for an operator is `withheld`. */
type Found = GapState | 'withheld' | null | undefined;

function isAmong(states: readonly GapState[], state: Found): boolean {
  return states.some((each) => each === state);
}

/** Whether finding a write whose gap is in this state, or that has none, leads to a send. */
export function wouldSend(state: Found): boolean {
  return !state || state === 'open' || isAmong(REOPENABLE, state);
}

export const isUnfinished = (state: Found) => state === 'withheld' || isAmong(UNFINISHED, state);

/** Why an open gap waits for an operator. Each is also the name of the pipeline's problem. */
export const WITHHELD = ['ledger_unfed', 'target_ambiguous', 'removals_undecided', 'replicas_undecided'] as const;
export type Withheld = (typeof WITHHELD)[number];

/** Why the product itself dismisses a gap, with the words that it puts on record. */
export const DISMISSALS = {
  replica: 'replica',
  unannounced: "the bucket's rule does not announce it",
  outside_filter: 'the settings no longer take it in',
} as const;
export type Dismissal = keyof typeof DISMISSALS;
