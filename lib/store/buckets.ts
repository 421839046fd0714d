import type { Configured, Pipeline } from '../config/pipeline.js';
import { openStoreHttp, type Stopping } from './client.js';
import { openStore } from './open-store.js';
import { StoreError } from './store-error.js';
import { textOf } from './xml.js';

/** When each bucket that the keys may see was made, by name. The `minio` package would read the name `1.50` as a number. */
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

/** Only the store's own word counts: a bucket is also missing from the list when the keys have lost their right to it. */
export function hasNoBucket(pipeline: Pipeline, stopping?: Stopping): Promise<boolean> {
  return openStore(pipeline, undefined, stopping).then(
    (store) => {
      store.close();
      return false;
    },
    (error) => error instanceof StoreError && error.code === 'NoSuchBucket',
  );
}
