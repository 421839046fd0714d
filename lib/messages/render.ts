import type { Pipeline } from '../config/pipeline.js';
import { formEncode } from '../model/keys.js';
import { eventNamesOf } from '../model/rules.js';
import type { Dialect, ObjectDetails, ObjectEvent, Write } from '../model/types.js';
import { fieldsOf } from '../support/json.js';
import { sha256 } from '../support/text.js';
import { fromCephSequencer, toCephSequencer } from './ceph-sequencer.js';

// Members of `responseElements` that tell our messages from the store's own. The ledger's SQL reads them too.

/** Holds the gap's id. */
export const GAP_MARKER = 'x-reconciler-gap';
/** Holds the id of a forced replay. */
export const REPLAY_MARKER = 'x-reconciler-replay';
/** On an inferred removal, holds the etag of the creation that it ends. */
export const ENDS_MARKER = 'x-reconciler-ends';
/** EventBridge's time has whole seconds, so its `detail` holds the exact one under this name. */
export const TIME_MARKER = 'x-reconciler-time';

type Fields = Record<string, unknown>;
type Addressed = Pick<ObjectEvent, 'bucket' | 'key' | 'record'>;

export const DEFAULT_REGION = 'us-east-1';
/** The `eventTime` that older Ceph gives a multipart upload. It is read as the epoch, too early to cover a write by time. */
export const NO_TIME = '0.000000';

/** With `raw`, no key is escaped, whatever the dialect. */
export type EventKeys = 'encoded' | 'raw';

/**
 * How keys are spelt in the rendered message. Under EventBridge that message is only an intermediate step, and the
 * envelope has a raw key whatever `eventKeys` says.
 */
export const sentKeys = ({ envelope }: Pipeline, eventKeys: EventKeys): EventKeys =>
  envelope === 'eventbridge' ? 'encoded' : eventKeys;

/** Events that MinIO files under ObjectCreated, where a consumer written for AWS would take them for uploads. */
const AWS_NAMES = new Map([
  ['ObjectCreated:PutTagging', 'ObjectTagging:Put'],
  ['ObjectCreated:DeleteTagging', 'ObjectTagging:Delete'],
  ['ObjectCreated:PutRetention', 'ObjectRetention:Put'],
  ['ObjectCreated:PutLegalHold', 'ObjectLegalHold:Put'],
]);

interface Spelling {
  eventVersion: string;
  /** Whether event names start with `s3:`, and messages repeat the event name and the key at the top level. */
  likeMinio: boolean;
  key(key: string): string;
}

const SPELLINGS: Record<Dialect, Spelling> = {
  minio: { eventVersion: '2.0', likeMinio: true, key: formEncode },
  rustfs: { eventVersion: '2.1', likeMinio: true, key: formEncode },
  aws: { eventVersion: '2.1', likeMinio: false, key: (key) => formEncode(key).replaceAll('%2F', '/') },
  ceph: { eventVersion: '2.2', likeMinio: false, key: (key) => key },
};

/**
 * Fills in the fields that strict parsers demand. Each event gets its own request id, since a consumer may use that id
 * to detect duplicates.
 */
export function withPlaceholders(record: Fields): Fields {
  const s3 = fieldsOf(record.s3);
  const request = fieldsOf(record.requestParameters);
  const bucket = fieldsOf(s3.bucket);
  const { key, sequencer } = fieldsOf(s3.object);
  const id = sha256(JSON.stringify([key, sequencer, record.eventTime, record.responseElements]))
    .slice(0, 16)
    .toUpperCase();
  return {
    ...record,
    userIdentity: { principalId: '', ...fieldsOf(record.userIdentity) },
    requestParameters: { ...request, sourceIPAddress: request.sourceIPAddress || '0.0.0.0' },
    responseElements: { 'x-amz-request-id': id, 'x-amz-id-2': id, ...fieldsOf(record.responseElements) },
    s3: {
      s3SchemaVersion: '1.0',
      configurationId: '',
      ...s3,
      bucket: {
        ...bucket,
        ownerIdentity: bucket.ownerIdentity ?? { principalId: '' },
        arn: bucket.arn ?? `arn:aws:s3:::${bucket.name}`,
      },
    },
  };
}

function inDialect({ key, record }: Addressed, dialect: Dialect, region?: string, keys?: EventKeys): Fields {
  const { eventVersion, likeMinio, key: encodeKey } = SPELLINGS[dialect];
  const s3 = fieldsOf(record.s3);
  const object: Fields = { ...fieldsOf(s3.object), key: keys === 'raw' ? key : encodeKey(key) };
  const wasCeph = record.eventSource === 'ceph:s3';
  if (typeof object.sequencer === 'string' && wasCeph !== (dialect === 'ceph'))
    object.sequencer = (wasCeph ? fromCephSequencer : toCephSequencer)(object.sequencer.toUpperCase());
  const name = String(record.eventName).replace(/^s3:/, '');
  const eventTime = record.eventTime === NO_TIME ? new Date(0).toISOString() : record.eventTime;
  const spelt = { ...record, eventVersion, eventTime, eventSource: `${dialect}:s3`, s3: { ...s3, object } };
  // Only MinIO leaves out a size of 0.
  if (dialect !== 'minio' && name.startsWith('ObjectCreated:')) object.size ??= 0;
  // AWS's events never carry user metadata, so a consumer written for AWS does not expect to have to protect it.
  if (dialect === 'aws') delete object.userMetadata;
  if (likeMinio) return withPlaceholders({ ...spelt, eventName: `s3:${name}` });
  // Older Ceph names no region.
  const awsRegion = region || record.awsRegion || (dialect === 'ceph' ? '' : DEFAULT_REGION);
  return withPlaceholders({ ...spelt, awsRegion, eventName: AWS_NAMES.get(name) ?? name, source: undefined });
}

