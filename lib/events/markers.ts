// Members of `responseElements` that tell our messages from the store's own. The ledger's SQL reads them too.

/** Holds the gap's id. */
export const GAP_MARKER = 'x-reconciler-gap';
/** Holds the id of a forced replay. */
export const REPLAY_MARKER = 'x-reconciler-replay';
/** On an inferred removal, holds the etag of the creation that it ends. */
export const ENDS_MARKER = 'x-reconciler-ends';
