import type { JetStreamClient, JetStreamManager, StreamInfo } from '@nats-io/jetstream';
import type { ConnectionOptions, NatsConnection } from '@nats-io/transport-node';
import type { NatsSettings } from '../../config/sinks.js';
import { UsageError } from '../../support/errors.js';
import { LONGEST_TIMER_MS } from '../../support/timing.js';
import { causesOf, connectionCut, Link, loadClient, readTlsFiles, socketRejection, whenAborted } from '../link.js';
import { excerpt, limitsOf } from '../network.js';
import { READER_PREFIX } from '../reader.js';
import { Rejection } from '../sink.js';

type Client = typeof import('@nats-io/transport-node');

function loginOf(client: Client, { username, password }: URL, secret: string | undefined): ConnectionOptions {
  if (!secret) {
    const user = decodeURIComponent(username);
    const pass = decodeURIComponent(password);
    return pass ? { user, pass } : user ? { token: user } : {};
  }
  const seed = /^\s*(SU[A-Z2-7]{56})\s*$/m.exec(secret)?.[1];
  const jwt = /^\s*(eyJ[\w-]+\.[\w-]+\.[\w-]+)\s*$/m.exec(secret)?.[1];
  if (!seed) throw new UsageError("natsCredentials holds no user's NKey seed: give a .creds file's content, or a seed");
  const bytes = Buffer.from(seed);
  return { authenticator: jwt ? client.jwtAuthenticator(jwt, bytes) : client.nkeyAuthenticator(bytes) };
}

/** The user lacks the right to a subject. */
export class Forbidden extends Rejection {}
/** Nothing listens on a request's subject. */
export class NoResponders extends Rejection {}

export interface Nats {
  connection: NatsConnection;
  js: JetStreamClient;
  manager: JetStreamManager;
}

const PACKAGES = '@nats-io/transport-node@3.3 @nats-io/jetstream@3.3';

const STREAM_NOT_FOUND = 10059;
export const CONSUMER_NOT_FOUND = 10014;
const TOO_LARGE = 10054;
const STORE_FAILED = 10077;

/** A `catch` handler that turns the JetStream error with this code into undefined. */
export const unlessCode = (code: number) => (error: unknown) =>
  (error as { code?: unknown }).code === code ? undefined : Promise.reject(error);

function jetStreamRejection({
  code,
  status,
  message,
}: {
  code?: number;
  status?: unknown;
  message: string;
}): Rejection {
  const said = excerpt(message);
  if (code === TOO_LARGE) return new Rejection('refused', "the message is over the stream's max_msg_size; raise that");
  if (code === STORE_FAILED && message.startsWith('maximum'))
    return new Rejection('throttled', `the stream is full (${said}); raise its limit, or let its consumer catch up`);
  return new Rejection(status === 429 ? 'throttled' : 'transient', `JetStream answered "${said}"; check the stream`);
}

