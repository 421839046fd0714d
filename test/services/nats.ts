import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type ConnectionOptions, connect } from '@nats-io/transport-node';
import { uniqueName } from './aws.js';
import { freePort, startServer, temporaryDirectory } from './process.js';
import { findProgram } from './programs.js';

export type Nats = Awaited<ReturnType<typeof startNats>>;

/** A server with JetStream. `config` is added to its file and `jetstream` to that block, and `login` is how the test itself gets in. */
export async function startNats(config = '', login: ConnectionOptions = {}, jetstream = '') {
  const [program, port, home] = [await findProgram('nats-server'), await freePort(), temporaryDirectory('nats')];
  const file = join(home, 'nats.conf');
  writeFileSync(file, `listen: 127.0.0.1:${port}\njetstream { store_dir: "${home}"\n${jetstream} }\n${config}`);
  const launch = () => startServer(program, ['-c', file], { readyOutput: /Server is ready/ });
  let server = await launch();
  const client = () => connect({ servers: `127.0.0.1:${port}`, reconnect: false, ...login });

  async function api(call: string, body?: object) {
    const connection = await client();
    const reply = await connection
      .request(`$JS.API.${call}`, body ? JSON.stringify(body) : '', { timeout: 60_000 })
      .finally(() => connection.close());
    return reply.json();
  }

  return {
    port,
    url: `nats://127.0.0.1:${port}`,
    client,
    api,
    async createStream(settings = {}) {
      const name = uniqueName('stream');
      const subject = `${name}.events`;
      const { error } = await api(`STREAM.CREATE.${name}`, { name, subjects: [`${name}.>`], ...settings });
      if (error) throw new Error(error.description);
      return {
        name,
        subject,
        async publish(bodies: string[], to = subject) {
          const connection = await client();
          await Promise.all(bodies.map((body) => connection.request(to, body, { timeout: 60_000 })));
          await connection.close();
        },
        /** All that it keeps. */
        async messages() {
          const { state } = await api(`STREAM.INFO.${name}`);
          const kept = [];
          for (let seq = state.first_seq; kept.length < state.messages; seq++) {
            const { data, hdrs, subject } = (await api(`STREAM.MSG.GET.${name}`, { seq })).message;
            kept.push({ body: Buffer.from(data, 'base64').toString(), subject, headers: hdrs });
          }
          return kept;
        },
      };
    },
    /** The data stays, for `start`. */
    stop: () => server.stop(),
    async start() {
      server = await launch();
    },
  };
}
