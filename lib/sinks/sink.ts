import { Failure } from '../support/errors.js';

export interface Message {
  /** One notification, as JSON. */
  body: string;
  /** With `key`, the object that the message is about. An object's messages keep their order where the sink can. */
  bucket: string;
  key: string;
  /** Names this deliberate send. A transport retry reuses it; a resend, a replay or a new write has another. */
  sendId: string;
}

/** A message that the sink did not accept, after its transport retries. */
export class SinkError extends Failure {
  /** True when the sink turned down this very message. Anything else is an outage, which uses up no attempts. */
  readonly refused: boolean;

  constructor(message: string, options: { refused?: boolean; cause?: unknown } = {}) {
    super(message, { cause: options.cause });
    this.refused = options.refused ?? false;
  }
}

export interface SinkFinding {
  name: string;
  result: 'pass' | 'warn' | 'fail' | 'unverified';
  detail: string;
}

export interface Sink {
  /** Where messages go, without secrets. */
  readonly destination: string;
  /**
   * Resolves once the sink has accepted the message, and rejects with a SinkError otherwise; it always settles.
   * Messages handed over in the same turn of the event loop share requests, and a slow request delays no other key.
   */
  send(message: Message): Promise<void>;
  /** Looks at the destination without sending anything. It never rejects. */
  inspect(): Promise<SinkFinding[]>;
  /** Frees connections. Messages that are still waiting are rejected. */
  close(): void;
}
