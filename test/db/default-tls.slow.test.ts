import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { sql } from 'kysely';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { type Database, openDatabase, row } from '../../lib/db/database.js';
import { createCertificates } from '../services/certificates.js';
import { startPgBouncer } from '../services/pgbouncer.js';
import { createDatabase, type Postgres, startPostgres } from '../services/postgres.js';
import { freePort, temporaryDirectory } from '../services/process.js';

// What happens when no TLS setting is given. tls.slow.test.ts has the explicit modes.

let postgres: Postgres;
beforeAll(async () => {
  postgres = await startPostgres({ tls: await createCertificates() });
});
afterAll(() => postgres.stop());

async function admit(type: 'host' | 'hostssl' | 'hostnossl', method = 'scram-sha-256'): Promise<void> {
  writeFileSync(join(postgres.dataDir, 'pg_hba.conf'), `${type} all all 127.0.0.1/32 ${method}\n`);
  await postgres.restart();
}

/** A pool whose connections are counted on their way to the server. With `socketDir`, it uses a Unix socket. */
async function countedPool(serverUrl: string, socketDir?: string) {
  const url = new URL(serverUrl);
  const serverPort = Number(url.port);
  let attempts = 0;
  const proxy = createServer((client) => {
    attempts++;
    const server = connect(serverPort, '127.0.0.1').on('error', () => client.destroy());
    client
      .on('error', () => server.destroy())
      .pipe(server)
      .pipe(client);
  });
  url.port = String(await freePort());
  if (socketDir) url.searchParams.set('host', socketDir);
  const address = socketDir
    ? { path: join(socketDir, `.s.PGSQL.${url.port}`) }
    : { host: '127.0.0.1', port: Number(url.port) };
  await once(proxy.listen(address), 'listening');
  const db = await openDatabase({ databaseUrl: url.href });
  onTestFinished(async () => {
    await db.destroy();
    proxy.close();
  });
  return { db, attempts: () => attempts };
}

const isEncrypted = async (db: Database) =>
  (await row(db, sql<{ ssl: boolean }>`SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()`)).ssl;

/** Needs four connections at once. */
const fourAtOnce = (db: Database) => Promise.all([1, 2, 3, 4].map(() => isEncrypted(db)));

test('a server that offers TLS and plain text gets TLS, whatever its certificate', async () => {
  await admit('host');
  const { db, attempts } = await countedPool(postgres.url);
  expect([await fourAtOnce(db), attempts()]).toEqual([[true, true, true, true], 4]);
});

test('a server without TLS gets plain text on the same connection, and so does PgBouncer', async () => {
  const { directUrl } = await createDatabase();
  const pgbouncer = await startPgBouncer(directUrl);
  onTestFinished(() => pgbouncer.stop());
  for (const url of [directUrl, pgbouncer.url]) {
    const { db, attempts } = await countedPool(url);
    expect([await fourAtOnce(db), attempts()]).toEqual([[false, false, false, false], 4]);
  }
});

test('TLS is not asked for on a Unix socket', async () => {
  await admit('host');
  const { db } = await countedPool(postgres.url, temporaryDirectory('socket'));
  expect(await isEncrypted(db)).toBe(false);
});

test('a pg_hba.conf that admits only plain text costs one more attempt, and TLS returns when it is demanded', async () => {
  await admit('hostnossl');
  const { db, attempts } = await countedPool(postgres.url);
  expect(await isEncrypted(db)).toBe(false);
  expect([await fourAtOnce(db), attempts()]).toEqual([[false, false, false, false], 5]);

  await admit('hostssl');
  expect(await fourAtOnce(db)).toEqual([true, true, true, true]);
});

test('a wrong password is not tried again in plain text', async () => {
  await admit('host', 'password');
  const { db, attempts } = await countedPool(postgres.url.replace('@', 'wrong@'));
  await expect(isEncrypted(db)).rejects.toThrow('check the user and password');
  expect(attempts()).toBe(1);
});

test('when pg_hba.conf admits neither, the error is that of the encrypted attempt', async () => {
  await admit('host', 'reject');
  const { db } = await countedPool(postgres.url);
  await expect(isEncrypted(db)).rejects.toThrow(/SSL encryption.*pg_hba\.conf/);
});
