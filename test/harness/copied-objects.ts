import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { Minio } from '../services/minio.js';

// MinIO keeps a small object in one file that does not hold its name. A copy of that file is an object like any other,
// and is made ten times faster than a PUT.

export const objectFile = ({ dataDir }: Minio, bucket: string, key: string) => join(dataDir, bucket, key, 'xl.meta');

function writeObjectFile(minio: Minio, bucket: string, key: string, content: Buffer): void {
  const file = objectFile(minio, bucket, key);
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, content);
}

/** PUTs the first key, and copies it to the others. */
export async function putMany(minio: Minio, bucket: string, [first, ...others]: string[], headers = {}): Promise<void> {
  await minio.client.makeRequestAsyncOmit({ method: 'PUT', bucketName: bucket, objectName: first, headers }, 'x');
  for (const dataDir of minio.drives) {
    const drive = { ...minio, dataDir };
    const content = readFileSync(objectFile(drive, bucket, first));
    for (const key of others) writeObjectFile(drive, bucket, key, content);
  }
}

/** Empties a key's file during `work`, as MinIO does for a moment when it rewrites that file in place. */
export async function whileRewriting<T>(minio: Minio, bucket: string, key: string, work: () => Promise<T>): Promise<T> {
  const files = minio.drives.map((dataDir) => objectFile({ ...minio, dataDir }, bucket, key));
  const contents = files.map((file) => readFileSync(file));
  for (const file of files) writeFileSync(file, '');
  return work().finally(() => {
    for (const [index, file] of files.entries()) writeFileSync(file, contents[index]);
  });
}

/** `numbered(2, 'a/')` is `a/00000` and `a/00001`. */
export const numbered = (amount: number, prefix = '') =>
  Array.from({ length: amount }, (_, number) => prefix + String(number).padStart(5, '0'));
