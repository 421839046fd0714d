import { join } from 'node:path';
import { ROOT } from '../../deploy/files.js';
import { createRoleDatabase } from '../../deploy/roles.js';
import { startMinio } from '../../services/minio.js';
import { startPostgres } from '../../services/postgres.js';
import { startSqs } from '../../services/sqs.js';
import { mcFor } from '../../standard/audit/mc.js';

export type Fixture = Awaited<ReturnType<typeof startFixture>>;

/** The bucket that the shipped policies name. */
export const BUCKET = 'uploads';
const POLICIES = ['store-read', 'store-drill', 'minio-audit', 'minio-watch'] as const;
export type Policy = (typeof POLICIES)[number];

/** The keys of a MinIO user who has this policy alone. `minio-watch` goes with `store-read`. */
export const keysOf = (policy: Policy) => ({ S3_ACCESS_KEY: policy, S3_SECRET_KEY: `${policy}-secret` });

/** A MinIO with the shipped policies, a Postgres with the shipped roles and no schema yet, and a queue. */
export async function startFixture() {
  const [store, postgres, sqs] = await Promise.all([startMinio(), startPostgres(), startSqs()]);
  const [db, queue, { mc }] = await Promise.all([createRoleDatabase(postgres), sqs.createQueue(), mcFor(store)]);
  await db.installRoles();
  await store.createBucket(BUCKET);
  for (const policy of POLICIES) {
    await mc('admin', 'policy', 'create', 'm', policy, join(ROOT, `cron/policies/${policy}.json`));
    await mc('admin', 'user', 'add', 'm', ...Object.values(keysOf(policy)));
    await mc('admin', 'policy', 'attach', 'm', policy, '--user', policy);
  }
  await mc('admin', 'policy', 'attach', 'm', 'store-read', '--user', 'minio-watch');
  return {
    store,
    postgres,
    sqs,
    db,
    queue,
    put: (key: string) => store.client.putObject(BUCKET, key, 'x'),
    stop: () => Promise.all([store.stop(), postgres.stop(), sqs.stop()]),
  };
}

/** What MinIO would post for an object. */
export function notificationOf(key: string) {
  const s3 = { bucket: { name: BUCKET }, object: { key, eTag: 'e', sequencer: '1' } };
  return JSON.stringify({ Records: [{ eventName: 's3:ObjectCreated:Put', eventTime: new Date().toISOString(), s3 }] });
}
