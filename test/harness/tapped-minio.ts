import { setImmediate as nextTurn } from 'node:timers/promises';
import { afterAll, beforeAll } from 'vitest';
import { type Gateway, startGateway } from '../services/gateway.js';
import { type Minio, type Rule, startMinio } from '../services/minio.js';

export type TappedBucket = Awaited<ReturnType<ReturnType<typeof useTappedMinio>>>;

/** Two writes in one millisecond cannot be told apart, and neither can a write and the event of the one before. */
export async function nextMillisecond(): Promise<void> {
  for (const now = Date.now(); Date.now() <= now + 1; ) await nextTurn();
}

const isOf = (key: string, kind: string) => (record) =>
  record.eventName.includes(kind) && decodeURIComponent(record.s3.object.key.replaceAll('+', ' ')) === key;

/**
 * A real MinIO whose notifications end in the test. Gives a function that makes a bucket. Each of its operations
 * resolves to MinIO's own event record, which the test then delivers, delays or loses. A second
 * target, `OTHER`, leads nowhere.
 */
export function useTappedMinio(release?: string) {
  let tap: Gateway;
  let store: Minio;
  const listeners = new Map<string, (record) => void>();
  beforeAll(async () => {
    tap = await startGateway();
    tap.behave(({ path, body }) => {
      if (path === '/other') return {};
      for (const record of (body && JSON.parse(body).Records) || []) listeners.get(record.s3.bucket.name)?.(record);
      return {};
    });
    const env = { MINIO_NOTIFY_WEBHOOK_ENABLE_OTHER: 'on', MINIO_NOTIFY_WEBHOOK_ENDPOINT_OTHER: `${tap.url}/other` };
    store = await startMinio({ release, env, webhook: { endpoint: tap.url } });
  });
  afterAll(() => Promise.all([store.stop(), tap.stop()]));

  return async function tappedBucket({ versioned = false } = {}) {
    const { client, endpoint, accessKey, secretKey } = store;
    const bucket = await store.createBucket(undefined, { versioned });
    await store.subscribe(bucket);

    /** With `isOurs`, the events of earlier writes that nobody waited for are passed over. */
    async function eventOf(operation: () => Promise<unknown>, isOurs = (_) => true) {
      const hearing = new Promise((resolve) => listeners.set(bucket, (each) => isOurs(each) && resolve(each)));
      const [record] = await Promise.all([hearing, operation()]);
      await nextMillisecond();
      return record;
    }
    /** The client's `putObject` would take MinIO's own headers for user metadata. */
    async function putExactly(objectName: string, content: string, headers: Record<string, string>) {
      await client.makeRequestAsyncOmit({ method: 'PUT', bucketName: bucket, objectName, headers }, content);
    }
    return {
      client,
      putExactly,
      endpoint,
      accessKey,
      secretKey,
      bucket,
      eventOf,
      put: (key: string, content = 'x', headers: Record<string, string> = {}) =>
        eventOf(() => putExactly(key, content, headers), isOf(key, 'Created')),
      remove: (key: string, versionId?: string) =>
        eventOf(() => client.removeObject(bucket, key, versionId ? { versionId } : {}), isOf(key, 'Removed')),
      setRules: (rules: Rule[]) => store.setRules(bucket, rules),
      setVersioning: (Status: 'Enabled' | 'Suspended') => client.setBucketVersioning(bucket, { Status }),
    };
  };
}
