import { copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { run } from '../services/binary.js';
import { type Certificates, createCertificates } from '../services/certificates.js';
import { createDatabase, type Postgres, startPostgres } from '../services/postgres.js';
import { temporaryDirectory } from '../services/process.js';

let tls: Certificates;
let stranger: Certificates;
let postgres: Postgres;
let plainUrl: string;

beforeAll(async () => {
  [tls, stranger] = await Promise.all([createCertificates(), createCertificates()]);
  postgres = await startPostgres({ tls });
  plainUrl = (await createDatabase()).url;
});
afterAll(() => postgres.stop());

/** All that the command wrote to stderr. */
async function connect(url: string, query: string, env = {}) {
  const { code, stderr } = await run(['migrate'], { env: { DATABASE_URL: `${url}?${query}`, ...env } });
  expect(code === 0, stderr).toBe(stderr === '');
  return stderr;
}

const UNTRUSTED = /^error: [^\n]*certificate[^\n]*set RECONCILER_DATABASE_CA_FILE\n$/;
const WRONG_NAME = /^error: [^\n]*use a host name that its certificate has[^\n]*\n$/;
const NO_TLS = /^error: [^\n]*does not support SSL[^\n]*\n$/;
const UNENCRYPTED = /^error: [^\n]*no encryption[^\n]*\n$/;
/** Loopback, by a name that the certificate lacks. */
const OTHER_NAME = 'host=127.1';

const withCa = (file = tls.caFile) => ({ RECONCILER_DATABASE_CA_FILE: file });

test.each(['allow', 'prefer', 'require', 'verify-ca', 'verify-full'])(
  'sslmode=%s demands TLS, a trusted chain and the host name, and prints no warning',
  async (mode) => {
    const rooted = `sslmode=${mode}&sslrootcert=${tls.caFile}`;
    expect(await connect(postgres.url, rooted)).toBe('');
    expect(await connect(postgres.url, `sslmode=${mode}`)).toMatch(UNTRUSTED);
    expect(await connect(postgres.url, `${rooted}&${OTHER_NAME}`)).toMatch(WRONG_NAME);
    expect(await connect(plainUrl, `sslmode=${mode}`)).toMatch(NO_TLS);
  },
);

test('with no TLS setting it encrypts if it can, and verifies nothing', async () => {
  for (const query of ['', OTHER_NAME, 'sslmode=', 'ssl=', 'uselibpqcompat=true'])
    expect(await connect(postgres.url, query, { PGSSLMODE: '' })).toBe('');
  expect(await connect(plainUrl, '')).toBe('');
});

test('there is no TLS when it is turned off, and no plain text when it is asked for', async () => {
  for (const query of ['sslmode=disable', 'ssl=0']) expect(await connect(postgres.url, query)).toMatch(UNENCRYPTED);
  expect(await connect(postgres.url, '', { PGSSLMODE: 'disable' })).toMatch(UNENCRYPTED);
  expect(await connect(postgres.url, '', { PGSSLMODE: 'require' })).toMatch(UNTRUSTED);
  for (const query of ['ssl=true', 'sslmode=no-verify', `sslrootcert=${tls.caFile}`, `sslcert=${tls.certFile}`])
    expect(await connect(plainUrl, query)).toMatch(NO_TLS);
  for (const env of [{ PGSSLMODE: 'no-verify' }, withCa()]) expect(await connect(plainUrl, '', env)).toMatch(NO_TLS);
});

test('less is verified only on request', async () => {
  for (const query of ['sslmode=no-verify', 'sslmode=require&uselibpqcompat=true'])
    expect(await connect(postgres.url, `${query}&${OTHER_NAME}`)).toBe('');
  const chainOnly = `uselibpqcompat=true&sslmode=verify-ca&${OTHER_NAME}&sslrootcert=`;
  expect(await connect(postgres.url, chainOnly + tls.caFile)).toBe('');
  expect(await connect(postgres.url, chainOnly + stranger.caFile)).toMatch(UNTRUSTED);
});

test.each(['', 'sslmode=disable', 'sslmode=no-verify', 'ssl=0', 'uselibpqcompat=true&sslmode=require'])(
  'databaseCaFile verifies in full, with and without a client certificate, in spite of "%s"',
  async (mode) => {
    for (const query of [mode, `sslcert=${tls.certFile}&sslkey=${tls.keyFile}&${mode}`]) {
      expect(await connect(postgres.url, query, withCa())).toBe('');
      expect(await connect(postgres.url, query, withCa(stranger.caFile))).toMatch(UNTRUSTED);
      expect(await connect(postgres.url, `${OTHER_NAME}&${query}`, withCa())).toMatch(WRONG_NAME);
    }
  },
);

test('databaseCaFile beats sslrootcert, wherever the file lies', async () => {
  const file = join(temporaryDirectory('ca'), 'a b&c+é#.pem');
  copyFileSync(tls.caFile, file);
  for (const more of ['', `&sslcert=${tls.certFile}&sslkey=${tls.keyFile}#note`])
    expect(await connect(postgres.url, `sslrootcert=${stranger.caFile}${more}`, withCa(file))).toBe('');
});

test('a server that demands a client certificate gets it, beside databaseCaFile', async () => {
  const strict = await startPostgres({ tls, settings: { ssl_ca_file: 'server.crt' } });
  try {
    // The file that the server already owns becomes a chain, which serves as its roots too.
    const [chain, hba] = ['server.crt', 'pg_hba.conf'].map((name) => join(strict.dataDir, name));
    writeFileSync(chain, tls.cert + tls.ca);
    writeFileSync(hba, readFileSync(hba, 'utf8').replace('\n', ' clientcert=verify-ca\n'));
    await strict.restart();
    expect(await connect(strict.url, '', withCa())).toMatch(/requires a valid client certificate/);
    expect(await connect(strict.url, `sslcert=${tls.certFile}&sslkey=${tls.keyFile}`, withCa())).toBe('');
  } finally {
    await strict.stop();
  }
});
