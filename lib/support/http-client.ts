import http, { type IncomingHttpHeaders, type IncomingMessage } from 'node:http';
import https from 'node:https';
import { urlToHttpOptions } from 'node:url';
import { formatDuration } from './duration.js';

export interface Reply {
  status: number;
  headers: IncomingHttpHeaders;
  body: Buffer;
  /** In place of the body, for an exchange that `streams`. */
  stream?: IncomingMessage;
}

export interface Exchange {
  method: string;
  /** By default that of the client's origin. */
  hostname?: string;
  /** Sent as it is: a URL parser would rewrite a key such as `a/../b`. */
  path: string;
  headers?: Record<string, string>;
  body?: string | Buffer | undefined;
  /** The time limit for the whole exchange, including the body. */
  timeoutMs?: number;
  signal?: AbortSignal;
  /** Ends the reply once this much of its body has come. Otherwise a body over 64 MiB is a failure. */
  enoughBytes?: number | undefined;
  /** A 200 reply is returned as soon as its headers have come, because its body may never end. */
  streams?: boolean | undefined;
}

export type HttpClient = ReturnType<typeof httpClient>;

const MAX_REPLY_BYTES = 64 * 2 ** 20;

const PROXY_VARIABLES = ['HTTPS_PROXY', 'https_proxy', 'HTTP_PROXY', 'http_proxy'];
let hasWarned = false;

/** Warns once that neither our agents nor the AWS SDK's use a proxy. The value is not logged: it may hold a password. */
export async function warnOfUnusedProxy(): Promise<void> {
  const variable = PROXY_VARIABLES.find((name) => process.env[name]);
  if (!variable || hasWarned) return;
  hasWarned = true;
  // Most runs log nothing, and need not load the logger.
  const { log } = await import('./log.js');
  log.warn(`${variable} is not used: stores and sinks are reached directly, so the network must allow that`);
}

/** A keep-alive client for one origin. It logs in with any credentials in the URL, and follows no redirects. */
export function httpClient(origin: URL, ca: string | undefined) {
  void warnOfUnusedProxy();
  const protocol = origin.protocol === 'https:' ? https : http;
  const agent = new protocol.Agent({ keepAlive: true, ca });
  const { hostname, port, auth } = urlToHttpOptions(origin);

  function exchange({ body, timeoutMs, enoughBytes, streams, ...options }: Exchange): Promise<Reply> {
    return new Promise((resolve, reject) => {
      const request = protocol.request({ hostname, ...options, agent, port, auth });
      const fail = (error: Error) => {
        clearTimeout(timer);
        reject(error);
        request.destroy();
      };
      const timer =
        timeoutMs && setTimeout(() => fail(new Error(`no answer within ${formatDuration(timeoutMs)}`)), timeoutMs);
      request.on('error', fail).on('response', (response) => {
        const chunks: Buffer[] = [];
        let size = 0;
        const end = (stream?: IncomingMessage) => {
          clearTimeout(timer);
          const { statusCode: status = 0, headers } = response;
          resolve({ status, headers, body: Buffer.concat(chunks), ...(stream && { stream }) });
        };
        response.on('error', fail).on('end', end);
        if (streams && response.statusCode === 200) return end(response);
        response.on('data', (chunk: Buffer) => {
          chunks.push(chunk);
          size += chunk.length;
          if (enoughBytes !== undefined && size > enoughBytes) {
            end();
            request.destroy();
          } else if (size > MAX_REPLY_BYTES) fail(new Error('its reply is over 64 MiB'));
        });
      });
      request.end(body);
    });
  }

  /** Closing the client also fails the requests in flight. */
  return { exchange, close: () => agent.destroy() };
}
