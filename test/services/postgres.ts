import { appendFileSync, existsSync, writeFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import pg from 'pg';
import { uniqueName } from './aws.js';
import type { Certificates } from './certificates.js';
import { handOver } from './cleanup.js';
import { freePort, runProgram, startServer, temporaryDirectory } from './process.js';
import { findProgram } from './programs.js';

export const POSTGRES_PASSWORD = 'test-database-password';
/** A default collation other than C shows up every query that forgets that keys sort by bytes. */
export const INITDB_ARGS = ['--encoding=UTF8', '--locale=C', '--locale-provider=icu', '--icu-locale=en-US'];
export const POSTGRES_SETTINGS = { fsync: 'off', full_page_writes: 'off', max_connections: '300' };

export type Database = Awaited<ReturnType<typeof createDatabaseOn>>;
export type Postgres = Awaited<ReturnType<typeof startPostgres>>;

export const postgresUrl = (port: number) => `postgres://postgres:${POSTGRES_PASSWORD}@127.0.0.1:${port}/postgres`;

export const settingArgs = (settings: Record<string, string>) =>
  Object.entries(settings).flatMap(([name, value]) => ['-c', `${name}=${value}`]);

/** An empty database on the Postgres that all test files share. With TEST_PGBOUNCER=1, `url` goes through PgBouncer. */
export function createDatabase(): Promise<Database> {
  const { TEST_POSTGRES_URL, TEST_PGBOUNCER_URL } = process.env;
  if (!TEST_POSTGRES_URL) throw new Error('The shared Postgres exists only under vitest: use startPostgres().');
  return createDatabaseOn(TEST_POSTGRES_URL, { through: TEST_PGBOUNCER_URL });
}

interface PostgresOptions {
  /** It then accepts nothing but TLS connections. */
  tls?: Certificates;
  settings?: Record<string, string>;
  /** An existing directory in which the data outlasts the server. */
  keepIn?: string;
}

/** A Postgres of the caller's own. */
export async function startPostgres({ tls, settings, keepIn }: PostgresOptions = {}) {
  const program = await findProgram('postgres');
  const home = keepIn ?? temporaryDirectory('postgres');
  const dataDir = join(home, 'data');
  const passwordFile = join(home, 'password');
  writeFileSync(passwordFile, POSTGRES_PASSWORD);
  handOver(home, passwordFile);
  const options = { cwd: home, unprivileged: true };
  const access = ['--username=postgres', '--auth=scram-sha-256', `--pwfile=${passwordFile}`];
  if (!existsSync(dataDir))
    await runProgram(join(dirname(program), 'initdb'), [...INITDB_ARGS, ...access, '--no-sync', dataDir], options);
  if (tls) requireTls(dataDir, tls);

  const port = await freePort();
  const url = postgresUrl(port);
  const listening = { port: String(port), listen_addresses: '127.0.0.1', unix_socket_directories: '' };
  const launch = () =>
    startServer(program, ['-D', dataDir, ...settingArgs({ ...POSTGRES_SETTINGS, ...settings, ...listening })], {
      ...options,
      readyOutput: /ready to accept connections/,
      stopSignal: 'SIGINT',
      // SIGKILL would leave the backends and the shared memory behind.
      killSignal: 'SIGQUIT',
    });
  let server = await launch();

  return {
    url,
    port,
    dataDir,
    createDatabase: () => createDatabaseOn(url, { ca: tls?.ca }),
    /** Ends it as a crash would. The data stays, for `restart`. */
    kill: () => server.kill(),
    /** Stops it if it runs, and starts it on the same port and data. */
    async restart() {
      await server.stop();
      server = await launch();
    },
    /** Ends it for good, and removes its data unless that is to be kept. */
    async stop() {
      if (keepIn) return void (await server.stop());
      await server.kill();
      await rm(home, { recursive: true, force: true });
    },
  };
}

function requireTls(dataDir: string, { cert, key }: Certificates): void {
  const files = {
    'server.crt': cert,
    'server.key': key,
    'pg_hba.conf': 'hostssl all all 127.0.0.1/32 scram-sha-256\n',
  };
  for (const [name, text] of Object.entries(files)) {
    writeFileSync(join(dataDir, name), text, { mode: 0o600 });
    handOver(join(dataDir, name));
  }
  appendFileSync(join(dataDir, 'postgresql.conf'), 'ssl = on\n');
}

async function createDatabaseOn(serverUrl: string, { through = serverUrl, ca }: { through?: string; ca?: string }) {
  const name = uniqueName('test').replace('-', '_');
  // A connection for each call: none is left open to break when a test restarts the server.
  const queryAt =
    (connectionString: string) =>
    async <Row extends pg.QueryResultRow>(text: string, values?: unknown[]): Promise<Row[]> => {
      const client = new pg.Client({ connectionString, ssl: ca ? { ca } : false }).on('error', () => {});
      await client.connect();
      const results = await client.query<Row>(text, values).finally(() => client.end());
      return [results].flat().at(-1)?.rows ?? [];
    };
  const directUrl = new URL(name, serverUrl).href;
  const query = queryAt(directUrl);

  await queryAt(serverUrl)(`CREATE DATABASE ${name}`);
  const [collation] = await query("SELECT 'a' < 'B' AS linguistic");
  if (!collation?.linguistic) throw new Error('A test database must not sort text by bytes, but this one does.');

  return {
    name,
    url: new URL(name, through).href,
    /** Never through PgBouncer. */
    directUrl,
    /** The rows of the last statement. Each call has a session of its own. */
    query,
    /** Optional: databases go with their server. */
    drop: async () => void (await queryAt(serverUrl)(`DROP DATABASE IF EXISTS ${name} WITH (FORCE)`)),
  };
}
