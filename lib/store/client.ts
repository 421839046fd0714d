import { isDeepStrictEqual } from 'node:util';
import { required } from '../config/load.js';
import { bucketsOf } from '../config/patterns.js';
import type { Configured } from '../config/pipeline.js';
import { percentEncode } from '../model/keys.js';
import { controllerUnder, unlessAborted } from '../support/concurrency.js';
import { formatDuration } from '../support/duration.js';
import { describeError, isCertificateError, Stopped, UsageError } from '../support/errors.js';
import { httpClient, type Reply } from '../support/http-client.js';
import type { AttemptedRequest } from '../support/problem.js';
import { readCaFile } from '../support/text-file.js';
import { type RetryLimit, retrying } from '../support/timing.js';
import { StoreAddress } from './address.js';
import { type Credentials, signer } from './sign.js';
import { errorCodeOf, refusal, StoreError, UNREACHABLE, unreachable } from './store-error.js';

export const HEADER_PRECISION_MS = 1000;

/** The store's time, followed through the Date header of its replies. The pod's own clock may be far off. */
class StoreClock {
  /** Added to the monotonic clock, so that a step of the pod's clock changes nothing. */
  #offset = Date.now() - performance.now();

  now(): number {
    return Math.floor(performance.now() + this.#offset);
  }

  /**
   * The header has whole seconds, so an estimate that agrees with it is kept. Otherwise the clock is set to the
   * earliest time that the header allows.
   */
  observe(dateHeader: string | undefined, requestedAt: number): void {
    const stamped = Date.parse(dateHeader ?? '');
    if (Number.isNaN(stamped)) return;
    const agrees = this.now() >= stamped && requestedAt < stamped + HEADER_PRECISION_MS;
    if (!agrees) this.#offset = stamped - performance.now();
  }
}

/** The configured keys, or else the AWS chain, which caches and refreshes by itself. */
async function credentialSource({
  accessKey,
  secretKey,
  sessionToken,
}: Configured): Promise<(stop: AbortSignal) => Promise<Credentials>> {
  if (accessKey && secretKey) return async () => ({ accessKeyId: accessKey, secretAccessKey: secretKey, sessionToken });
  const { defaultProvider } = await import('@aws-sdk/credential-provider-node');
  const chain = defaultProvider();
  return (stop) =>
    unlessAborted(stop, chain()).catch((error) => {
      throw new UsageError(
        `no credentials for the store (${describeError(error)}): set S3_ACCESS_KEY and S3_SECRET_KEY`,
      );
    });
}

interface StoreRequest {
  method: 'GET' | 'HEAD' | 'PUT' | 'DELETE';
  /** Not yet encoded, such as `/bucket/a key`. */
  path: string;
  query?: Record<string, string | string[] | undefined> | undefined;
  headers?: Record<string, string>;
  body?: string;
  /** Ends the reply once more than this much of its body has come. */
  enoughBytes?: number | undefined;
  /** The permission that the request needs, for error messages. */
  action: string;
  /** The object's key, if the request is about one object. It is used in error messages. */
  key?: string;
  /** Statuses beyond 2xx that the caller handles itself. */
  accept?: number[];
  /** The reply is a stream, which must begin within this many milliseconds. */
  streamsWithin?: number;
}

export interface StoreHttp {
  readonly endpoint: string;
  readonly clock: StoreClock;
  readonly closed: AbortSignal;
  /** The bucket's region, once a reply has named it. */
  namedRegion(): string | undefined;
  /** A signed request, retried after transient failures. Rejects with a StoreError, or with the reason for a stop. */
  request(request: StoreRequest): Promise<Reply>;
  close(): void;
}

export interface Stopping {
  /** Aborts the requests in flight. */
  signal: AbortSignal;
  /** A request that has already waited this long when it is aborted counts as failed, and not as merely stopped. */
  patienceMs: number;
}

/** A store may correct a request's style of addressing, its region and its host, one at a time. */
const MOST_CORRECTIONS = 3;
const RETRIES = 3;
/** A store that throttles us is alive, so it gets more retries. A request for one object does not: it can wait a turn. */
const THROTTLED_RETRIES = 7;

function retryLimitOf(error: unknown, { key }: AttemptedRequest): RetryLimit {
  if (!(error instanceof StoreError)) return { retries: 0 };
  const { status, code, cause } = error;
  if (status === 429 || code.startsWith('SlowDown'))
    return { retries: key === undefined ? THROTTLED_RETRIES : RETRIES, throttled: true };
  const mayPass =
    (code === UNREACHABLE && !isCertificateError(cause)) ||
    (status >= 500 && status !== 501) ||
    code === 'RequestTimeTooSkewed';
  return { retries: mayPass ? RETRIES : 0 };
}

function encodeTarget(path: string, query: StoreRequest['query'] = {}): string {
  const pairs = Object.entries(query).flatMap(([name, values = []]) =>
    [values].flat().map((value) => `${name}=${percentEncode(value)}`),
  );
  return percentEncode(path).replaceAll('%2F', '/') + (pairs.length > 0 ? `?${pairs.join('&')}` : '');
}

export async function openStoreHttp(pipeline: Configured, stopping?: Stopping): Promise<StoreHttp> {
  const url = new URL(required(pipeline.endpoint, 'endpoint', pipeline.name));
  if (url.pathname !== '/') {
    throw new UsageError(
      `S3_ENDPOINT has the path ${url.pathname}: give only ${url.origin}, and the bucket in S3_BUCKET`,
    );
  }
  const credentials = await credentialSource(pipeline);
  const client = httpClient(new URL(url.origin), await readCaFile(pipeline.storeCaFile, 'storeCaFile'));
  const closing = controllerUnder(stopping?.signal);
  const { signal: closed } = closing;
  closed.addEventListener('abort', client.close);
  const clock = new StoreClock();
  const sign = signer();
  const address = new StoreAddress(url, pipeline);

  async function requestWithRetries<T>(
    { action, key }: Pick<StoreRequest, 'action' | 'key'>,
    attempt: (attempted: AttemptedRequest, keys: Credentials) => Promise<T>,
  ): Promise<T> {
    const attempted = { endpoint: url.origin, bucket: bucketsOf(pipeline), action, key };
    const began = performance.now();
    const once = async () => {
      const keys = await credentials(closed);
      closed.throwIfAborted();
      return attempt(attempted, keys).catch((error) => {
        throw error instanceof StoreError ? error : unreachable(error, attempted);
      });
    };
    try {
      return await retrying(once, (error) => retryLimitOf(error, attempted), closed);
    } catch (error) {
      if (!closed.aborted || (error instanceof StoreError && error.status > 0)) throw error;
      const waited = performance.now() - began;
      if (!stopping || waited < stopping.patienceMs) throw closed.reason;
      throw unreachable(new Error(`no answer in ${formatDuration(waited)}`), attempted);
    }
  }

  function request(wanted: StoreRequest): Promise<Reply> {
    const { method, body, enoughBytes, streamsWithin } = wanted;
    const limits = {
      timeoutMs: streamsWithin ?? pipeline.storeTimeout,
      streams: streamsWithin !== undefined,
      enoughBytes,
    };
    return requestWithRetries(wanted, async (attempted, keys) => {
      for (let corrections = 0; ; corrections++) {
        const signedAt = clock.now();
        const target = address.targetOf(wanted.path);
        const { hostname, host, path, region } = target;
        const headers: Record<string, string> = { ...wanted.headers, host };
        if (pipeline.requesterPays) headers['x-amz-request-payer'] = 'requester';
        const unsigned = { method, hostname, path: encodeTarget(path, wanted.query), headers, body, ...limits };
        const reply = await client.exchange(sign(unsigned, keys, region, signedAt));
        clock.observe(reply.headers.date, signedAt);
        address.observe(reply);
        if (reply.status < 300 || wanted.accept?.includes(reply.status)) return reply;
        if (corrections === MOST_CORRECTIONS || isDeepStrictEqual(address.targetOf(wanted.path), target))
          throw refusal(reply.status, errorCodeOf(reply), attempted);
      }
    });
  }

  function close(): void {
    closing.detach();
    closing.abort(new Stopped('the store was closed'));
  }
  return { endpoint: url.origin, clock, closed, namedRegion: () => address.namedRegion, request, close };
}
