import { timingSafeEqual } from 'node:crypto';
import { once } from 'node:events';
import http, { type IncomingMessage, type ServerResponse } from 'node:http';
import https from 'node:https';
import type { AddressInfo } from 'node:net';
import type { Registry, RegistryContentType } from 'prom-client';
import { describeError, Failure, UsageError } from './errors.js';
import { log } from './log.js';
import { sha256 } from './text.js';

export interface Address {
  host: string;
  port: number;
}

/** `HOST:PORT`; a port alone is on loopback, and `:PORT` on every address. */
export function parseAddress(text: string): Address {
  const { host, port } = /^(?:(?<host>\[[\da-fA-F:.]+\]|[^:\s]*):)?(?<port>\d{1,5})$/.exec(text)?.groups ?? {};
  if (!port || Number(port) > 65_535) throw new UsageError(`--listen ${text} is not HOST:PORT, such as 127.0.0.1:8080`);
  return { host: host === undefined ? '127.0.0.1' : host.replace(/^\[|\]$/g, '') || '0.0.0.0', port: Number(port) };
}

export function isLoopback({ host }: Address): boolean {
  return /^(localhost|::1|127\.\d+\.\d+\.\d+)$/.test(host);
}

/** Compares in constant time. */
export function isOneOf(given: string, tokens: readonly string[]): boolean {
  const digest = Buffer.from(sha256(given));
  return tokens.filter((token) => timingSafeEqual(digest, Buffer.from(sha256(token)))).length > 0;
}

/** A bearer token, or the password of Basic with any user name, which is all that a browser or Ceph can send. */
export function tokenIn(authorization: string): string | undefined {
  const [, scheme = '', credentials] = /^(bearer|basic) +(.*)$/i.exec(authorization) ?? [];
  if (credentials === undefined || scheme.toLowerCase() === 'bearer') return credentials;
  const pair = Buffer.from(credentials, 'base64').toString();
  return pair.slice(pair.indexOf(':') + 1);
}

export interface Answer {
  status: number;
  /** Anything but text is sent as JSON. */
  body: unknown;
  headers?: Record<string, string>;
}

export async function metricsAnswer(registry: Registry<RegistryContentType>): Promise<Answer> {
  return { status: 200, body: await registry.metrics(), headers: { 'content-type': registry.contentType } };
}

export type Handler = (request: IncomingMessage, url: URL) => Promise<Answer>;

/** Undefined once the body is known to be over the limit. */
export function readBody(request: IncomingMessage, maxBytes: number): Promise<Buffer | undefined> {
  if (Number(request.headers['content-length']) > maxBytes) return Promise.resolve(undefined);
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let size = 0;
    request.on('error', reject).on('end', () => resolve(Buffer.concat(chunks)));
    request.on('data', (chunk: Buffer) => {
      size += chunk.length;
      if (size > maxBytes) resolve(undefined);
      else chunks.push(chunk);
    });
  });
}

async function answerWith(handler: Handler, request: IncomingMessage): Promise<Answer> {
  const target = `http://server${request.url}`;
  if (!URL.canParse(target)) return { status: 400, body: { error: 'the path is not valid' } };
  try {
    return await handler(request, new URL(target));
  } catch (error) {
    log.error({ error: describeError(error) }, 'a request failed');
    return error instanceof Failure
      ? { status: 503, body: { error: error.message } }
      : { status: 500, body: { error: 'internal error' } };
  }
}

export interface KeyPair {
  cert: string;
  key: string;
}

export interface Certificate {
  first: KeyPair;
  /** Calls `onRenewal` with each later pair, until the signal aborts. It never rejects. */
  follow(onRenewal: (pair: KeyPair) => void, signal: AbortSignal): Promise<void>;
}

interface ServeOptions {
  address: Address;
  certificate?: Certificate | undefined;
  signal: AbortSignal;
}

/** Serves until the signal aborts, and then until the requests in flight are answered. */
export async function serve(handler: Handler, { address, certificate, signal }: ServeOptions): Promise<void> {
  const respond = async (request: IncomingMessage, response: ServerResponse) => {
    const { status, body, headers } = await answerWith(handler, request);
    const text = typeof body === 'string' ? body : `${JSON.stringify(body)}\n`;
    response.writeHead(status, {
      'content-type': typeof body === 'string' ? 'text/plain; charset=utf-8' : 'application/json',
      'content-length': Buffer.byteLength(text),
      ...(signal.aborted && { connection: 'close' }),
      ...headers,
    });
    response.end(text);
  };
  // The keep-alive timeout is longer than that of clients, so that we never close a connection just as it is reused.
  const options = { keepAliveTimeout: 120_000, requestTimeout: 30_000, headersTimeout: 20_000 };
  const secure = certificate && https.createServer({ ...options, ...certificate.first }, respond);
  const server = secure ?? http.createServer(options, respond);
  await once(server.listen(address.port, address.host), 'listening').catch((error) => {
    throw new UsageError(
      `cannot listen on ${address.host}:${address.port} (${describeError(error)}): choose another --listen`,
    );
  });
  const host = address.host.includes(':') ? `[${address.host}]` : address.host;
  log.info({ url: `${secure ? 'https' : 'http'}://${host}:${(server.address() as AddressInfo).port}` }, 'listening');
  void certificate?.follow((pair) => secure?.setSecureContext(pair), signal);

  if (!signal.aborted) await once(signal, 'abort');
  log.info('stopping once the requests in flight are answered');
  await new Promise((resolve) => server.close(resolve));
}
