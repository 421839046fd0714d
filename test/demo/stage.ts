import type { Client } from 'minio';
import type { Environment } from '../services/process.js';

export const BUCKET = 'invoices';
export const RELAY_TOKEN = 'demo-token';
/** How many notifications the store keeps while their target is down. */
export const QUEUE_LIMIT = 20;

/** A store that loses notifications, and a database. */
export interface Stage {
  /** What runs, for the reader. */
  description: string;
  /** The product's settings for the store and the database. */
  env: Environment;
  client: Client;
  /** Has the store send what it kept, now that the relay is up, and waits until it has. */
  deliverBacklog(): Promise<void>;
  stop(): Promise<void>;
}
