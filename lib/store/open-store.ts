import type { Pipeline } from '../config/pipeline.js';
import { fixedPrefix } from '../model/filter.js';
import { type StoreType, TRAITS, type Traits } from '../model/traits.js';
import { batched } from '../support/concurrency.js';
import { UsageError } from '../support/errors.js';
import type { Reply } from '../support/http-client.js';
import { pacer } from '../support/timing.js';
import { openStoreHttp, type Stopping, type StoreHttp } from './client.js';
import { parseListing, requestListing } from './listing-page.js';
import { tagOf } from './minio/paging.js';
import { canStartWith, type Store } from './store.js';
import { ignoreRefusal, StoreError } from './store-error.js';
import { textOf } from './xml.js';

const ONE_DAY_NANOS = 86_400e9;
const SERVER_NAMES = [
  ['MinIO', 'minio'],
  ['AmazonS3', 'aws'],
  ['Ceph', 'ceph'],
  ['RustFS', 'rustfs'],
  ['SeaweedFS', 'seaweedfs'],
] as const;

/** The store's type, if the reply shows it. A proxy may replace the Server header, but seldom the request id. */
function typeOf({ headers }: Reply, now: number): StoreType | undefined {
  const named = SERVER_NAMES.find(([name]) => String(headers.server).startsWith(name));
  if (named) return named[1];
  const requestId = String(headers['x-amz-request-id']);
  if (/^tx[\da-f]{21}-[\da-f]{10}/.test(requestId)) return 'ceph';
  // MinIO's request id is its current time, in hexadecimal nanoseconds.
  const isClock =
    /^[0-9A-F]{16}$/.test(requestId) && Math.abs(Number.parseInt(requestId, 16) - now * 1e6) < ONE_DAY_NANOS;
  return isClock && headers['x-amz-id-2'] ? 'minio' : undefined;
}

/** Garage names itself nowhere, but has its own words for a call that it lacks. */
async function isGarage(http: StoreHttp, bucket: string, { headers }: Reply): Promise<boolean> {
  if ('x-amz-request-id' in headers) return false;
  const query = { notification: '' };
  const reply = await http
    .request({ method: 'GET', path: `/${bucket}`, query, action: 's3:GetBucketNotification', accept: [501] })
    .catch(ignoreRefusal);
  return reply?.status === 501 && reply.body.includes('Unimplemented action');
}

/**
 * Listing in ranges and MinIO's paging would lose keys on a server of another type. If the reply does not confirm the
 * type, they are used only on other evidence: MinIO's tag in a token, or the second request id that AWS gives.
 */
async function listsAsItsType(store: Store, { headers }: Reply, prefix: string): Promise<boolean> {
  if (!store.traits.keepsDirectories) return 'x-amz-id-2' in headers;
  return tagOf(parseListing(await requestListing(store, { prefix, 'max-keys': '2' }))) !== '';
}

function regionFinder(http: StoreHttp, bucket: string, { namesRegion }: Traits): Store['region'] {
  const request = {
    method: 'GET',
    path: `/${bucket}`,
    query: { location: '' },
    action: 's3:GetBucketLocation',
  } as const;
  let located: Promise<Reply | undefined> | undefined;
  return async () => {
    const named = http.namedRegion();
    if (named || namesRegion) return named ?? '';
    located ??= http.request(request).catch(ignoreRefusal);
    return /<LocationConstraint[^>]*>([\w.-]+)</.exec(String((await located)?.body))?.[1] ?? '';
  };
}

function versioningOf(reply: Reply, endpoint: string): Store['versioning'] {
  if (reply.status >= 300) return 'off';
  const xml = reply.body.toString();
  // A store without versioning may ignore the query and list the bucket.
  if (!/<(VersioningConfiguration|GetBucketVersioning\w*|ListBucketResult)\b/.test(xml)) {
    throw new StoreError(
      `${endpoint} does not answer like an S3 store: check that S3_ENDPOINT is its API, not its console`,
    );
  }
  const status = textOf(xml, 'Status');
  return status === 'Enabled' ? 'enabled' : status === 'Suspended' ? 'suspended' : 'off';
}

/** Builds the health check `requireHealthy`. Without a quorum, MinIO reports existing objects as missing. */
function healthCheck(http: StoreHttp, { hasAdminApi }: Traits): Store['requireHealthy'] {
  const path = '/minio/health/cluster';
  const statusOf = batched(async (keys: string[]) => {
    const reply = await http
      .request({ method: 'GET', path, action: `a GET of ${path}`, accept: [503] })
      .catch(ignoreRefusal);
    return keys.map(() => reply?.status);
  });
  return async (key) => {
    if (!hasAdminApi || (await statusOf(key)) !== 503) return;
    throw new StoreError(
      `the store is degraded (${path} answers 503), so its word that ${JSON.stringify(key)} is gone is not believed: check its nodes and drives`,
      { key, status: 503 },
    );
  };
}

/**
 * One request checks the endpoint, the credentials and the bucket, and gives the store's clock, type and versioning.
 * `knownType` is the type in the database. It is used when neither the settings nor the reply give a type.
 */
export async function openStore(pipeline: Pipeline, knownType?: StoreType | null, stopping?: Stopping): Promise<Store> {
  const http = await openStoreHttp(pipeline, stopping);
  try {
    const reply = await http.request({
      method: 'GET',
      path: `/${pipeline.bucket}`,
      query: { versioning: '' },
      action: 's3:GetBucketVersioning',
      accept: [405, 501],
    });
    const told =
      typeOf(reply, http.clock.now()) ?? ((await isGarage(http, pipeline.bucket, reply)) ? 'garage' : undefined);
    const type = pipeline.storeType ?? told ?? knownType ?? 'other';
    const traits = TRAITS[type];
    const pace = pacer(pipeline.listRate);
    if (!canStartWith({ traits }, pipeline.prefix))
      throw new UsageError(`prefix ${pipeline.prefix} matches nothing on MinIO: leave out the leading slash`);
    let listCalls = 0;
    const store: Store = {
      http,
      bucket: pipeline.bucket,
      type,
      traits,
      region: regionFinder(http, pipeline.bucket, traits),
      versioning: versioningOf(reply, http.endpoint),
      paceListing() {
        listCalls++;
        return pace(1, http.closed);
      },
      takeListCalls() {
        const taken = listCalls;
        listCalls = 0;
        return taken;
      },
      requireHealthy: healthCheck(http, traits),
      close: http.close,
    };
    if (told === type || (told === undefined && (await listsAsItsType(store, reply, fixedPrefix(pipeline)))))
      return store;
    return { ...store, traits: { ...traits, listsInOrder: false, keepsDirectories: false, listsMetadata: false } };
  } catch (error) {
    http.close();
    throw error;
  }
}
