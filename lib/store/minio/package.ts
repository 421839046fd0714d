import http, { type Agent, type RequestOptions } from 'node:http';
import https from 'node:https';
import { urlToHttpOptions } from 'node:url';
import { Client } from 'minio';
import { errorCode } from '../../support/errors.js';
import type { AttemptedRequest } from '../../support/problem.js';
import type { Credentials } from '../sign.js';
import { refusal } from '../store-error.js';

// The `minio` package makes the calls that are off the hot path. It cannot list or read notification rules for us,
// since it turns the text `007` into a number. It is slow to load, so this file is loaded only when it is needed.

interface Connection {
  url: URL;
  agent: Agent;
  keys: Credentials;
  region: string;
  timeoutMs: number;
  attempted: AttemptedRequest;
}

/** Makes one attempt, without retries. An error reply from the store is thrown as a StoreError. */
export async function callMinio<T>(
  { url, agent, keys, region, timeoutMs, attempted }: Connection,
  call: (client: Client, region: string) => Promise<T>,
): Promise<T> {
  const { hostname, port } = urlToHttpOptions(url);
  const transport = url.protocol === 'https:' ? https : http;
  let status = 0;
  const client = new Client({
    endPoint: hostname ?? '',
    port: Number(port ?? 0),
    useSSL: transport === https,
    region,
    accessKey: keys.accessKeyId,
    secretKey: keys.secretAccessKey,
    sessionToken: keys.sessionToken,
    transportAgent: agent,
    // The package's errors leave out the HTTP status, and it has no time limit, so this transport supplies both.
    transport: {
      request: (options, onResponse) =>
        transport
          .request({ ...(options as RequestOptions), signal: AbortSignal.timeout(timeoutMs) }, onResponse as never)
          .prependListener('response', ({ statusCode = 0 }) => {
            status = statusCode;
          }),
    },
    retryOptions: { disableRetry: true },
  });
  return call(client, region).catch((error) => {
    throw status >= 300 ? refusal(status, errorCode(error) ?? '', attempted) : error;
  });
}
