import { setMaxListeners } from 'node:events';
import type { ChannelModel, ConfirmChannel } from 'amqplib';
import type { AmqpSettings } from '../../config/sinks.js';
import { describeError, errorCode } from '../../support/errors.js';
import { connectionCut, Link, loadClient, readTlsFiles, socketRejection, whenAborted } from '../link.js';
import { excerpt } from '../network.js';
import { Rejection } from '../sink.js';

/** How long to wait for a clean close, which avoids a warning in the broker's log, before cutting the socket. */
const GOODBYE_MS = 500;

const ACCESS_REFUSED = 403;
const NOT_FOUND = 404;
const RESOURCE_LOCKED = 405;

/** We never declare the exchange: MinIO declares it before each publish, and would fail if our options differed. */
export const NO_EXCHANGE =
  'the exchange does not exist; check amqpExchange. MinIO or the application declares it, and a restart removes one that is not durable';

/** The reply code with which the broker closed a channel. */
const replyCode = (error: unknown) => (error as { code?: unknown } | undefined)?.code;

export interface AmqpConnection {
  model: ChannelModel;
  channel: ConfirmChannel;
  /** Why the broker closed the channel, once it has. A publish learns only that it is closed. */
  failure?: Error;
  /** Why the broker takes no messages, while that lasts. */
  blocked?: string | undefined;
}

export const amqpPlace = (amqpUrl: string) => {
  const { host, pathname } = new URL(amqpUrl);
  return `${host}${pathname === '/' ? '' : pathname}`;
};

export async function amqpLink(settings: AmqpSettings): Promise<Link<AmqpConnection>> {
  const client = await loadClient(import('amqplib'), 'amqplib@2');
  const { username, password } = new URL(settings.url);
  const options = {
    ...(await readTlsFiles(settings)),
    // The client's own decoding breaks what is not ASCII.
    ...(username && {
      credentials: client.credentials.plain(decodeURIComponent(username), decodeURIComponent(password)),
    }),
    clientProperties: { connection_name: 'bucket-reconciler' },
    noDelay: true,
  };

  async function dial(life: AbortController): Promise<AmqpConnection> {
    const socket = new AbortController();
    whenAborted(life.signal, () => setTimeout(() => socket.abort(), GOODBYE_MS).unref());
    const socketOptions = { ...options, signal: socket.signal };
    const model = await client.connect(settings.url, socketOptions);
    model.on('error', () => {}).on('close', () => life.abort());
    whenAborted(life.signal, () => void model.close().catch(() => {}));
    const connection: AmqpConnection = { model, channel: await model.createConfirmChannel() };
    connection.channel.on('error', (error) => (connection.failure = error)).on('close', () => life.abort());
    // Each publish that waits for its confirm listens too.
    setMaxListeners(0, model, connection.channel);
    model.on('blocked', (reason) => (connection.blocked = reason));
    model.on('unblocked', () => (connection.blocked = undefined));
    return connection;
  }

  function explain(error: unknown): Rejection {
    const text = describeError(error);
    const said = excerpt(/with message "(.*)"/.exec(text)?.[1] ?? text);
    if (replyCode(error) === NOT_FOUND && said.includes('no exchange')) return new Rejection('transient', NO_EXCHANGE);
    if (replyCode(error) === RESOURCE_LOCKED)
      return new Rejection('transient', 'its queue still belongs to another reader; stop that one');
    if (replyCode(error) === ACCESS_REFUSED)
      return new Rejection('broken', `the user lacks a right (${said}); grant it in the broker`);
    if (typeof replyCode(error) === 'number') return new Rejection('transient', `it answered "${said}"; check its log`);
    // The client gives a failed handshake no code.
    if (text.includes('ACCESS-REFUSED'))
      return new Rejection('broken', 'it refused the login; check the user and password in amqpUrl');
    if (text.includes('Expected ConnectionOpenOk'))
      return new Rejection('broken', "it refused the virtual host; check the path of amqpUrl, and the user's rights");
    if (!errorCode(error) && /clos(e|ing)|ended/i.test(text)) return connectionCut('amqpUrl');
    return socketRejection(error, 'amqpUrl');
  }

  return new Link({ dial, explain }, settings);
}
