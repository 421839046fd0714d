import { afterAll, beforeAll, expect, onTestFinished } from 'vitest';
import { run, start } from '../services/binary.js';
import { type Store, sharedMinio } from '../services/minio.js';
import { createDatabase, type Database } from '../services/postgres.js';
import { type Sqs, startSqs } from '../services/sqs.js';
import { markFed } from './fed.js';

type Env = Record<string, string | undefined>;

export type CliFixture = Awaited<ReturnType<ReturnType<typeof useCliFixtures>>>;

export interface CliFixtureOptions {
  store?: Store;
  db?: Database;
  versioned?: boolean;
  env?: Env;
  /** False leaves the database empty, for the first command to migrate, and so coverage has not started. */
  register?: boolean;
  /** False leaves a registered pipeline's ledger as new, with no event ever. */
  fed?: boolean;
}

/** Call once in a test file. Gives a function that sets up a bucket, a database and a queue, with no grace. */
export function useCliFixtures() {
  let sqs: Sqs;
  beforeAll(async () => {
    sqs = await startSqs();
  });
  afterAll(() => sqs.stop());

  return async function cliFixture({
    store = sharedMinio(),
    versioned = false,
    register = true,
    fed = register,
    ...options
  }: CliFixtureOptions = {}) {
    const [db, bucket, queue] = await Promise.all([
      options.db ?? createDatabase(),
      store.createBucket(undefined, { versioned }),
      sqs.createQueue(),
    ]);
    const env: Env = {
      ...store.env,
      S3_BUCKET: bucket,
      DATABASE_URL: db.url,
      QUEUE_URL: queue.url,
      RECONCILER_GRACE: '0s',
      ...(!register && { RECONCILER_MIGRATE: 'true' }),
      ...options.env,
    };
    const cli = (args: string[], more: Env = {}, stdin?: string) => run(args, { env: { ...env, ...more }, stdin });
    /** Ends with the test. */
    const launch = (args: string[], more: Env = {}) => {
      const child = start(args, { env: { ...env, ...more } });
      onTestFinished(() => child.kill());
      return child;
    };
    if (register) expect(await cli(['migrate'])).toMatchObject({ code: 0 });
    if (fed) await markFed(db);

    return {
      store,
      sqs,
      db,
      bucket,
      queue,
      env,
      cli,
      launch,
      put: (key: string, content = 'x', headers: Record<string, string> = {}) =>
        store.client.putObject(bucket, key, Buffer.from(content), Buffer.byteLength(content), headers),
      /** Writes as MinIO's replication does, with the modification time of a source. */
      async putBackDated(key: string, time: Date) {
        const headers = { 'X-Minio-Source-Mtime': time.toISOString() };
        await store.client.makeRequestAsyncOmit({ method: 'PUT', bucketName: bucket, objectName: key, headers }, 'x');
      },
      remove: (key: string, versionId?: string) =>
        store.client.removeObject(bucket, key, versionId ? { versionId } : {}),
      /** One run's summary, with its exit code. */
      async reconcile(args: string[] = [], more: Env = {}) {
        const { code, stdout, stderr } = await cli(['reconcile', '--json', ...args], more);
        if (!stdout) throw new Error(`reconcile printed no summary: ${stderr}`);
        return { ...JSON.parse(stdout).pipelines[0], code, stderr };
      },
      async startRelay(listen = '127.0.0.1:0', more: Env = {}) {
        const child = launch(['relay', '--listen', listen], more);
        await child.waitForOutput(/"msg":"listening"/);
        return Object.assign(child, { url: /"url":"(.*?)"/.exec(child.output())?.[1] as string });
      },
      gaps: () => db.query('SELECT * FROM reconciler.gaps ORDER BY key, written_at, id'),
    };
  };
}
