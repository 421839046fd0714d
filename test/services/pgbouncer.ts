import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { handOver } from './cleanup.js';
import { freePort, startServer, temporaryDirectory } from './process.js';
import { findProgram } from './programs.js';

/** A PgBouncer in transaction mode before every database of a server. `url` is `postgresUrl` by way of it. */
export async function startPgBouncer(postgresUrl: string) {
  const program = await findProgram('pgbouncer');
  const url = new URL(postgresUrl);
  const port = await freePort();
  const cwd = temporaryDirectory('pgbouncer');
  const [users, settings] = [join(cwd, 'users.txt'), join(cwd, 'pgbouncer.ini')];
  writeFileSync(users, `"${url.username}" "${url.password}"\n`);
  writeFileSync(
    settings,
    `[databases]
* = host=${url.hostname} port=${url.port}

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = ${users}
auth_user = ${url.username}
pool_mode = transaction
max_client_conn = 500
; Session state is wiped after each transaction, so code that relies on it fails every time and not by chance.
server_reset_query_always = 1
; Every test has a database of its own, whose connections must not pile up.
server_idle_timeout = 5
log_connections = 0
log_disconnections = 0
`,
  );
  handOver(cwd, users, settings);
  const server = await startServer(program, [settings], { cwd, unprivileged: true, readyOutput: /process up/ });
  url.port = String(port);
  return { url: url.href, port, stop: () => server.kill() };
}
