import type { Receipt } from '../model/types.js';
import { Failure } from '../support/errors.js';
import { sha256 } from '../support/text.js';

export interface Message {
  /** One notification, as JSON. */
  body: string;
  /** With `key`, the object that the message is about. An object's messages keep their order where the sink can. */
  bucket: string;
  key: string;
  /** With the body, this identifies one send. A transport retry reuses the id; a resend, replay or new write has a new id. */
  sendId: string;
}

/** A message that the sink did not accept, after its transport retries. */
export class SinkError extends Failure {
  /** The sink turned down this very message. Nothing else uses up an attempt. */
  readonly refused: boolean;

  constructor(
    destination: string,
    reason: string,
    /** `untried` says that no request carried it. */
    readonly kind: Rejection['kind'] | 'untried',
  ) {
    super({ code: 'sink_failed', destination, reason });
    this.refused = kind === 'refused';
  }
}

export interface SinkFinding {
  name: string;
  result: 'pass' | 'warn' | 'fail' | 'unverified';
  detail: string;
  /** What tells this finding's cause from others. It is needed only where `detail` names the pipeline's own things. */
  causeId?: string | undefined;
}

/** The destination could not be inspected. */
export const unusable = (name: string, destination: string, reason: string): SinkFinding => ({
  name,
  result: 'fail',
  detail: `${destination}: ${reason}`,
  causeId: reason,
});

export interface Sink {
  /** Where messages go, without secrets. */
  readonly destination: string;
  /**
   * Resolves once the sink has accepted the message, and rejects with a SinkError otherwise; it always settles.
   * Messages handed over in the same turn of the event loop share requests, and a slow request delays no other key.
   * A message that is no longer wanted when its turn comes is rejected as untried.
   */
  send(message: Message, isWanted?: () => boolean): Promise<Receipt>;
  /** Looks at the destination without sending anything. It never rejects. */
  inspect(): Promise<SinkFinding[]>;
  /** Frees connections. Messages that are still waiting are rejected. */
  close(): void;
}

/** Why a request, or one entry of it, was not accepted. The message gives the cause and the remedy. */
export class Rejection extends Error {
  constructor(
    /**
     * `unanswered`, `transient` (answered with a failure) and `throttled` are worth a retry. `broken` is a wrong
     * setting, which no retry mends. `refused` is about the message itself.
     */
    readonly kind: 'unanswered' | 'transient' | 'throttled' | 'broken' | 'refused',
    message: string,
    /** How long the destination asked us to wait before the next request. */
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
  /** Where a destination limits a message's size, one that does not fit is made smaller first. */
  fits?(message: Message): boolean;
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
