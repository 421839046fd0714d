import { startMinio } from '../services/minio.js';
import { startPostgres } from '../services/postgres.js';
import { BUCKET, type Fixture } from './fixture.js';

/** Here MinIO itself drops the notifications, as it does by default while their target is down. */
export async function startRealFixture(webhookUrl: string): Promise<Fixture> {
  const [minio, postgres] = await Promise.all([
    startMinio({ webhook: { endpoint: webhookUrl }, env: { MINIO_API_SYNC_EVENTS: 'on' } }),
    startPostgres(),
  ]);
  await minio.subscribe(await minio.createBucket(BUCKET));
  return {
    description: 'a real MinIO and a real Postgres',
    env: { ...minio.env, DATABASE_URL: postgres.url },
    applicationDatabaseUrl: (await postgres.createDatabase()).url,
    upload(key, at) {
      const headers = at ? { 'X-Minio-Source-Mtime': at.toISOString() } : {};
      return minio.client.makeRequestAsyncOmit(
        { method: 'PUT', bucketName: BUCKET, objectName: key, headers },
        `contents of ${key}`,
      );
    },
    async stop() {
      await Promise.all([minio.stop(), postgres.stop()]);
    },
  };
}
