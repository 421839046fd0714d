import type { ObjectEvent } from '../model/types.js';
import { sha256 } from '../support/text.js';
import { CREATION_REASONS } from './envelopes.js';
import { parseNotification } from './parse.js';
import { DEFAULT_REGION, TIME_MARKER } from './render.js';

// The same message always gets the same envelope, so that a FIFO queue can recognise a retry.

const ACCOUNT = '000000000000';
const NOWHERE = 'https://bucket-reconciler.invalid/';

const uuidOf = (body: string) => sha256(body).replace(/^(.{8})(.{4}).(.{3}).(.{3})(.{12}).*/, '$1-$2-4$3-8$4-$5');
const regionOf = (record: ObjectEvent['record']) => String(record.awsRegion || DEFAULT_REGION);

/** Does not use `parseNotification`, which would decode a key that may be raw. */
function asSns(body: string) {
  const [record] = JSON.parse(body).Records;
  return {
    Type: 'Notification',
    MessageId: uuidOf(body),
    TopicArn: `arn:aws:sns:${regionOf(record)}:${ACCOUNT}:bucket-reconciler`,
    Subject: 'Amazon S3 Notification',
    Message: body,
    Timestamp: new Date(record.eventTime).toISOString(),
    SignatureVersion: '1',
    Signature: 'AA==',
    SigningCertURL: NOWHERE,
    UnsubscribeURL: NOWHERE,
  };
}

const OTHER_TYPES = new Map([
  ['ObjectTagging:Put', 'Object Tags Added'],
  ['ObjectTagging:Delete', 'Object Tags Deleted'],
]);

function whatHappened({ kind, record }: ObjectEvent): { type: string; reason?: string; 'deletion-type'?: string } {
  const name = String(record.eventName).replace(/^s3:/, '');
  if (kind === 'created')
    return { type: 'Object Created', reason: CREATION_REASONS.get(name.replace(/.*:/, '')) ?? 'PutObject' };
  if (kind === null) return { type: OTHER_TYPES.get(name) ?? name };
  return {
    type: 'Object Deleted',
    reason: name.startsWith('ObjectRemoved:') ? 'DeleteObject' : 'Lifecycle Expiration',
    'deletion-type': name.endsWith('DeleteMarkerCreated') ? 'Delete Marker Created' : 'Permanently Deleted',
  };
}

interface Parts {
  userIdentity?: { principalId?: string };
  requestParameters?: { sourceIPAddress?: string };
  responseElements?: Record<string, string>;
  s3: { bucket: { arn?: string }; object: { size?: number } };
}

function asEventBridge(body: string) {
  const event = parseNotification(body)[0] as ObjectEvent;
  const { bucket, key, etag, versionId, sequencer } = event;
  const { userIdentity, requestParameters, responseElements, s3 } = event.record as unknown as Parts;
  const { type, ...why } = whatHappened(event);
  const time = new Date(event.eventTime).toISOString();
  const markers = Object.entries(responseElements ?? {}).filter(([name]) => name.startsWith('x-reconciler-'));
  return {
    version: '0',
    id: uuidOf(body),
    'detail-type': type,
    source: 'aws.s3',
    account: ACCOUNT,
    time: time.replace(/\.\d+/, ''),
    region: regionOf(event.record),
    resources: [s3.bucket.arn ?? `arn:aws:s3:::${bucket}`],
    detail: {
      version: '0',
      bucket: { name: bucket },
      object: {
        key,
        size: s3.object.size,
        etag: etag || undefined,
        'version-id': versionId || undefined,
        sequencer: sequencer || undefined,
      },
      'request-id': responseElements?.['x-amz-request-id'] ?? '',
      requester: userIdentity?.principalId ?? '',
      'source-ip-address': requestParameters?.sourceIPAddress?.match(/^[\d.]+$/)?.[0],
      ...why,
      ...Object.fromEntries(markers),
      [TIME_MARKER]: time,
    },
  };
}

/** A notification of one event, as it would come out of SNS or EventBridge. */
export function wrap(body: string, envelope: 'none' | 'sns' | 'eventbridge'): string {
  return envelope === 'none' ? body : JSON.stringify((envelope === 'sns' ? asSns : asEventBridge)(body));
}
