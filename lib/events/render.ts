import { toMessage } from './dialect.js';
import type { Dialect, ObjectDetails, Write } from './types.js';

export interface Reemit {
  bucket: string;
  write: Write;
  /** Absent for a removal. */
  details?: ObjectDetails | undefined;
  /** A removal that left no delete marker. */
  inferred?: boolean;
  sequencer: string;
  /** Members of `responseElements`. */
  markers: Record<string, string>;
}

export interface Rendering {
  dialect: Dialect;
  /** Empty when the store has none. */
  region: string;
  versioningSuspended: boolean;
}

/** Who wrote the object, and from where, cannot be known from a listing. */
const AUTHOR = 'bucket-reconciler';

function eventName({ write, inferred }: Reemit): string {
  if (write.kind === 'removed') return inferred ? 'ObjectRemoved:Delete' : 'ObjectRemoved:DeleteMarkerCreated';
  // A copy or a form upload looks like a Put afterwards.
  return /-\d+$/.test(write.etag) ? 'ObjectCreated:CompleteMultipartUpload' : 'ObjectCreated:Put';
}

/** The notification that the store would have sent for a write. */
export function renderReemit(reemit: Reemit, { dialect, region, versioningSuspended }: Rendering): string {
  const { bucket, write, details } = reemit;
  const saysNullVersion = versioningSuspended || (dialect === 'minio' && write.key.endsWith('/') && details);
  const record = {
    eventVersion: '',
    eventSource: '',
    awsRegion: region,
    eventTime: new Date(write.writtenAt).toISOString(),
    eventName: eventName(reemit),
    userIdentity: { principalId: AUTHOR },
    requestParameters: { principalId: AUTHOR, region, sourceIPAddress: '' },
    responseElements: reemit.markers,
    s3: {
      s3SchemaVersion: '1.0',
      configurationId: 'Config',
      bucket: { name: bucket, ownerIdentity: { principalId: AUTHOR }, arn: `arn:aws:s3:::${bucket}` },
      object: {
        key: write.key,
        size: details?.size || undefined,
        eTag: details && write.etag,
        contentType: details?.contentType,
        userMetadata: details?.userMetadata,
        versionId: write.versionId || (saysNullVersion ? 'null' : undefined),
        sequencer: reemit.sequencer,
      },
    },
    source: { host: '', port: '', userAgent: AUTHOR },
  };
  return toMessage({ bucket, key: write.key, record }, dialect, region);
}
