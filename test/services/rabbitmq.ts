import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type ConfirmChannel, connect } from 'amqplib';
import { uniqueName } from './aws.js';
import { freePort, startServer, temporaryDirectory } from './process.js';
import { findProgram } from './programs.js';

export type Rabbit = Awaited<ReturnType<typeof startRabbit>>;

const [USER, PASSWORD] = ['tester', 'pä/ss-SECRET'];

/** One node, with a port mapper of its own: the one that it would start listens on every address, and outlives it. */
export async function startRabbit() {
  const [program, epmd] = [await findProgram('rabbitmq-server'), await findProgram('epmd')];
  const [port, mapperPort, managementPort] = [await freePort(), await freePort(), await freePort()];
  const home = temporaryDirectory('rabbitmq');
  const file = (name: string, content: string) => {
    writeFileSync(join(home, name), content);
    return join(home, name);
  };
  const settings = [
    `listeners.tcp.1 = 127.0.0.1:${port}`,
    'max_message_size = 100000',
    'management.tcp.ip = 127.0.0.1',
    `management.tcp.port = ${managementPort}`,
    '',
  ].join('\n');
  const login = `[{rabbit, [{default_user, <<"${USER}">>}, {default_pass, <<${[...Buffer.from(PASSWORD)]}>>}]}].`;
  const env = {
    HOME: home,
    LANG: 'C.UTF-8',
    ERL_EPMD_ADDRESS: '127.0.0.1',
    ERL_EPMD_PORT: String(mapperPort),
    ERL_AFLAGS: '-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}',
    // With this, the script becomes the server, which then gets the signals.
    RABBITMQ_ALLOW_INPUT: 'true',
    // A node that starts without a name tries its port on every address.
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS:
      '-sname rabbit@localhost -noinput +S 1 +sbwt none +sbwtdcpu none +sbwtdio none',
    RABBITMQ_NODENAME: 'rabbit@localhost',
    RABBITMQ_CONF_ENV_FILE: file('rabbitmq-env.conf', ''),
    RABBITMQ_CONFIG_FILE: file('rabbitmq.conf', settings),
    RABBITMQ_ADVANCED_CONFIG_FILE: file('advanced.config', login),
    RABBITMQ_ENABLED_PLUGINS_FILE: file('plugins', '[rabbitmq_random_exchange, rabbitmq_management].'),
    RABBITMQ_MNESIA_BASE: join(home, 'data'),
    RABBITMQ_LOG_BASE: home,
    RABBITMQ_LOGS: '-',
  };
  const mapper = await startServer(epmd, ['-d'], { env, readyOutput: /epmd running/ });
  const launch = () => startServer(program, [], { env, cwd: home, readyOutput: /Server startup complete/ });
  let server = await launch();
  const urlAt = (at: number, scheme = 'amqp') => `${scheme}://${USER}:${encodeURIComponent(PASSWORD)}@127.0.0.1:${at}`;

  async function withChannel<T>(work: (channel: ConfirmChannel) => Promise<T>): Promise<T> {
    const connection = await connect(
      { hostname: '127.0.0.1', port, username: USER, password: PASSWORD },
      { noDelay: true },
    );
    const channel = await connection.createConfirmChannel();
    return work(channel.on('error', () => {})).finally(() => connection.close());
  }

  const managementUrl = `http://127.0.0.1:${managementPort}`;

  /** A call of the management API, as the administrator. */
  async function manage(method: string, path: string, body?: object) {
    const reply = await fetch(`${managementUrl}/api/${path}`, {
      method,
      headers: {
        authorization: `Basic ${Buffer.from(`${USER}:${PASSWORD}`).toString('base64')}`,
        'content-type': 'application/json',
      },
      body: body && JSON.stringify(body),
    });
    const text = await reply.text();
    if (!reply.ok) throw new Error(`${method} ${path}: ${text}`);
    return text && JSON.parse(text);
  }

  return {
    port,
    managementUrl,
    manage,
    url: urlAt(port),
    urlAt,
    withChannel,
    /** An application's queue, bound to an exchange of the same name with the key `events`. */
    async createQueue({ type = 'direct', durable = true, ...options } = {}) {
      const name = uniqueName('events');
      await withChannel(async (channel) => {
        await channel.assertExchange(name, type, { durable });
        await channel.assertQueue(name, options);
        await channel.bindQueue(name, name, 'events');
      });
      const received = [];
      return {
        name,
        /** As MinIO does, it takes no notice of what the broker refuses or cannot route. */
        publish: (bodies: string[]) =>
          withChannel(async (channel) => {
            for (const body of bodies) channel.publish(name, 'events', Buffer.from(body));
            await channel.waitForConfirms().catch(() => {});
          }),
        /** All that it has ever received. */
        messages: () =>
          withChannel(async (channel) => {
            for (;;) {
              const message = await channel.get(name, { noAck: true });
              if (!message) return [...received];
              const { contentType, headers, deliveryMode } = message.properties;
              const { routingKey } = message.fields;
              received.push({ body: message.content.toString(), routingKey, contentType, headers, deliveryMode });
            }
          }),
      };
    },
    /** The data stays, for `start`. */
    stop: () => server.stop(),
    async start() {
      server = await launch();
    },
    end: () => Promise.all([server.kill(), mapper.kill()]),
  };
}
