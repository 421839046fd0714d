import { describeError, errorCode, Failure, isCertificateError } from '../support/errors.js';
import type { Reply } from '../support/http-client.js';
import type { AttemptedRequest, Problem } from '../support/problem.js';
import { textOf } from './xml.js';

/** The code of a request that got no answer. */
export const UNREACHABLE = 'Unreachable';
/** The code of a request whose answer was not valid HTTP. */
export const UNPARSABLE = 'Unparsable';

export class StoreError extends Failure {
  /** S3's error code, UNREACHABLE or UNPARSABLE. */
  readonly code: string;
  /** The HTTP status, or 0 when the store gave none. */
  readonly status: number;
  /** The object's key, if the request was about one object. */
  readonly key: string | undefined;

  constructor(
    problem: Problem | string,
    details: { code?: string; status?: number; key?: string | undefined; cause?: unknown } = {},
  ) {
    super(problem, { cause: details.cause });
    this.code = details.code ?? '';
    this.status = details.status ?? 0;
    this.key = details.key;
  }
}

/** The store gave no answer, or only throttled us. MinIO's `SlowDownRead` is left out: it means one unreadable object. */
export const isUnanswered = (error: unknown) =>
  error instanceof StoreError && (error.code === UNREACHABLE || error.code === 'SlowDown' || error.status === 429);

/** The store answered a request for one object with an error. That implies nothing about other objects. */
export const isObjectsFault = (error: unknown) =>
  error instanceof StoreError && error.key !== undefined && !isUnanswered(error);

/** A `catch` handler that gives `fallback` for an error that concerns only one object. */
export const onObjectsFault =
  <T>(fallback: T) =>
  (error: unknown): T => {
    if (isObjectsFault(error)) return fallback;
    throw error;
  };

/** A `catch` handler for a request that its caller can do without. */
export function ignoreStoreError(error: unknown): undefined {
  if (!(error instanceof StoreError)) throw error;
}

/**
 * Ignores a refusal such as 403, which only means that the credentials or a proxy do not allow the route. Any other
 * error is thrown again.
 */
export function ignoreRefusal(error: unknown): undefined {
  const isRefusal = error instanceof StoreError && error.status > 0 && !isUnanswered(error);
  if (isRefusal && (error.status < 500 || error.status === 501)) return undefined;
  throw error;
}

/** A reply to HEAD has no body, so MinIO repeats the code in a header. */
export function errorCodeOf({ body, headers }: Reply): string {
  return textOf(body.toString(), 'Code') ?? String(headers['x-minio-error-code'] ?? '');
}

export function refusal(status: number, code: string, { endpoint, bucket, action, key }: AttemptedRequest): StoreError {
  const s3Code = code.slice(0, 80);
  return new StoreError(
    { code: 'store_refused', endpoint, bucket, action, key, status, s3Code },
    { code, status, key },
  );
}

export function unreachable(error: unknown, { endpoint, key }: AttemptedRequest): StoreError {
  const reason = errorCode(error) === 'EPROTO' ? 'it does not speak TLS' : describeError(error);
  return new StoreError(
    { code: 'store_unreachable', endpoint, key, reason, isCertificate: isCertificateError(error) },
    { code: errorCode(error)?.startsWith('HPE_') ? UNPARSABLE : UNREACHABLE, key, cause: error },
  );
}
