import { loadConfig, NODE_REGION_CONFIG_FILE_OPTIONS, NODE_REGION_CONFIG_OPTIONS } from '@smithy/core/config';
import { NodeHttpHandler } from '@smithy/node-http-handler';
import type { SinkAccess } from '../config/settings.js';
import { errorCode, UsageError } from '../support/errors.js';
import { warnOfUnusedProxy } from '../support/http-client.js';
import { readCaFile } from '../support/text-file.js';
import { type RetryLimit, retrying } from '../support/timing.js';
import { excerpt, limitsOf, networkRejection, within } from './network.js';
import { Rejection } from './sink.js';

const NO_CREDENTIALS =
  'no credentials were found; set sinkAccessKey and sinkSecretKey, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY';

/** The words that an error about a queue or a stream needs. */
export interface Service {
  noun: 'queue' | 'stream';
  /** The settings or flags that hold its name and its address. */
  nameSetting: string;
  endpointSetting: string;
  /** What the policy must allow. */
  actions: string;
  region: string;
}

interface Refusal {
  code: string;
  message?: string;
  status?: number;
  /** The service blames this entry of a batch. */
  senderFault?: boolean;
}

const THROTTLED = /Throttl|ThroughputExceeded|LimitExceeded|OverLimit|TooManyRequests|SlowDown/;
const ABSENT = /NonExistentQueue|QueueDoesNotExist|ResourceNotFound/;
const WRONG_KEYS =
  /InvalidClientTokenId|UnrecognizedClient|InvalidAccessKey|Signature|InvalidSecurity|AuthFailure|Token/;
const BAD_MESSAGE = /InvalidMessageContents|TooLong|TooBig|InvalidParameterValue/;

/** What a service's error code means, for a whole request or for one entry. */
export function refusalOf({ code, message = '', status = 0, senderFault }: Refusal, service: Service): Rejection {
  const { noun, nameSetting, endpointSetting, region } = service;
  const said = message && message !== 'UnknownError' ? `${excerpt(code)}: ${excerpt(message)}` : excerpt(code);
  if (THROTTLED.test(code) || status === 429) {
    return new Rejection(
      'throttled',
      `it is throttling requests (${excerpt(code)}); lower the rate, or raise its quota`,
    );
  }
  if (ABSENT.test(code)) {
    return new Rejection(
      'broken',
      `the ${noun} does not exist; create it, or correct ${nameSetting} or sinkRegion (${region})`,
    );
  }
  if (/^kms/i.test(code)) return new Rejection('broken', `${said}; check the ${noun}'s encryption key and its policy`);
  // The text of a signature error quotes the request, session token included, so only the code is shown.
  if (WRONG_KEYS.test(code) || status === 401) {
    const check = `check sinkAccessKey and sinkSecretKey or the AWS credentials, sinkRegion (${region}) and the clock`;
    return new Rejection('broken', `it rejected the credentials (${excerpt(code)}); ${check}`);
  }
  if (/AccessDenied/.test(code) || status === 403) {
    return new Rejection('broken', `access was denied; check the credentials, and that they allow ${service.actions}`);
  }
  if (BAD_MESSAGE.test(code) || status === 413 || senderFault) {
    return new Rejection('refused', `it refused the message (${said}); check the ${noun}'s limits and the profile`);
  }
  if (status === 0 || status === 408 || status >= 500) {
    return new Rejection('transient', `it failed (${said}); check that the service is healthy`);
  }
  return new Rejection(
    'broken',
    `it answered ${said}; check ${[...new Set([nameSetting, endpointSetting])].join(' and ')}`,
  );
}

/** What an error of the SDK means. */
export function awsRejection(error: unknown, service: Service): Rejection {
  if (error instanceof Rejection) return error;
  const { name, message, Code, $fault, $metadata, $response } = error as Error & {
    Code?: string;
    $fault?: string;
    $metadata?: { httpStatusCode?: number; clockSkewCorrected?: boolean };
    $response?: { statusCode?: number };
  };
  if (name === 'CredentialsProviderError') return new Rejection('broken', NO_CREDENTIALS);
  if (errorCode(error) === 'ERR_INVALID_CHAR') {
    return new Rejection('broken', 'the access key holds a line break or another stray character; correct it');
  }
  if ($metadata?.clockSkewCorrected) return new Rejection('transient', 'its clock differs from ours; set the clock');
  const status = $metadata?.httpStatusCode ?? $response?.statusCode;
  if (status && status >= 300) {
    const named = $fault && name !== 'Unknown';
    return refusalOf(named ? { code: Code ?? name, message, status } : { code: `HTTP ${status}`, status }, service);
  }
  if (error instanceof SyntaxError || /checksum/i.test(message)) return unconfirmed(service);
  return networkRejection(error, service.endpointSetting);
}

