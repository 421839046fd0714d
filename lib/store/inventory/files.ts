import { createReadStream } from 'node:fs';
import { errorCode } from '../../support/errors.js';
import { cannotRead } from '../../support/text-file.js';
import { refusal, StoreError } from '../errors.js';
import { errorCodeOf } from '../http.js';
import type { Store } from '../store.js';

/** Each part is a request of its own, with its own time limit and retries. */
const PART_BYTES = 4 * 2 ** 20;

export const isInStore = (location: string) => location.startsWith('s3://');

async function* objectParts({ http }: Store, location: string): AsyncGenerator<Buffer> {
  const path = location.slice('s3:/'.length);
  for (let from = 0, size = Infinity; from < size; from += PART_BYTES) {
    const headers = { range: `bytes=${from}-${from + PART_BYTES - 1}` };
    // 416 says that the object is empty.
    const reply = await http.request({ method: 'GET', path, headers, action: 's3:GetObject', accept: [403, 404, 416] });
    if (reply.status === 416) return;
    if (reply.status === 404) throw Object.assign(new Error(), { code: 'ENOENT' });
    if (reply.status === 403) {
      const attempted = { endpoint: http.endpoint, bucket: path.split('/')[1] ?? '', action: 's3:GetObject' };
      throw refusal(reply.status, errorCodeOf(reply), attempted);
    }
    size = Number(reply.headers['content-range']?.split('/')[1] ?? 0);
    yield reply.body;
  }
}

/** Streams a local file, or `s3://bucket/key` from the pipeline's store. An optional one that is absent is empty. */
export async function* bytesOf(store: Store, location: string, { optional = false } = {}): AsyncGenerator<Buffer> {
  try {
    yield* isInStore(location) ? objectParts(store, location) : createReadStream(location);
  } catch (error) {
    if (optional && errorCode(error) === 'ENOENT') return;
    throw error instanceof StoreError ? error : cannotRead(location, error);
  }
}
