import { isIP } from 'node:net';
import type { Configured } from '../config/pipeline.js';
import { DEFAULT_REGION } from '../messages/render.js';
import { UsageError } from '../support/errors.js';
import type { Reply } from '../support/http-client.js';
import { errorCodeOf } from './store-error.js';
import { textOf } from './xml.js';

/** How the stores of Alibaba, Tencent, Huawei and Volcengine refuse a request that has the bucket in its path. */
const WANTS_VIRTUAL_HOST =
  /^(SecondLevelDomainForbidden|PathStyleDomainForbidden|VirtualHostDomainRequired|InvalidPathAccess)$/;

/** The start of a host such as `s3.amazonaws.com`, `s3-eu-west-1.amazonaws.com` or `s3.dualstack.us-east-1.amazonaws.com`. */
const REGIONAL_HOST = /^(s3(?:-fips)?(?:\.dualstack)?)(?:[.-][a-z]+(?:-[a-z]+)+-\d+|-external-1)?\./;

/** Where requests go, and the region that they are signed for. The store's replies can correct both. */
export class StoreAddress {
  /** The bucket's region, once a reply has named it. */
  namedRegion: string | undefined;
  readonly #settings: Configured;
  readonly #port: string;
  #hostname: string;
  #region: string | undefined;
  #isVirtual: boolean;

  constructor(url: URL, settings: Configured) {
    this.#settings = settings;
    this.#port = url.port && `:${url.port}`;
    this.#hostname = url.hostname;
    this.#region = settings.region;
    this.#isVirtual = settings.addressing === 'virtual';
    if (this.#isVirtual && isIP(url.hostname.replace(/[[\]]/g, '')))
      throw new UsageError('addressing is virtual, but S3_ENDPOINT is an IP address: give it a host name');
  }

  /** `path` starts with the bucket, unless it is the root or one of MinIO's own routes. */
  targetOf(path: string) {
    const [, bucket = '', rest = ''] = /^\/([^/]*)(.*)/s.exec(path) ?? [];
    const isMinioRoute = bucket === 'minio' && /^\/(health|admin)\//.test(rest);
    const inHost = this.#isVirtual && bucket !== '' && !isMinioRoute;
    const hostname = inHost ? `${bucket}.${this.#hostname}` : this.#hostname;
    const region = this.#region ?? this.namedRegion ?? DEFAULT_REGION;
    // An IPv6 address has brackets only in the header.
    return {
      hostname: hostname.replace(/[[\]]/g, ''),
      host: hostname + this.#port,
      path: inHost ? rest || '/' : path,
      region,
    };
  }

  observe(reply: Reply): void {
    const { status, headers, body } = reply;
    const named = headers['x-amz-bucket-region']?.toString() || (status >= 300 && textOf(body.toString(), 'Region'));
    if (named) this.namedRegion = named;
    if (status < 300) return;
    if (!this.#settings.addressing && WANTS_VIRTUAL_HOST.test(errorCodeOf(reply))) this.#isVirtual = true;
    const isElsewhere = status === 301 || status === 307 || (status === 400 && headers.server === 'AmazonS3');
    // The host is built from the configured one, so that no reply can draw signed requests to another domain.
    if (isElsewhere && named && /^[a-z\d-]+$/.test(named) && REGIONAL_HOST.test(this.#hostname)) {
      this.#hostname = this.#hostname.replace(REGIONAL_HOST, `$1.${named}.`);
      this.#region = named;
    }
  }
}
