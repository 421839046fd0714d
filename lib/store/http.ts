import { readCaFile } from '../config/ca-file.js';
import { required } from '../config/load.js';
import type { Pipeline } from '../config/settings.js';
import { DEFAULT_REGION } from '../events/dialect.js';
import { percentEncode } from '../events/keys.js';
import { isCertificateError, UsageError } from '../support/errors.js';
import { backoff, pause } from '../support/rate.js';
import { StoreClock } from './clock.js';
import { credentialSource } from './credentials.js';
import { refusal, unreachable } from './errors.js';
import { signer } from './sign.js';
import { openTransport, type Reply } from './transport.js';
import { textOf } from './xml.js';

export interface StoreRequest {
  method: 'GET' | 'HEAD' | 'PUT' | 'DELETE';
  /** Not yet encoded, such as `/bucket/a key`. */
  path: string;
  query?: Record<string, string | undefined>;
  headers?: Record<string, string>;
  body?: string | Buffer;
  /** The permission that it needs, for error messages. */
  action: string;
  /** Statuses beyond 2xx that the caller handles itself. */
  accept?: number[];
}

export interface StoreHttp {
  readonly endpoint: string;
  readonly clock: StoreClock;
  /** A signed request, retried while the failure may pass. Rejects with a StoreError. */
  request(request: StoreRequest): Promise<Reply>;
  close(): void;
}

const RETRIES = 3;
/** A store that asks us to slow down is alive, so it gets more patience. */
const THROTTLED_RETRIES = 7;

function encodeTarget({ path, query = {} }: StoreRequest): string {
  const pairs = Object.entries(query).flatMap(([name, value]) =>
    value === undefined ? [] : `${name}=${percentEncode(value)}`,
  );
  return percentEncode(path).replaceAll('%2F', '/') + (pairs.length > 0 ? `?${pairs.join('&')}` : '');
}

/** A reply to HEAD has no body, so MinIO repeats the code in a header. */
export function errorCodeOf({ body, headers }: Reply): string {
  return textOf(body.toString(), 'Code') ?? String(headers['x-minio-error-code'] ?? '');
}

export function regionOf({ headers }: Reply): string | undefined {
  return headers['x-amz-bucket-region']?.toString();
}

export async function openStoreHttp(pipeline: Pipeline): Promise<StoreHttp> {
  const url = new URL(required(pipeline.endpoint, 'endpoint', pipeline.name));
  if (url.pathname !== '/') {
    throw new UsageError(
      `S3_ENDPOINT has the path ${url.pathname}: give only ${url.origin}, and the bucket in S3_BUCKET`,
    );
  }
  const credentials = await credentialSource(pipeline);
  const transport = openTransport(url, await readCaFile(pipeline.storeCaFile, 'storeCaFile'), pipeline.storeTimeout);
  const clock = new StoreClock();
  const sign = signer();
  let region = pipeline.region ?? DEFAULT_REGION;
  let closed = false;

  /** Takes the store's word for its region, unless one is configured. */
  function adoptRegion(reply: Reply): boolean {
    const named = regionOf(reply) ?? textOf(reply.body.toString(), 'Region');
    if (pipeline.region || !named || named === region) return false;
    region = named;
    return true;
  }

  async function request(wanted: StoreRequest): Promise<Reply> {
    const attempted = { endpoint: url.origin, bucket: pipeline.bucket, action: wanted.action };
    const { method, body } = wanted;
    const unsigned = { method, body, path: encodeTarget(wanted), headers: { ...wanted.headers, host: url.host } };
    for (let retry = 0; ; retry++) {
      const signedAt = clock.now();
      const exchange = sign(unsigned, await credentials(), region, signedAt);
      const reply = await transport.exchange(exchange).catch((error) => {
        if (closed || retry >= RETRIES || isCertificateError(error)) throw unreachable(error, attempted);
      });
      if (reply) {
        clock.observe(reply.headers.date, signedAt);
        if (reply.status < 300 || wanted.accept?.includes(reply.status)) return reply;
        const code = errorCodeOf(reply);
        const throttled = reply.status === 429 || code.startsWith('SlowDown');
        const mayPass =
          (reply.status >= 500 && reply.status !== 501) || code === 'RequestTimeTooSkewed' || adoptRegion(reply);
        if (retry >= (throttled ? THROTTLED_RETRIES : mayPass ? RETRIES : 0))
          throw refusal(reply.status, code, attempted);
      }
      await pause(backoff(retry));
    }
  }

  const close = () => {
    closed = true;
    transport.close();
  };
  return { endpoint: url.origin, clock, request, close };
}
