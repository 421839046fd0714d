import { startMinio } from '../services/minio.js';
import { startPostgres } from '../services/postgres.js';
import { waitFor } from '../services/wait.js';
import { BUCKET, QUEUE_LIMIT, RELAY_TOKEN, type Stage } from './stage.js';

/** Here MinIO itself drops the notifications. */
export async function startRealStage(webhookUrl: string): Promise<Stage> {
  const [minio, postgres] = await Promise.all([
    startMinio({ webhook: { endpoint: webhookUrl, token: RELAY_TOKEN, queueLimit: QUEUE_LIMIT } }),
    startPostgres(),
  ]);
  await minio.subscribe(await minio.createBucket(BUCKET));
  return {
    description: `a real MinIO with queue_limit ${QUEUE_LIMIT}, a real Postgres, and an embedded SQS queue`,
    env: { ...minio.env, DATABASE_URL: postgres.url },
    client: minio.client,
    async deliverBacklog() {
      await waitFor(() => minio.queuedEvents() === 0, { what: 'MinIO to empty its queue' });
    },
    async stop() {
      await Promise.all([minio.stop(), postgres.stop()]);
    },
  };
}
