import { afterAll, beforeAll } from 'vitest';
import { startCeph } from '../services/ceph.js';
import { startGarage } from '../services/garage.js';
import { startGateway } from '../services/gateway.js';
import { type Store, startMinio } from '../services/minio.js';
import { startSeaweedFs } from '../services/seaweedfs.js';

async function minioSendingTo(endpoint: string) {
  const store = await startMinio({ webhook: { endpoint }, env: { MINIO_API_SYNC_EVENTS: 'on' } });
  return { ...store, subscribe: (bucket: string) => store.subscribe(bucket) };
}

async function cephSendingTo(url: string) {
  const store = await startCeph();
  return { ...store, subscribe: (bucket: string) => store.subscribe(bucket, url) };
}

/** The real stores. Those that send events have sent each one by the time that its request is answered. */
export const SERVERS = [
  { type: 'minio', start: minioSendingTo, hasEvents: true, hasVersions: true },
  { type: 'ceph', start: cephSendingTo, hasEvents: true, hasVersions: true },
  { type: 'garage', start: startGarage, hasEvents: false, hasVersions: false },
  { type: 'seaweedfs', start: startSeaweedFs, hasEvents: false, hasVersions: true },
];

/** Runs one of SERVERS for a suite. Its events end in the test, which delivers or loses them. */
export function useServer({ start }) {
  const server = {
    store: undefined,
    tap: undefined,
    originals: (bucket: string) =>
      server.tap.requests
        .flatMap(({ body }) => (body ? JSON.parse(body).Records : []))
        .filter(({ s3 }) => s3.bucket.name === bucket),
  };
  beforeAll(async () => {
    server.tap = await startGateway();
    server.store = await start(server.tap.url);
  });
  afterAll(() => Promise.all([server.store?.stop(), server.tap.stop()]));
  return server;
}

/** `meanwhile` runs after the upload has begun. Gives the etag. */
export async function uploadInParts({ client }: Store, bucket: string, key: string, meanwhile = async () => {}) {
  const uploadID = await client.initiateNewMultipartUpload(bucket, key, {});
  const part = { bucketName: bucket, objectName: key, uploadID, partNumber: 1, headers: {} };
  const { etag } = await client.uploadPart(part, Buffer.from('part'));
  await meanwhile();
  return (await client.completeMultipartUpload(bucket, key, uploadID, [{ part: 1, etag }])).etag;
}

/** Uploads as a browser's form does. */
export async function uploadByForm({ client }: Store, bucket: string, key: string) {
  const policy = client.newPostPolicy();
  policy.setBucket(bucket);
  policy.setKey(key);
  policy.setExpires(new Date(Date.now() + 600_000));
  const { postURL, formData } = await client.presignedPostPolicy(policy);
  const body = new FormData();
  for (const [name, value] of Object.entries(formData)) body.set(name, value);
  body.set('file', new Blob(['form']));
  const reply = await fetch(postURL, { method: 'POST', body });
  if (!reply.ok) throw new Error(`the form was answered with ${reply.status}: ${await reply.text()}`);
}
