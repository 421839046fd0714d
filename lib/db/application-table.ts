import pLimit from 'p-limit';
import pg from 'pg';
import { required } from '../config/load.js';
import { BUCKET } from '../config/patterns.js';
import type { Pipeline, TableSettings } from '../config/pipeline.js';
import { DETAILS, type Detail, detailNamed, type Row, type RowSource, rowEtag, rowVersionId } from '../model/rows.js';
import { byKey } from '../support/collections.js';
import { unlessAborted } from '../support/concurrency.js';
import { formatDuration } from '../support/duration.js';
import { describeError, errorCode, Failure, isCertificateError, publicUrl } from '../support/errors.js';
import { type CaFile, connectorFor, readDatabaseCa } from './connection.js';

// Runs the user's query on the application's database. Every statement is in a read-only transaction of its own.

/** The table could not be asked, so nothing is known of the writes in question. */
export class TableFailure extends Failure {
  constructor(reason: string) {
    super({ code: 'table_failed', reason });
  }
}

/** The query itself is at fault. */
export class QueryError extends TableFailure {
  override readonly exitCode = 2;
}

/** The limit for all pipelines together. The database belongs to the application, so we use few connections. */
const CONNECTIONS = 4;
const LONGEST_CONNECT_MS = 10_000;
/** Postgres cancels a slow statement itself. With no reply this long after that timeout, the server is unresponsive. */
const ANSWER_SLACK_MS = 2000;
/** A random sample is drawn from this many rows, so that it ends in time on any table. */
const MOST_SAMPLED = 1_000_000;
const ROWS_A_FETCH = 5000;

/** An idle pool closes its connections, and keeps no process alive. */
function openPool(url: string, ca: CaFile | undefined, timeout: number) {
  const connector = connectorFor(url, ca);
  const pool = new pg.Pool({
    ...connector.options,
    application_name: 'bucket-reconciler',
    connectionTimeoutMillis: Math.min(timeout, LONGEST_CONNECT_MS),
    max: CONNECTIONS,
    keepAlive: true,
    allowExitOnIdle: true,
  });
  // A broken connection also fails its next query, which is where it is handled.
  pool.on('error', () => {}).on('connect', (client) => client.on('error', () => {}));
  // Callers wait here, since the pool would count that wait against the time to connect.
  const limit = pLimit(CONNECTIONS);
  return (signal: AbortSignal) =>
    new Promise<pg.PoolClient>((resolve, reject) => {
      limit(async () => {
        signal.throwIfAborted();
        const client = await connector.connect(pool);
        const { release } = client;
        await new Promise<void>((free) => {
          client.release = (destroy) => free(release(destroy));
          resolve(client);
        });
      }).catch(reject);
    });
}

const pools = new Map<string, ReturnType<typeof openPool>>();

const LOGIN = 'check the user and password in feedDatabaseUrl';
const REMEDIES: Record<string, string> = {
  '28P01': LOGIN,
  '28000': `${LOGIN}, and the server's pg_hba.conf`,
  '3D000': "correct the database's name in feedDatabaseUrl",
  '42501': 'grant the role SELECT on its tables, and USAGE on their schema',
  '42P01': "correct feedQuery, or set feedDatabaseUrl to the application's database",
  '25006': 'feedQuery may only read',
};
/** SQLSTATE classes of a statement that is wrong in itself. */
const QUERY_FAULT = /^(0A|21|22|25006|3F|42|08P01)/;
const TIMED_OUT = '57014';

function explain(error: unknown, url: string, timeout: number): TableFailure {
  const code = errorCode(error) ?? '';
  const hint = error instanceof pg.DatabaseError && error.hint ? `; ${error.hint}` : '';
  const said = describeError(error) + hint;
  const place = URL.canParse(url) ? publicUrl(url) : 'its socket';
  if (QUERY_FAULT.test(code))
    return new QueryError(
      `the query fails at ${place} (${said}): ${REMEDIES[code] ?? 'correct feedQuery, which must be one SELECT'}`,
    );
  if (code === TIMED_OUT)
    return new TableFailure(
      `the query had no answer in ${formatDuration(timeout)} at ${place} (${said}): index its key, look for a lock, or raise feedTimeout`,
    );
  const remedy =
    REMEDIES[code] ??
    (isCertificateError(error)
      ? 'name its CA with sslrootcert in feedDatabaseUrl'
      : 'check feedDatabaseUrl, and that the server is up');
  return new TableFailure(`cannot use the application's database at ${place} (${said}): ${remedy}`);
}

