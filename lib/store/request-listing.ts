import type { Store } from './store.js';

export type Query = Record<string, string | undefined>;

export const PAGE_SIZE = 1000;

export function startAfter({ versioning }: Store, key: string | undefined): Query {
  return { [versioning === 'off' ? 'start-after' : 'key-marker']: key };
}

/** The XML of one page: of versions, unless the bucket never had any. */
export async function requestListing(store: Store, query: Query): Promise<string> {
  await store.paceListing();
  const versioned = store.versioning !== 'off';
  const reply = await store.http.request({
    method: 'GET',
    path: `/${store.bucket}`,
    query: { ...(versioned ? { versions: '' } : { 'list-type': '2' }), 'encoding-type': 'url', ...query },
    action: versioned ? 's3:ListBucketVersions' : 's3:ListBucket',
  });
  return reply.body.toString();
}