/** HTTP 200 alone proves nothing: any web server gives that. */
export function unconfirmed({ noun, endpointSetting }: Service): Rejection {
  return new Rejection('transient', `its reply was not that of a ${noun}; check ${endpointSetting}`);
}

// The SDK would print eight lines about its own future releases into our JSON log.
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';

/** What the SQS and Kinesis clients share. Retries and time limits are ours, so the SDK makes one attempt. */
export async function awsClientOptions(settings: SinkAccess, endpoint: string | undefined) {
  await warnOfUnusedProxy();
  const agent = { keepAlive: true, maxSockets: Number.POSITIVE_INFINITY };
  const ca = await readCaFile(settings.sinkCaFile, 'sinkCaFile');
  return {
    endpoint,
    region: await regionOf(settings, endpoint),
    credentials: credentialsOf(settings),
    maxAttempts: 1,
    // Kinesis would otherwise speak HTTP/2, which only AWS accepts.
    requestHandler: new NodeHttpHandler({ httpAgent: agent, httpsAgent: { ...agent, ca } }),
  };
}

/** An AWS endpoint accepts no region but its own. The SDK's last resort, the instance metadata service, is left out. */
async function regionOf(settings: SinkAccess, endpoint: string | undefined): Promise<string> {
  const host = endpoint ? new URL(endpoint).hostname : '';
  const inHost = /(?:^|\.)([a-z]{2}(?:-[a-z]+)+-\d+)\.(?:(?:vpce\.|queue\.)?amazonaws\.com(?:\.cn)?|api\.aws)$/.exec(
    host,
  );
  const fallback = process.env.AWS_DEFAULT_REGION || limitsOf(settings).defaultRegion;
  const region =
    settings.sinkRegion ??
    inHost?.[1] ??
    (await loadConfig({ ...NODE_REGION_CONFIG_OPTIONS, default: fallback }, NODE_REGION_CONFIG_FILE_OPTIONS)());
  if (region && !/^[a-z\d]([a-z\d-]*[a-z\d])?$/i.test(region)) {
    throw new UsageError(`${JSON.stringify(region)} is not a region: set sinkRegion to one such as us-east-1`);
  }
  return region || fallback;
}

/** Returns undefined to use the SDK's default credential chain. */
function credentialsOf({ sinkAccessKey, sinkSecretKey, profile }: SinkAccess) {
  if (sinkAccessKey && sinkSecretKey) return { accessKeyId: sinkAccessKey, secretAccessKey: sinkSecretKey };
  if (profile !== 'shared-sqs') return undefined;
  // Read only the environment: a machine role or an AWS profile that happens to exist never has the tenant's keys.
  return async () => {
    const { AWS_ACCESS_KEY_ID: accessKeyId, AWS_SECRET_ACCESS_KEY: secretAccessKey } = process.env;
    if (!accessKeyId || !secretAccessKey) throw new Rejection('broken', NO_CREDENTIALS);
    return { accessKeyId, secretAccessKey };
  };
}

/** Makes a reader's requests, with the profile's time limit and retries. `waitMs` allows for a long poll. */
export function requester(service: Service, settings: SinkAccess) {
  const { timeoutMs, retries } = limitsOf(settings);
  const retryLimitOf = (error: unknown): RetryLimit => {
    const { kind } = awsRejection(error, service);
    return { retries: kind === 'broken' ? 0 : retries, throttled: kind === 'throttled' };
  };
  return <T>(request: (signal: AbortSignal) => Promise<T>, stop: AbortSignal, waitMs = 0): Promise<T> =>
    retrying(() => within(timeoutMs + waitMs, request, stop), retryLimitOf, stop).catch((error) => {
      throw awsRejection(error, service);
    });
}