/** What is selected of each detail, given its column. */
const CASTS: Record<Detail, (column: string) => string> = {
  etag: (column) => `${column}::text`,
  size: (column) => `${column}::float8`,
  time: (column) => `floor(date_part('epoch', ${column}) * 1000)`,
  versionId: (column) => `${column}::text`,
};

function requireZone({ dataTypeID }: pg.FieldDef): void {
  const { TIMESTAMPTZ, TIMESTAMP } = pg.types.builtins;
  if (dataTypeID === TIMESTAMPTZ) return;
  throw new QueryError(
    dataTypeID === TIMESTAMP
      ? "the query's time has no zone: name the one that the application writes, as in \"processed_at at time zone 'UTC' as time\""
      : 'the query\'s time is no timestamptz: convert it, as in "to_timestamp(seconds) as time" or "text::timestamptz as time"',
  );
}

interface Shape {
  details: Set<Detail>;
  /** Selects the bucket's processed rows as `Cells`. More conditions may follow. */
  select: string;
  key: string;
}

type Cells = [string, string | null, number | null, number | null, string | null];

const toRow = ([key, etag, size, time, versionId]: Cells): Row => ({
  key,
  etag: rowEtag(etag),
  size,
  time,
  versionId: rowVersionId(versionId),
});

type Run = (text: string, values?: unknown[]) => Promise<pg.QueryArrayResult<Cells>>;

export class ApplicationTable implements RowSource {
  readonly name = 'the query';
  readonly isLive = true;
  readonly #pipeline: Pipeline;
  readonly #settings: TableSettings;
  readonly #signal: AbortSignal;
  #shape: Shape | undefined;

  /** It connects on first use, and needs no closing. */
  constructor(pipeline: Pipeline, settings: TableSettings, signal = new AbortController().signal) {
    this.#pipeline = pipeline;
    this.#settings = settings;
    this.#signal = signal;
  }

