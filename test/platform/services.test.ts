import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { startMinio } from '../services/minio.js';
import { startPgBouncer } from '../services/pgbouncer.js';
import { createDatabase } from '../services/postgres.js';
import { freePort } from '../services/process.js';
import { MINIO_RELEASES } from '../services/programs.js';
import { startSeaweedFs } from '../services/seaweedfs.js';

test('PgBouncer keeps no session state between transactions', async () => {
  const bouncer = await startPgBouncer((await createDatabase()).directUrl);
  const client = new pg.Client(bouncer.url);
  onTestFinished(async () => {
    await client.end();
    await bouncer.stop();
  });
  await client.connect();
  await client.query('CREATE TEMPORARY TABLE session_state ()');
  await expect(client.query('TABLE session_state')).rejects.toThrow('does not exist');
});

test('SeaweedFS stores an object', async () => {
  const { client, createBucket, stop } = await startSeaweedFs();
  onTestFinished(stop);
  const bucket = await createBucket();
  await client.putObject(bucket, 'key', 'body');
  expect(await client.statObject(bucket, 'key')).toMatchObject({ size: 4 });
});

test.each(MINIO_RELEASES)('MinIO %s is the release that starts, and it queues events', async (release) => {
  const minio = await startMinio({
    release,
    webhook: { endpoint: `http://127.0.0.1:${await freePort()}`, queueDir: true },
  });
  onTestFinished(minio.stop);
  const bucket = await minio.createBucket();
  await minio.subscribe(bucket);
  await minio.client.putObject(bucket, 'key', 'body');
  await expect.poll(minio.queuedEvents).toBe(1);
  expect(minio.output()).toContain(`RELEASE.${release.replaceAll('.', '-')}`);
});