/** A notification of one event, as the dialect's store would send it. Without a dialect the record stays as it is. */
export function toMessage(event: Addressed, dialect: Dialect | undefined, region?: string, keys?: EventKeys): string {
  const record = dialect ? inDialect(event, dialect, region, keys) : event.record;
  const hasHead = Object.entries(SPELLINGS).some(
    ([name, { likeMinio }]) => likeMinio && record.eventSource === `${name}:s3`,
  );
  const head = hasHead && { EventName: record.eventName, Key: `${event.bucket}/${event.key}` };
  return JSON.stringify({ ...head, Records: [record] });
}

interface Reemit {
  /** With its tenant, if it has one. */
  bucket: string;
  write: Write;
  /** Absent for a removal. */
  details?: ObjectDetails | undefined;
  /** Only Ceph's form has them. */
  tags?: { key: string; val: string }[] | undefined;
  /** A removal that left no delete marker. */
  inferred?: boolean;
  /** By default the likeliest for the write. */
  eventName?: string | undefined;
  sequencer: string;
  /** Members of `responseElements`. */
  markers: Record<string, string>;
}

/** The fields that all of a store's own events share, as far as they are known. */
export type Origin = Partial<
  Record<
    | 'eventSource'
    | 'awsRegion'
    | 'opaqueData'
    | 'configurationId'
    | 'bucketArn'
    | 'bucketId'
    | 'bucketOwner'
    | 'deploymentId'
    | 'originEndpoint',
    string | undefined
  >
>;

export interface Rendering {
  origin?: Origin;
  dialect: Dialect;
  /** Empty when the store has none. */
  region: string;
  versioningSuspended: boolean;
  keys?: EventKeys;
}

/** Who wrote the object, and from where, cannot be known from a listing. */
const AUTHOR = 'bucket-reconciler';
const UNKNOWN_DEPLOYMENT = '00000000-0000-0000-0000-000000000000';

/** Ceph gives every field in every event, an empty one where it has no value, and metadata as a list. */
function asCephHasIt(record: Fields, { write, details, sequencer, tags = [] }: Reemit, origin: Origin): Fields {
  const { key, versionId, etag } = write;
  const s3 = fieldsOf(record.s3);
  const metadata = Object.entries(details?.userMetadata ?? {})
    .map(([name, val]) => ({ key: name.toLowerCase(), val }))
    .filter((entry) => entry.key.startsWith('x-amz-meta-'));
  const object = { key, size: details?.size ?? 0, eTag: details ? etag : '', versionId, sequencer, metadata, tags };
  const eventId = `${(write.writtenAt / 1000).toFixed(6)}.${sha256(JSON.stringify([object, record.responseElements])).slice(0, 32)}`;
  return {
    ...record,
    s3: { ...s3, bucket: { ...fieldsOf(s3.bucket), id: origin.bucketId ?? '' }, object },
    eventId,
    opaqueData: origin.opaqueData ?? '',
  };
}

/** The notification that the store would have sent for a write. */
export function renderReemit(reemit: Reemit, rendering: Rendering): string {
  const { dialect, region, versioningSuspended, keys, origin = {} } = rendering;
  const { write, details } = reemit;
  const [bucket = '', tenant = ''] = reemit.bucket.split(':').reverse();
  const arn = origin.bucketArn ?? `arn:aws:s3:${dialect === 'ceph' ? region : ''}:${tenant}:${bucket}`;
  const saysNullVersion = versioningSuspended || (dialect === 'minio' && write.key.endsWith('/') && details);
  // MinIO names the writer as the bucket's owner.
  const owner = (!origin.deploymentId && origin.bucketOwner) || AUTHOR;
  const node = dialect === 'minio' && {
    'x-minio-deployment-id': origin.deploymentId ?? UNKNOWN_DEPLOYMENT,
    'x-minio-origin-endpoint': origin.originEndpoint ?? '',
  };
  const record = {
    eventVersion: '',
    eventSource: '',
    awsRegion: region,
    eventTime: new Date(write.writtenAt).toISOString(),
    eventName: reemit.eventName ?? eventNamesOf({ ...write, inferred: reemit.inferred ?? false })[0],
    userIdentity: { principalId: AUTHOR },
    requestParameters: dialect === 'ceph' ? {} : { principalId: AUTHOR, region },
    responseElements: { ...node, ...reemit.markers },
    s3: {
      s3SchemaVersion: '1.0',
      configurationId: origin.configurationId || 'Config',
      bucket: { name: bucket, ownerIdentity: { principalId: owner }, arn },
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
  return toMessage(
    { bucket, key: write.key, record: dialect === 'ceph' ? asCephHasIt(record, reemit, origin) : record },
    dialect,
    region,
    keys,
  );
}
