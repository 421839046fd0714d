import { PGlite } from '@electric-sql/pglite';
import { PGLiteSocketServer } from '@electric-sql/pglite-socket';
import type { BucketItem } from 'minio';
import { connectToStore } from '../services/minio.js';
import { freePort } from '../services/process.js';
import { BUCKET, QUEUE_LIMIT, RELAY_TOKEN, type Stage } from './stage.js';

/** The embedded store sends no notifications, so this sends them in its place: the first few, as a full queue would. */
export async function startEmbeddedStage(webhookUrl: string, storeEndpoint: string): Promise<Stage> {
  const db = await PGlite.create();
  const port = await freePort();
  const postgres = new PGLiteSocketServer({ db, host: '127.0.0.1', port, maxConnections: 20 });
  await postgres.start();
  const { client, env, createBucket } = connectToStore(storeEndpoint);
  await createBucket(BUCKET);
  return {
    description: 'an embedded Postgres, S3 store and SQS queue',
    // PGlite is one session shared by all connections, and can mix up queries that wait side by side.
    env: { ...env, DATABASE_URL: `postgres://postgres@127.0.0.1:${port}/postgres`, RECONCILER_LIST_CONCURRENCY: '1' },
    client,
    async deliverBacklog() {
      for (const object of await client.listObjectsV2(BUCKET, '', true).take(QUEUE_LIMIT).toArray()) {
        const response = await fetch(webhookUrl, {
          method: 'POST',
          headers: { authorization: `Bearer ${RELAY_TOKEN}`, 'content-type': 'application/json' },
          body: JSON.stringify(notificationOf(object)),
        });
        if (!response.ok) throw new Error(`The relay answered ${response.status}: ${await response.text()}`);
      }
    },
    async stop() {
      await postgres.stop();
      await db.close();
    },
  };
}

function notificationOf({ name = '', size, etag, lastModified }: BucketItem) {
  const object = {
    key: encodeURIComponent(name),
    size,
    eTag: etag,
    sequencer: Number(lastModified).toString(16).toUpperCase(),
  };
  const event = { eventVersion: '2.1', eventSource: 'aws:s3', eventName: 'ObjectCreated:Put', eventTime: lastModified };
  return { Records: [{ ...event, s3: { bucket: { name: BUCKET }, object } }] };
}
