/**
 * - `open`: found, and not yet sent.
 * - `sent`: the sink has accepted it, and it waits for the consumer's record.
 * - `repaired`: delivered.
 * - `late`: the original event arrived before anything was sent.
 * - `superseded`: the object changed or vanished first, so nothing is sent.
 * - `exhausted`: `maxAttempts` are used up.
 * - `dismissed`: an operator or a setting has given it up.
 */
export const GAP_STATES = ['open', 'sent', 'repaired', 'late', 'superseded', 'exhausted', 'dismissed'] as const;
export type GapState = (typeof GAP_STATES)[number];

/** `scheduled` is a scheduled run, and `drill` is such a run finding a drill's canary. */
export type FoundBy = 'scheduled' | 'watch' | 'backfill' | 'drill';

/** As the views have it, with what `watch` found under `scheduled`. */
export type GapOrigin = Exclude<FoundBy, 'watch'>;

/** Whether the gap was found in the ordinary course, and not by a backfill or for a drill. */
export const isScheduled = (foundBy: FoundBy) => foundBy === 'scheduled' || foundBy === 'watch';

/** In these states the consumer may still lack the event, so they count against the pipeline's health. */
export const UNFINISHED = ['open', 'sent', 'exhausted'] as const satisfies GapState[];

/** The states of the gaps that the drain works on. */
export const SENDABLE = ['open', 'sent'] as const satisfies GapState[];

export const CLOSED = ['repaired', 'late', 'superseded', 'dismissed'] as const satisfies GapState[];

/** These gaps were closed unsent, on evidence that may not last. They reopen if the write is found uncovered again. */
export const REOPENABLE = ['late', 'superseded'] as const satisfies GapState[];

/** The state as shown to users. An announcement was never lost, so it is called `announced` and not `repaired`. */
export const stateLabel = ({ state, isAnnouncement }: { state: GapState; isAnnouncement: boolean }) =>
  isAnnouncement && state === 'repaired' ? 'announced' : state;

/** The state of a write's gap, if it has one. An unfinished gap that waits for an operator is `withheld`. */
type Found = GapState | 'withheld' | null | undefined;

function isAmong(states: readonly GapState[], state: Found): boolean {
  return states.some((each) => each === state);
}

/** Whether finding an uncovered write leads to a send, given the state of its gap (empty if it has no gap). */
export function wouldSend(state: Found): boolean {
  return !state || state === 'open' || isAmong(REOPENABLE, state);
}

export const isUnfinished = (state: Found) => state === 'withheld' || isAmong(UNFINISHED, state);

/** Why an open gap waits for an operator. Each is also the name of the pipeline's problem. */
export const WITHHELD = ['ledger_unfed', 'target_ambiguous', 'removals_undecided', 'replicas_undecided'] as const;
export type Withheld = (typeof WITHHELD)[number];

/** The reasons for dismissing a gap automatically, each with the text that is recorded. */
export const DISMISSALS = {
  replica: 'replica',
  unannounced: "the bucket's rule does not announce it",
  outside_filter: 'the settings no longer take it in',
} as const;
export type Dismissal = keyof typeof DISMISSALS;
