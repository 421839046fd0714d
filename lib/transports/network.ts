import type { SinkAccess } from '../config/settings.js';
import { formatDuration } from '../support/duration.js';
import { describeError, errorCode, isCertificateError } from '../support/errors.js';
import { printable } from '../support/text.js';
import { LONGEST_TIMER_MS } from '../support/timing.js';
import { Rejection } from './sink.js';

/**
 * Runs a request under a time limit that covers everything: finding credentials, connecting, and the reply's body.
 * It settles on time even if the request ignores its signal.
 */
export function within<T>(ms: number, request: (signal: AbortSignal) => Promise<T>, stop?: AbortSignal): Promise<T> {
  return new Promise<T>((resolve, reject) => {
    const controller = new AbortController();
    const finish = () => {
      clearTimeout(timer);
      stop?.removeEventListener('abort', onStop);
    };
    const abort = (why: string) => {
      finish();
      reject(new Rejection('unanswered', why));
      controller.abort();
    };
    const onStop = () => abort('the request was cancelled');
    const timer = setTimeout(
      () => abort(`timed out with no answer in ${formatDuration(ms)}; check that it is up, or raise sinkTimeout`),
      Math.min(ms, LONGEST_TIMER_MS),
    );
    if (stop?.aborted) return onStop();
    stop?.addEventListener('abort', onStop);
    request(controller.signal).then(resolve, reject).finally(finish);
  });
}

/** A server's own words, cut to what fits in an error line. */
export function excerpt(text: string): string {
  const line = printable(text.replace(/\s+/g, ' ').trim());
  return line.length > 160 ? `${line.slice(0, 160)}…` : line.replace(/\.$/, '');
}

/** A failure below HTTP. `setting` is where the address came from. */
export function networkRejection(error: unknown, setting: string): Rejection {
  if (error instanceof Rejection) return error;
  const code = errorCode(error);
  if (code === 'ERR_TLS_CERT_ALTNAME_INVALID') {
    return new Rejection('broken', `its certificate is for another host name; use that name in ${setting}`);
  }
  if (code === 'CERT_HAS_EXPIRED') return new Rejection('broken', 'its certificate has expired; renew it');
  if (isCertificateError(error)) {
    return new Rejection('broken', `its certificate is not trusted (${code}); set sinkCaFile to its CA's PEM file`);
  }
  if (code === 'EPROTO') return new Rejection('broken', `the TLS handshake failed; check http or https in ${setting}`);
  const cause =
    {
      ECONNREFUSED: 'the connection was refused',
      ECONNRESET: 'the connection was cut',
      ENOTFOUND: 'its host name is unknown',
      EAI_AGAIN: 'its host name could not be looked up',
    }[code ?? ''] ?? excerpt(describeError(error));
  return new Rejection('unanswered', `${cause}; check ${setting}, and that the service is up`);
}

export interface Limits {
  timeoutMs: number;
  retries: number;
  /** Of the whole HTTP body of a request to a queue. */
  maxRequestBytes: number;
  /** Requests to a queue in flight at a time. */
  concurrency: number;
  sendCallsPerSecond?: { standard: number; fifo: number };
  fifoMessagesPerSecond?: number;
  defaultRegion: string;
}

const AWS: Limits = {
  timeoutMs: 10_000,
  retries: 3,
  maxRequestBytes: 2 ** 20,
  concurrency: 16,
  defaultRegion: 'us-east-1',
};

const PROFILES: Record<SinkAccess['profile'], Limits> = {
  aws: AWS,
  // Its gateway leaves one request in eighteen unanswered, and each of those holds a connection for the whole timeout.
  'shared-sqs': { ...AWS, timeoutMs: 30_000, retries: 4, maxRequestBytes: 1300, concurrency: 100 },
  yandex: {
    ...AWS,
    maxRequestBytes: 256 * 1024,
    sendCallsPerSecond: { standard: 300, fifo: 30 },
    fifoMessagesPerSecond: 100,
    defaultRegion: 'ru-central1',
  },
};

/** The profile's limits, with the settings that replace them. */
export function limitsOf(settings: SinkAccess): Limits {
  const profile = PROFILES[settings.profile];
  return {
    ...profile,
    timeoutMs: settings.sinkTimeout ?? profile.timeoutMs,
    retries: settings.sinkRetries ?? profile.retries,
    maxRequestBytes: settings.maxRequestBytes ?? profile.maxRequestBytes,
  };
}
