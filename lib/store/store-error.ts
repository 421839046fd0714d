import { describeError, errorCode, Failure, isCertificateError } from '../support/errors.js';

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
    message: string,
    details: { code?: string; status?: number; key?: string | undefined; cause?: unknown } = {},
  ) {
    super(message, { cause: details.cause });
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

/**
 * Ignores a refusal such as 403, which only means that the credentials or a proxy do not allow the route. Any other
 * error is thrown again.
 */
export function ignoreRefusal(error: unknown): undefined {
  const isRefusal = error instanceof StoreError && error.status > 0 && !isUnanswered(error);
  if (isRefusal && (error.status < 500 || error.status === 501)) return undefined;
  throw error;
}

export interface Attempted {
  endpoint: string;
  bucket: string;
  /** The permission that the request needs. */
  action: string;
  /** The object's key, if the request was about one object. */
  key?: string | undefined;
}

function remedy(code: string, status: number, { bucket, action }: Attempted): string {
  switch (code) {
    case 'NoSuchBucket':
      return `bucket ${bucket} does not exist there; check S3_BUCKET`;
    case 'InvalidAccessKeyId':
      return 'it does not know the access key; check S3_ACCESS_KEY';
    case 'SignatureDoesNotMatch':
      return 'the secret key does not fit the access key; check S3_SECRET_KEY';
    case 'AuthorizationHeaderMalformed':
    case 'PermanentRedirect':
      return `bucket ${bucket} is in another region; check S3_REGION and S3_ENDPOINT`;
  }
  if (status === 403) return `allow the access key ${action} on bucket ${bucket}`;
  if (status >= 500 || status === 429) return "check the store's health and load";
  return "check that S3_ENDPOINT is the store's S3 API, with the right scheme and port";
}

const aboutKey = ({ key }: Attempted) => (key === undefined ? '' : ` for ${JSON.stringify(key)}`);

export function refusal(status: number, code: string, attempted: Attempted): StoreError {
  const answer = `${status} ${code.slice(0, 80)}`.trim();
  const { endpoint, action } = attempted;
  return new StoreError(
    `the store at ${endpoint} answered ${action}${aboutKey(attempted)} with ${answer}: ${remedy(code, status, attempted)}`,
    { code, status, key: attempted.key },
  );
}

export function unreachable(error: unknown, attempted: Attempted): StoreError {
  const advice = isCertificateError(error)
    ? 'if it uses a private CA, set RECONCILER_STORE_CA_FILE'
    : 'check S3_ENDPOINT, and that the store is up';
  const cause = errorCode(error) === 'EPROTO' ? 'it does not speak TLS' : describeError(error);
  return new StoreError(`cannot reach the store at ${attempted.endpoint}${aboutKey(attempted)} (${cause}): ${advice}`, {
    code: errorCode(error)?.startsWith('HPE_') ? UNPARSABLE : UNREACHABLE,
    key: attempted.key,
    cause: error,
  });
}
