import { createSecureContext } from 'node:tls';
import type { SinkAccess } from '../config/settings.js';
import { describeError, errorCode, UsageError } from '../support/errors.js';
import { readCaFile, readTextFile } from '../support/text-file.js';
import { limitsOf, networkRejection, within } from './network.js';
import { Rejection, type SinkFinding, unusable } from './sink.js';

// What the three brokers share, as sinks and as feeds.

/** A broker's client is an optional peer dependency. `spec` is its name and version, as npm takes them. */
export function loadClient<T>(importing: Promise<T>, spec: string): Promise<T> {
  return importing.catch((error) => {
    if (errorCode(error) !== 'ERR_MODULE_NOT_FOUND') throw error;
    throw new UsageError(
      `this broker's client is not installed: beside bucket-reconciler, run "npm install ${spec}" (with -g if it is global)`,
    );
  });
}

/** Empty without any of the three settings. */
export async function readTlsFiles({ sinkCaFile, sinkCertFile, sinkKeyFile }: SinkAccess) {
  const ca = await readCaFile(sinkCaFile, 'sinkCaFile');
  const files: { ca?: string; cert?: string; key?: string } = ca ? { ca } : {};
  if (!sinkCertFile || !sinkKeyFile) return files;
  try {
    const pair = { cert: await readTextFile(sinkCertFile), key: await readTextFile(sinkKeyFile) };
    createSecureContext(pair);
    return { ...files, ...pair };
  } catch (error) {
    throw new UsageError(
      `sinkCertFile and sinkKeyFile must be a PEM certificate and its key, with no passphrase: ${describeError(error)}`,
    );
  }
}

/** The error and its causes, the innermost last. */
export const causesOf = (error: unknown): unknown[] =>
  error instanceof Error && error.cause ? [error, ...causesOf(error.cause)] : [error];

/** A failure below the broker's protocol. `tlsSetting` is what turns TLS on. */
export function socketRejection(error: unknown, setting: string, tlsSetting = `the scheme of ${setting}`): Rejection {
  const cause = causesOf(error).findLast(errorCode) ?? error;
  const code = errorCode(cause) ?? '';
  if (/^ERR_SSL_.*ALERT_.*(CERTIFICATE|UNKNOWN_CA)/.test(code))
    return new Rejection(
      'broken',
      'it demands a client certificate that it trusts; check sinkCertFile and sinkKeyFile',
    );
  if (code === 'EPROTO' || code.startsWith('ERR_SSL_'))
    return new Rejection('broken', `the TLS handshake failed; check ${tlsSetting}, and the port`);
  return networkRejection(cause, setting);
}

export const connectionCut = (setting: string) => networkRejection({ code: 'ECONNRESET' }, setting);

/** How to reach one kind of broker. */
export interface Dialer<Connection> {
  /** The connection must end when `life` aborts, and abort it when it ends by itself. */
  dial(life: AbortController): Promise<Connection>;
  explain(error: unknown): Rejection;
}

/**
 * One connection, made when it is needed. The clients' own reconnection and retries are off: they would hide an outage,
 * and publish late what was reported as failed.
 */
export class Link<Connection> {
  readonly #dialer: Dialer<Connection>;
  readonly #timeoutMs: number;
  #current: { life: AbortController; connection: Promise<Connection> } | undefined;

  constructor(dialer: Dialer<Connection>, settings: SinkAccess) {
    this.#dialer = dialer;
    this.#timeoutMs = limitsOf(settings).timeoutMs;
  }

  /** Throws only a Rejection. A connection that has left a request unanswered is not used again. */
  async use<T>(signal: AbortSignal, work: (connection: Connection) => Promise<T>): Promise<T> {
    if (!this.#current || this.#current.life.signal.aborted) this.#current = this.#open();
    const { life, connection } = this.#current;
    const drop = () => life.abort();
    signal.addEventListener('abort', drop);
    try {
      return await work(await connection);
    } catch (error) {
      const rejection = error instanceof Rejection ? error : this.#dialer.explain(error);
      if (rejection.kind === 'unanswered') drop();
      throw rejection;
    } finally {
      signal.removeEventListener('abort', drop);
    }
  }

  /** As `use`, under a time limit of its own. */
  ask<T>(work: (connection: Connection) => Promise<T>, stop?: AbortSignal): Promise<T> {
    return within(this.#timeoutMs, (signal) => this.use(signal, work), stop);
  }

  /** For `Transport.inspect`. */
  inspect(destination: string, look: (connection: Connection) => Promise<SinkFinding[]>): Promise<SinkFinding[]> {
    return this.ask(look).catch((error) => [unusable('broker', destination, describeError(error))]);
  }

  close(): void {
    this.#current?.life.abort();
  }

  #open() {
    const life = new AbortController();
    const connection = this.#dialer.dial(life);
    connection.catch(() => life.abort());
    return { life, connection };
  }
}

/** Runs `end` when the signal aborts, or now if it has. */
export function whenAborted(signal: AbortSignal, end: () => void): void {
  if (signal.aborted) end();
  else signal.addEventListener('abort', end, { once: true });
}
