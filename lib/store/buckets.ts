import type { Configured, Pipeline } from '../config/pipeline.js';
import { openStoreHttp, type Stopping } from './client.js';
import { openStore } from './open-store.js';
import { StoreError } from './store-error.js';
import { textOf } from './xml.js';

/**
 * The creation time of each bucket that the credentials may see, by name. The `minio` package is not used, because it
 * would read the name `1.50` as a number.
 */
export async function listBuckets(settings: Configured, stopping?: Stopping): Promise<Map<string, number | null>> {
  const http = await openStoreHttp(settings, stopping);
  const buckets = new Map<string, number | null>();
  try {
    let token: string | undefined;
    do {
      const query = { 'continuation-token': token, 'max-buckets': '10000' };
      const xml = String((await http.request({ method: 'GET', path: '/', query, action: 's3:ListAllMyBuckets' })).body);
      if (!xml.includes('</ListAllMyBucketsResult>'))
        throw new StoreError(`${http.endpoint} gave no list of buckets: check that S3_ENDPOINT is the store's S3 API`);
      for (const entry of xml.split('<Bucket>').slice(1))
        buckets.set(textOf(entry, 'Name') ?? '', Date.parse(textOf(entry, 'CreationDate') ?? '') || null);
      token = textOf(xml, 'ContinuationToken');
    } while (token);
    return buckets;
  } finally {
    http.close();
  }
}

/**
 * True only if the store answers NoSuchBucket. A missing entry in the list of buckets is no proof, since the
 * credentials may just have lost access to the bucket.
 */
export function hasNoBucket(pipeline: Pipeline, stopping?: Stopping): Promise<boolean> {
  return openStore(pipeline, undefined, stopping).then(
    (store) => {
      store.close();
      return false;
    },
    (error) => error instanceof StoreError && error.code === 'NoSuchBucket',
  );
}
