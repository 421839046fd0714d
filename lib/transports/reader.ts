import type { Checkpoints } from '../db/stream-checkpoints.js';
import { UsageError } from '../support/errors.js';

/** Starts the name of a feed's durable consumer, queue or group. */
export const READER_PREFIX = 'bucket-reconciler-';

/** Resolves once the messages are committed. Only then may they be acknowledged. Calls may overlap. */
export type Take = (bodies: Uint8Array[]) => Promise<void>;

/** What Postgres knows of how far a reader has come. */
export interface Position {
  /** The feed's watermark, for a reader that its broker has forgotten. Null before it has first caught up. */
  watermark: number | null;
  /** For a source that keeps no position itself. */
  checkpoints: Checkpoints;
}

/** What differs between the sources of a feed. After any failure a reader is closed, and another is opened. */
export interface Reader {
  /** Hands over all that the source has now for the application, and acknowledges it. */
  catchUp(take: Take, position: Position): Promise<void>;
  /** Throws unless the source looks fit to be read. It takes nothing, and creates nothing. */
  inspect(): Promise<unknown>;
  close(): void;
}

export interface Reading {
  /** The name of the consumer, queue or group that only this reader uses. It is created if it does not exist. */
  name: string;
  /** Cancels requests. */
  signal: AbortSignal;
  /** A reader that has not been used for this long is no longer needed. */
  abandonedAfterMs?: number;
  /** The flag that named the source, if no setting did. */
  flag?: string | undefined;
  /** The part of a shard's read capacity that may be used. */
  share?: number | undefined;
}

/** How long to wait for messages that the broker has counted, and not handed out yet. */
export const HANDOVER_MS = 50;

export const OTHER_FEEDS = 'feed the ledger by the relay, or let the consumer record (confirm: consumer)';

/** Reading this source would harm the application, or cannot be relied on. */
export const refusal = (why: string) => new UsageError(`${why}; ${OTHER_FEEDS}`);

/** Waits for all, so that one part's failure costs no other, and then throws the first failure. */
export async function allOf(parts: Promise<unknown>[]): Promise<void> {
  await Promise.allSettled(parts);
  await Promise.all(parts);
}
