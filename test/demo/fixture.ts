import type { Environment } from '../services/process.js';

export const BUCKET = 'invoices';

/** A store that sends each event to a webhook once, and two databases. */
export interface Fixture {
  /** What runs, for the reader. */
  description: string;
  /** The product's settings for the store and the ledger. */
  env: Environment;
  applicationDatabaseUrl: string;
  /** Writes an object, as if at that time. It resolves once the store has tried to send the event. */
  upload(key: string, at?: Date): Promise<unknown>;
  stop(): Promise<void>;
}