  async details(): Promise<ReadonlySet<Detail>> {
    return (await this.#describe()).details;
  }

  async sample(size: number, which: 'first' | 'random'): Promise<Row[]> {
    const { select } = await this.#describe();
    const random = `SELECT * FROM (${select} LIMIT ${MOST_SAMPLED}) drawn ORDER BY random()`;
    const { rows } = await this.#query(`${which === 'random' ? random : select} LIMIT ${size}`);
    return rows.map(toRow);
  }

  /** A collation may take different keys for equal, so the rows are matched again by their exact text. */
  async rowsOf(keys: readonly string[]): Promise<Map<string, Row[]>> {
    return byKey(keys.length === 0 ? [] : (await this.#lookUp('', keys)).rows.map(toRow));
  }

  async isIndexed(): Promise<boolean> {
    const marker = 'bucket-reconciler-probe';
    const { rows } = await this.#lookUp('EXPLAIN', [marker]);
    const conditions = rows.map(([line]) => line).filter((line) => line.includes(marker));
    return conditions.length > 0 && conditions.every((line) => /^\s*(Index|Recheck) Cond:/.test(line));
  }

  async *scan(prefix: string): AsyncGenerator<Row[]> {
    const { select, key } = await this.#describe();
    const { run, end } = await this.#begin('SET LOCAL cursor_tuple_fraction = 1');
    try {
      await run(`DECLARE found NO SCROLL CURSOR FOR ${select} AND starts_with(${key} COLLATE "C", $1)`, [prefix]);
      for (;;) {
        const { rows } = await run(`FETCH ${ROWS_A_FETCH} FROM found`);
        if (rows.length === 0) return;
        yield rows.map(toRow);
      }
    } finally {
      await end();
    }
  }

  /** Disables sequential scans: for a thousand keys the planner would often read a small table whole, on every page. */
  async #lookUp(verb: string, keys: readonly string[]) {
    const { select, key } = await this.#describe();
    return this.#query(`${verb} ${select} AND ${key} = ANY ($1::text[])`, [keys], 'SET LOCAL enable_seqscan = off');
  }

  async #describe(): Promise<Shape> {
    if (this.#shape) return this.#shape;
    const { bucket, pattern } = this.#pipeline;
    // The line break ends any comment on the query's last line.
    const from = `FROM (${this.#settings.query.replace(/;\s*(--[^\n']*)?\s*$/, '')}\n) q`;
    const { fields } = await this.#query(`SELECT * ${from} LIMIT 0`);
    const columnOf = ({ name }: pg.FieldDef) => `q.${pg.escapeIdentifier(name)}`;
    const [keyField, bucketField] = ['key', 'bucket'].map((wanted) =>
      fields.find(({ name }) => name.toLowerCase() === wanted),
    );
    if (!keyField) {
      const names = fields.map(({ name }) => name).join(', ');
      throw new QueryError(
        `the query has no column "key", only ${names}: name one so, as in "select object_key as key"`,
      );
    }
    if (pattern && !bucketField && !pattern.template.table?.query.includes(BUCKET))
      throw new QueryError(
        `the query serves all buckets that fit ${pattern.buckets}, so one's row would pass for another's: ` +
          `return a column "bucket", or put ${BUCKET} in the query`,
      );
    const key = `${columnOf(keyField)}::text`;
    const conditions = [
      `${key} <> ''`,
      ...(bucketField ? [`${columnOf(bucketField)}::text = ${pg.escapeLiteral(bucket)}`] : []),
    ];
    const details = new Set<Detail>();
    const cells = DETAILS.map((detail) => {
      const field = fields.find(({ name }) => detailNamed(name) === detail);
      if (!field) return 'NULL';
      details.add(detail);
      if (detail === 'time') {
        requireZone(field);
        // A row that was made before the upload has no time until it is processed.
        conditions.push(`${columnOf(field)} IS NOT NULL`);
      }
      return CASTS[detail](columnOf(field));
    });
    this.#shape = {
      details,
      key,
      select: `SELECT ${[key, ...cells].join(', ')} ${from} WHERE ${conditions.join(' AND ')}`,
    };
    return this.#shape;
  }

  async #query(text: string, values?: unknown[], setting = '') {
    const { run, end } = await this.#begin(setting);
    return run(text, values).finally(end);
  }

  /** Settings are local to the transaction, so that PgBouncer's other clients never meet them. */
  async #begin(setting: string): Promise<{ run: Run; end(): Promise<void> }> {
    const { timeout, caFile } = this.#settings;
    const signal = this.#signal;
    const url = required(this.#settings.url, 'feedDatabaseUrl');
    const fail = (error: unknown) => Promise.reject(signal.aborted ? signal.reason : explain(error, url, timeout));
    const ca = pools.has(url) ? undefined : await readDatabaseCa(caFile);
    const connect = pools.get(url) ?? openPool(url, ca, timeout);
    pools.set(url, connect);
    const client = await connect(signal).catch(fail);
    let isSound = true;
    function send(config: pg.QueryConfig & { queryMode?: 'extended' }) {
      const query = { ...config, rowMode: 'array', query_timeout: timeout + ANSWER_SLACK_MS } as pg.QueryArrayConfig;
      return unlessAborted(signal, client.query<Cells>(query)).catch((error) => {
        isSound = false;
        return fail(error);
      });
    }
    async function end(): Promise<void> {
      if (isSound) await send({ text: 'ROLLBACK' }).catch(() => {});
      client.release(!isSound);
    }
    await send({
      text: `BEGIN READ ONLY; SET LOCAL statement_timeout = ${Math.ceil(timeout)}; SET LOCAL jit = off; ${setting}`,
    }).catch((error) => end().then(() => Promise.reject(error)));
    // The extended protocol takes one statement, so no query can end the transaction and go on outside it.
    return { run: (text, values) => send({ text, values, queryMode: 'extended' }), end };
  }
}
