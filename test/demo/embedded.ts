import { PGlite } from '@electric-sql/pglite';
import { PGLiteSocketServer } from '@electric-sql/pglite-socket';
import { connectToStore } from '../services/minio.js';
import { freePort } from '../services/process.js';
import { startSqs } from '../services/sqs.js';
import { BUCKET, type Fixture } from './fixture.js';

async function startDatabase() {
  const [db, port] = [await PGlite.create(), await freePort()];
  const server = new PGLiteSocketServer({ db, host: '127.0.0.1', port, maxConnections: 20 });
  await server.start();
  return { url: `postgres://postgres@127.0.0.1:${port}/postgres`, stop: () => server.stop().then(() => db.close()) };
}

/** The embedded store runs in this process, and dates an object by its clock. */
async function asIfAt<T>(time: Date, work: () => Promise<T>): Promise<T> {
  const real = Date;
  globalThis.Date = new Proxy(real, { construct: (_, given) => new real(...(given.length > 0 ? given : [time])) });
  return work().finally(() => {
    globalThis.Date = real;
  });
}

/** The embedded store sends no notifications, so this sends them in its place: once, as MinIO does. */
export async function startEmbeddedFixture(webhookUrl: string): Promise<Fixture> {
  const [store, ledger, application] = await Promise.all([startSqs(), startDatabase(), startDatabase()]);
  const { client, env, createBucket } = connectToStore(store.endpoint);
  await createBucket(BUCKET);
  return {
    description: 'an embedded Postgres and S3 store',
    // PGlite is one session shared by all connections, and can mix up queries that wait side by side.
    env: { ...env, DATABASE_URL: ledger.url, RECONCILER_LIST_CONCURRENCY: '1' },
    applicationDatabaseUrl: application.url,
    async upload(key, at = new Date()) {
      const { etag } = await asIfAt(at, () => client.putObject(BUCKET, key, `contents of ${key}`));
      const s3 = { bucket: { name: BUCKET }, object: { key: encodeURIComponent(key), eTag: etag } };
      await fetch(webhookUrl, {
        method: 'POST',
        body: JSON.stringify({ Records: [{ eventName: 'ObjectCreated:Put', s3 }] }),
      });
    },
    async stop() {
      await Promise.all([store.stop(), ledger.stop(), application.stop()]);
    },
  };
}
