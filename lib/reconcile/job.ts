import type { Pipeline } from '../config/settings.js';
import type { Database } from '../ledger/database.js';
import type { Store } from '../store/store.js';

/** What every step of the work on one pipeline needs. */
export interface Job {
  db: Database;
  pipeline: Pipeline;
  pipelineId: number;
  store: Store;
  /** Asks to stop once the work in flight is committed. */
  signal: AbortSignal;
}
