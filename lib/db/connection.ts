import type { Duplex } from 'node:stream';
import pg from 'pg';
import { readCaFile } from '../support/text-file.js';

// How one connection to Postgres is made. The pool and its errors are in database.ts.

export interface CaFile {
  file: string;
  pem: string;
}

export async function readDatabaseCa(file: string | undefined): Promise<CaFile | undefined> {
  const pem = await readCaFile(file, 'databaseCaFile');
  return file && pem ? { file, pem } : undefined;
}

/** Of two parameters of one name, the driver takes the later. */
const withParameters = (url: string, more: string) => `${url}${url.includes('?') ? '&' : '?'}${more}`;

const parametersOf = (url: string) => Object.fromEntries(new URLSearchParams(/\?.*/.exec(url)?.[0]));

/** The driver treats these modes as `verify-full`, but prints a long warning that its next major version will not. */
const VERIFIED_MODES = ['prefer', 'require', 'verify-ca'];

/** Where to connect, and what to verify. A CA file means full verification, whatever the URL says. */
function explicitTls(url: string, ca: CaFile | undefined): pg.PoolConfig {
  if (!ca) {
    const { sslmode = '', uselibpqcompat } = parametersOf(url);
    const isVerified = VERIFIED_MODES.includes(sslmode) && uselibpqcompat !== 'true';
    return { connectionString: isVerified ? withParameters(url, 'sslmode=verify-full') : url };
  }
  const rest = url.replace(/(?<=[?&])(sslmode|ssl|sslrootcert)=[^&]*&?/g, '');
  if (!/[?&]ssl/.test(rest)) return { connectionString: rest, ssl: { ca: ca.pem } };
  // Any TLS parameter in the URL, such as sslcert, makes the driver drop a CA that is given beside it.
  const file = ca.file.split('/').map(encodeURIComponent).join('/');
  return { connectionString: withParameters(rest, `sslmode=verify-full&sslrootcert=${file}`) };
}

function hasTlsSetting(url: string): boolean {
  const { PGSSLMODE, PGSSLNEGOTIATION } = process.env;
  const { ssl, sslmode, sslrootcert, sslcert, sslkey, sslnegotiation } = parametersOf(url);
  const isDirect = (sslnegotiation || PGSSLNEGOTIATION) === 'direct';
  return isDirect || [ssl, sslmode, sslrootcert, sslcert, sslkey, PGSSLMODE].some(Boolean);
}

/** pg_hba.conf admits no connection of this kind. A failed login has the same code at times, but another routine. */
const isHbaRefusal = (error: unknown) =>
  error instanceof pg.DatabaseError && error.code === '28000' && error.routine === 'ClientAuthentication';

/** Methods missing from the driver's types. They are safe to use, since the tested release of the driver is bundled. */
interface DriverConnection extends pg.Connection {
  startup(parameters: Record<string, string>): void;
  requestSsl(): void;
  attachListeners(stream: Duplex): void;
}

/**
 * The driver parses a non-ISO time as null, and with daylight saving time a day is not always 24 hours. PgBouncer
 * accepts both settings as startup parameters and applies them to each server connection, but refuses `options`.
 */
const TIME_SETTINGS = { DateStyle: 'ISO, MDY', TimeZone: 'UTC' };

class Client extends pg.Client {
  constructor(config?: pg.ClientConfig) {
    super(config);
    const connection = this.connection as DriverConnection;
    const startup = connection.startup.bind(connection);
    connection.startup = (parameters) => startup({ ...parameters, ...TIME_SETTINGS });
  }
}

/** How long a pool goes without TLS after pg_hba.conf refused it, before it asks again. */
const TLS_REFUSAL_MS = 300_000;

/** A client class for one pool, with libpq's `prefer`, which the driver lacks: TLS unless the server declines it. */
function preferringTls() {
  let plainUntil = 0;
  return class extends Client {
    constructor(config?: pg.ClientConfig) {
      super(config);
      const connection = this.connection as DriverConnection;
      const socket = connection.stream;
      const requestSsl = connection.requestSsl.bind(connection);
      const goOnInPlainText = () => {
        connection.attachListeners(socket);
        // The driver's cue to send the startup message.
        connection.emit('sslconnect');
      };
      connection.requestSsl = () => {
        // The driver's listener disconnects if the server declines TLS, though the protocol allows plain text to follow.
        const [startTls] = socket.listeners('data');
        socket.removeAllListeners('data');
        if (this.host.startsWith('/') || performance.now() < plainUntil) return goOnInPlainText();
        socket.once('data', (answer: Buffer) => (answer.toString() === 'N' ? goOnInPlainText() : startTls?.(answer)));
        requestSsl();
      };
      connection.once('errorMessage', (error) => {
        const isEncrypted = connection.stream !== socket;
        if (isHbaRefusal(error)) plainUntil = isEncrypted ? performance.now() + TLS_REFUSAL_MS : 0;
      });
    }
  };
}

/** After a refusal by pg_hba.conf, the next client of `preferringTls` tries the other kind of connection. */
async function connectEitherWay(pool: pg.Pool): Promise<pg.PoolClient> {
  try {
    return await pool.connect();
  } catch (first) {
    if (!isHbaRefusal(first)) throw first;
    return pool.connect().catch((second) => Promise.reject(isHbaRefusal(second) ? first : second));
  }
}

interface Connector {
  options: pg.PoolConfig;
  /** Takes a client from the one pool that has these options. */
  connect(pool: pg.Pool): Promise<pg.PoolClient>;
}

/** With no TLS setting, uses unverified TLS if available, as psql does. With a TLS setting, there is no fallback. */
export function connectorFor(given: string, ca: CaFile | undefined): Connector {
  const url = given.replace(/#.*/, '');
  if (ca || hasTlsSetting(url))
    return { options: { ...explicitTls(url, ca), Client }, connect: (pool) => pool.connect() };
  // An empty `ssl=` would replace the option beside it.
  const connectionString = url.replace(/(?<=[?&])ssl=?(&|$)/g, '');
  return {
    options: { connectionString, ssl: { rejectUnauthorized: false }, Client: preferringTls() },
    connect: connectEitherWay,
  };
}
