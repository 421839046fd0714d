import { createHash } from 'node:crypto';
import { onTestFinished } from 'vitest';
import { compareKeys, formEncode } from '../../lib/model/keys.js';
import { uniqueName } from '../services/aws.js';
import { type Reply, type Request, startGateway } from '../services/gateway.js';

interface Version {
  key: string;
  etag: string;
  modifiedAt: number;
  versionId?: string;
}

/** Sees each request with the honest reply, and may give another. */
type Meddler = (
  request: { url: URL; isListing: boolean; isHead: boolean; headers: Request['headers'] },
  honest: Reply,
) => Reply | 'hang' | undefined;

/**
 * One bucket as AWS documents it, which no local server copies: times in whole seconds, a multipart upload stamped with
 * its start, and opaque sequencers. Its clock moves only when told to, so a test can let hours pass.
 * `rawMarker` leaves `NextKeyMarker` unencoded, as older Ceph does. `state` is what `state()` gave for an earlier one.
 */
export async function startFakeAws({
  versioned = false,
  pageSize = 1000,
  rawMarker = false,
  tenant = '',
  bucket: name = uniqueName('aws'),
  state = undefined,
  onEnd = onTestFinished,
} = {}) {
  const bucket = (tenant && `${tenant}:`) + name;
  let versions: Version[] = state?.versions ?? [];
  // Far from the database's clock, which must not matter.
  let now = state?.now ?? Date.parse('2030-01-01T00:00:00Z');
  let sequencer = BigInt(state?.sequencer ?? 0x62e99a88dc407460n);
  let meddle: Meddler | undefined;

  /** A key marker alone passes every version of its key. With a version id, the key's older versions follow. */
  function remaining(query: URLSearchParams): Version[] {
    const after =
      (versioned ? query.get('key-marker') : (query.get('continuation-token') ?? query.get('start-after'))) ?? '';
    const marked = versions.findIndex(
      ({ key, versionId }) => key === after && versionId === query.get('version-id-marker'),
    );
    return versions
      .filter(({ key }, index) => compareKeys(key, after) > 0 || (key === after && marked >= 0 && index > marked))
      .filter(({ key }) => key.startsWith(query.get('prefix') ?? ''))
      .sort((a, b) => compareKeys(a.key, b.key));
  }

  function pointerAfter({ key, versionId }: Version): string {
    const raw = key.replaceAll('&', '&amp;').replaceAll('<', '&lt;');
    if (!versioned) return `<NextContinuationToken>${raw}</NextContinuationToken>`;
    return `<NextKeyMarker>${rawMarker ? raw : formEncode(key)}</NextKeyMarker><NextVersionIdMarker>${versionId}</NextVersionIdMarker>`;
  }

  function listing({ searchParams: query }: URL): string {
    const wanted = remaining(query);
    const page = wanted.slice(0, pageSize);
    const [root, tag] = versioned ? ['ListVersionsResult', 'Version'] : ['ListBucketResult', 'Contents'];
    const entries = page.map(
      ({ key, etag, modifiedAt, versionId }) =>
        `<${tag}><Key>${formEncode(key)}</Key><LastModified>${new Date(modifiedAt).toISOString()}</LastModified>` +
        `<ETag>&quot;${etag}&quot;</ETag><VersionId>${versionId}</VersionId>` +
        `<IsLatest>${versions.find((each) => each.key === key).versionId === versionId}</IsLatest></${tag}>`,
    );
    const more = wanted.length > page.length;
    const next = more ? pointerAfter(page.at(-1)) : '';
    return `<${root}><EncodingType>url</EncodingType><IsTruncated>${more}</IsTruncated>${next}${entries.join('')}</${root}>`;
  }

  function head(key: string, versionId: string | null): Reply {
    const found = versions.find((each) => each.key === key && (!versionId || each.versionId === versionId));
    if (!found) return { status: 404 };
    const modified = new Date(found.modifiedAt).toUTCString();
    return { headers: { etag: `"${found.etag}"`, 'last-modified': modified, 'content-length': 1 } };
  }

  const server = await startGateway();
  onEnd(server.stop);
  server.behave(({ path, headers: given }) => {
    const url = new URL(path, server.url);
    const key = decodeURIComponent(path.split('?')[0]).slice(bucket.length + 2);
    const isListing = !key && url.searchParams.has('encoding-type');
    const status = `<VersioningConfiguration>${versioned ? '<Status>Enabled</Status>' : ''}</VersioningConfiguration>`;
    const reply = key ? head(key, url.searchParams.get('versionId')) : { body: isListing ? listing(url) : status };
    const headers = { server: 'AmazonS3', 'x-amz-request-id': '1', date: new Date(now).toUTCString() };
    const honest = { ...reply, headers: { ...headers, ...reply.headers } };
    return meddle?.({ url, isListing, isHead: key !== '', headers: given }, honest) ?? honest;
  });

  function event(eventName: string, { key, ...object }: { key: string; eTag?: string; versionId?: string }) {
    sequencer += 0x10000n;
    const spelt = { key: formEncode(key), sequencer: sequencer.toString(16).toUpperCase().padStart(18, '0') };
    return {
      eventVersion: '2.1',
      eventSource: 'aws:s3',
      eventTime: new Date(now).toISOString(),
      eventName,
      s3: { bucket: { name: bucket }, object: { ...object, ...spelt } },
    };
  }

  return {
    endpoint: server.url,
    accessKey: 'any',
    secretKey: 'any',
    bucket,
    state: () => ({ versions, now, sequencer: String(sequencer) }),
    /** Negative sets the clock back. */
    pass(seconds: number) {
      now += seconds * 1000;
    },
    /** With no argument, replies are honest again. */
    meddle(next?: Meddler) {
      meddle = next;
    },
    /** Gives the event. `uploadSeconds` makes it a multipart upload that began that long ago. */
    put(key: string, content = 'x', uploadSeconds = 0) {
      const etag = createHash('md5').update(content).digest('hex') + (uploadSeconds ? '-2' : '');
      const versionId = versioned ? `v${versions.length}` : undefined;
      const modifiedAt = Math.floor(now / 1000 - uploadSeconds) * 1000;
      versions = [{ key, etag, modifiedAt, versionId }, ...versions.filter((each) => versioned || each.key !== key)];
      return event(`ObjectCreated:${uploadSeconds ? 'CompleteMultipartUpload' : 'Put'}`, {
        key,
        eTag: etag,
        versionId,
      });
    },
    remove(key: string) {
      versions = versions.filter((each) => each.key !== key);
      return event('ObjectRemoved:Delete', { key });
    },
  };
}
