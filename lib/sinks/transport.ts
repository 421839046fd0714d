import { sha256 } from '../support/digest.js';
import type { Message, SinkFinding } from './sink.js';

/** Why a request, or one entry of it, was not accepted. The message gives the cause and the remedy. */
export class Rejection extends Error {
  constructor(
    /**
     * `transient` and `throttled` are worth a retry. `broken` is a wrong setting, which no retry mends.
     * `refused` is about the message itself; said of a whole batch, each message is then sent alone.
     */
    readonly kind: 'transient' | 'throttled' | 'broken' | 'refused',
    message: string,
    /** How long the destination asked to be left alone. */
    readonly retryAfterMs = 0,
  ) {
    super(message);
  }
}

/** What differs between destinations. The dispatcher does the rest. */
export interface Transport<Entry> {
  /** Without secrets. */
  readonly destination: string;
  /** Requests in flight at a time. */
  readonly concurrency: number;
  readonly maxBatchEntries: number;
  /** An entry that is larger by itself travels alone. */
  readonly maxBatchBytes: number;
  /** Called once for a message, so that every retry sends the same. */
  encode(message: Message): { entry: Entry; bytes: number };
  /** Waits until the service's rate limits allow this request. */
  pace?(entries: Entry[], signal: AbortSignal): Promise<void>;
  /** One request. The result has, for each entry, `accepted` or why not; a failure of the whole request is thrown. */
  deliver(entries: Entry[], signal: AbortSignal): Promise<('accepted' | Rejection)[]>;
  inspect(): Promise<SinkFinding[]>;
  close(): void;
}

/** A short id that is legal as a message group, a deduplication id and a partition key, whatever it is made from. */
export function digest(...parts: string[]): string {
  return sha256(JSON.stringify(parts)).slice(0, 32);
}