export async function natsLink(settings: NatsSettings): Promise<Link<Nats>> {
  const client = await loadClient(import('@nats-io/transport-node'), PACKAGES);
  const jetStream = await loadClient(import('@nats-io/jetstream'), PACKAGES);
  const { errors } = client;
  const url = new URL(settings.url);
  const files = await readTlsFiles(settings);
  const handshakeFirst = settings.tlsFirst;
  // Without `host`, a certificate for an IP address would be checked against "localhost".
  const tls = { ...files, handshakeFirst, host: url.hostname.replace(/[[\]]/g, '') };
  const options: ConnectionOptions = {
    ...loginOf(client, url, settings.credentials),
    ...((url.protocol === 'tls:' || handshakeFirst || files.ca || files.cert) && { tls }),
    servers: url.host,
    name: 'bucket-reconciler',
    reconnect: false,
    // Longer than the caller's time limit, so that the caller's error, which names the setting, comes first.
    timeout: Math.min(limitsOf(settings).timeoutMs + 100, LONGEST_TIMER_MS),
  };

  async function dial(life: AbortController): Promise<Nats> {
    const connection = await client.connect(options);
    void connection.closed().then(() => life.abort());
    whenAborted(life.signal, () => void connection.close().catch(() => {}));
    // The caller has the time limit.
    const api = { apiPrefix: settings.apiPrefix, timeout: LONGEST_TIMER_MS };
    const manager = await jetStream.jetstreamManager(connection, { ...api, checkAPI: false });
    return { connection, js: jetStream.jetstream(connection, api), manager };
  }

  function explain(error: unknown): Rejection {
    for (const cause of causesOf(error)) {
      if (cause instanceof errors.AuthorizationError || cause instanceof errors.UserAuthenticationExpiredError)
        return new Rejection('broken', 'it refused the login; check the user or token in natsUrl, or natsCredentials');
      if (cause instanceof errors.PermissionViolationError)
        return new Forbidden('broken', `the user lacks a right: ${excerpt(cause.message)}; grant it in NATS`);
      if (cause instanceof errors.NoRespondersError)
        return new NoResponders(
          'transient',
          'JetStream does not answer; check natsApiPrefix, and that it is on for this account',
        );
      if (cause instanceof errors.InvalidArgumentError && cause.message.includes('max_payload'))
        return new Rejection('refused', "the message is over the server's max_payload; raise that");
    }
    // The client exports only some of these classes.
    if (error instanceof Error && /^(JetStream|Stream|Consumer)\w+$/.test(error.name)) return jetStreamRejection(error);
    if (error instanceof errors.ConnectionError && error.message.includes("support 'tls'"))
      return new Rejection('broken', 'it offers no TLS; use nats:// in natsUrl, and none of the TLS settings');
    const isCut = error instanceof errors.ClosedConnectionError || error instanceof errors.RequestError;
    return isCut ? connectionCut('natsUrl') : socketRejection(error, 'natsUrl');
  }

  return new Link({ dial, explain }, settings);
}

export const noStream = (subject: string) =>
  new Rejection(
    'transient',
    `no JetStream stream takes the subject ${subject}; create one, or set natsJetstream to false for core NATS`,
  );

function takes(filter: string, subject: string): boolean {
  const wanted = filter.split('.');
  const tokens = subject.split('.');
  const fitsLength = wanted.at(-1) === '>' ? tokens.length >= wanted.length : tokens.length === wanted.length;
  return fitsLength && wanted.every((token, index) => ['*', '>', tokens[index]].includes(token));
}

/** When the oldest of the application's consumers of the subject was made, by the server's clock. Infinity if it has none. */
async function applicationSince({ manager }: Nats, stream: string, subject: string): Promise<number> {
  let since = Infinity;
  for await (const { name, config, created } of manager.consumers.list(stream)) {
    const filters = config.filter_subjects ?? [config.filter_subject || '>'];
    if (!name.startsWith(READER_PREFIX) && filters.some((filter) => takes(filter, subject)))
      since = Math.min(since, Date.parse(created));
  }
  return since;
}

export interface KeepingStream extends StreamInfo {
  /** A message older than this may be kept only for our own consumer, and not for the application. */
  keepsSince: number;
}

/** Finds the subject's stream. Throws if the stream would acknowledge a message without keeping it for an application. */
export async function findKeepingStream(nats: Nats, subject: string): Promise<KeepingStream> {
  const name = await nats.manager.streams.find(subject).catch(unlessCode(STREAM_NOT_FOUND));
  if (!name) throw noStream(subject);
  const stream = await nats.manager.streams.info(name);
  const keepsSince = stream.config.retention === 'interest' ? await applicationSince(nats, name, subject) : -Infinity;
  if (keepsSince === Infinity) {
    throw new Rejection(
      'transient',
      `stream ${name} has interest retention and no consumer of ${subject}, so it keeps nothing; start the application's consumer`,
    );
  }
  return { ...stream, keepsSince };
}
