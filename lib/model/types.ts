export const KINDS = ['created', 'removed'] as const;
export type Kind = (typeof KINDS)[number];

export type Dialect = 'minio' | 'aws' | 'ceph' | 'rustfs';

/** What a write and an event have in common. Keys are decoded, etags bare, and absent parts empty. */
export interface Subject {
  key: string;
  versionId: string;
  kind: Kind;
  etag: string;
}

/** One creation or removal of one object version. Times are milliseconds since the epoch. */
export interface Write extends Subject {
  writtenAt: number;
  /** Whether it was the key's latest version when it was listed. */
  current: boolean;
  /** In bytes, when it comes straight from a listing. */
  size?: number | undefined;
  /**
   * When the key next had a write of the same kind and etag, or Infinity. It is set only on a store that
   * omits version ids, where an event's time must show which of those writes it is of.
   */
  repeatedAt?: number;
}

/** An event in the ledger, read for one write. */
export interface LedgerEvent extends Pick<Subject, 'kind' | 'etag'> {
  /** If it is absent, the event has the write's version id. */
  versionId?: string;
  sequencer: string;
  eventTime: number;
  /** The event was made from a listing (a re-emit, replay or adoption), so `eventTime` is a write's exact listed time. */
  fromListing: boolean;
}

/** One event of a notification. */
export interface ObjectEvent extends Omit<Subject, 'kind'>, Omit<LedgerEvent, 'kind' | 'versionId'> {
  bucket: string;
  /** The tenant of a Ceph bucket, which is addressed as `tenant:bucket`. Empty if there is none. */
  tenant: string;
  /** Null for an event that neither creates nor removes, such as tagging. */
  kind: Kind | null;
  /** Set on a forced replay. */
  replayId: string;
  /** The S3 event record: as it arrived, or converted from EventBridge's form. */
  record: Record<string, unknown>;
}

/** Whether the event says that its key has no object. The deletion of one version says nothing of the key's others. */
export function endsKey({ kind, versionId, record }: ObjectEvent): boolean {
  return kind === 'removed' && (versionId === '' || /DeleteMarkerCreated$/.test(String(record.eventName)));
}

/** Records who sent a message that the sink accepted, and when. */
export interface Receipt {
  /** Identifies one open sink. A sink keeps each key's messages in the order in which they were sent. */
  sender: number;
  /** The sink did not have the message before this, on the clock of `performance.now()`. */
  sentAfter: number;
}

/** What a HEAD adds to a listing entry. */
export interface ObjectDetails {
  size: number;
  contentType: string | undefined;
  userMetadata: Record<string, string>;
  /** Whether the object has tags, if the store says so. */
  hasTags?: boolean;
}

/** Both writes must have the same key, since keys are not compared. */
export function isSameWrite(a: Write, b: Write): boolean {
  return a.versionId === b.versionId && a.kind === b.kind && a.etag === b.etag && a.writtenAt === b.writtenAt;
}

export function bareEtag(etag: string): string {
  return etag.replace(/^(W\/)?"|"$/g, '');
}

/** MinIO's event of a form upload into an encrypted bucket has the etag as it is stored: encrypted, and 96 digits long. */
export const isSealedEtag = (etag: string) => etag.length === 96 && /^[\da-f]+$/.test(etag);

/** Stores give the version id `null` to an object written without versioning. That id becomes the empty string. */
export function realVersionId(versionId: string | null | undefined): string {
  return !versionId || versionId === 'null' ? '' : versionId;
}

/** Ceph names a bucket's tenant only in its ARN: `arn:aws:s3:ZONEGROUP:TENANT:BUCKET`. */
export function tenantIn(arn: unknown): string {
  return (typeof arn === 'string' && /^arn:[^:]*:s3:[^:]*:([^:]+):/.exec(arn)?.[1]) || '';
}
