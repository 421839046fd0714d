import { formEncode } from './keys.js';
import type { Dialect, ObjectEvent } from './types.js';

type Fields = Record<string, unknown>;
type Addressed = Pick<ObjectEvent, 'bucket' | 'key' | 'record'>;

export const DEFAULT_REGION = 'us-east-1';

/** Events that MinIO files under ObjectCreated, where a consumer written for AWS would take them for uploads. */
const AWS_NAMES = new Map([
  ['ObjectCreated:PutTagging', 'ObjectTagging:Put'],
  ['ObjectCreated:DeleteTagging', 'ObjectTagging:Delete'],
  ['ObjectCreated:PutRetention', 'ObjectRetention:Put'],
  ['ObjectCreated:PutLegalHold', 'ObjectLegalHold:Put'],
]);

function inDialect({ key, record }: Addressed, dialect: Dialect, region: string | undefined): Fields {
  const s3 = record.s3 as Fields;
  const object = s3.object as Fields;
  const name = String(record.eventName).replace(/^s3:/, '');
  if (dialect === 'minio') {
    const spelt = { eventVersion: '2.0', eventSource: 'minio:s3', eventName: `s3:${name}` };
    return { ...record, ...spelt, s3: { ...s3, object: { ...object, key: formEncode(key) } } };
  }
  // MinIO leaves out a size of 0; AWS always gives one.
  const size = object.size ?? (name.startsWith('ObjectCreated:') ? 0 : undefined);
  return {
    ...record,
    eventVersion: '2.1',
    eventSource: 'aws:s3',
    awsRegion: region || record.awsRegion || DEFAULT_REGION,
    eventName: AWS_NAMES.get(name) ?? name,
    s3: { ...s3, object: { ...object, key: formEncode(key).replaceAll('%2F', '/'), size } },
    source: undefined,
  };
}

/** A notification of one event, as the dialect's store would send it. Without a dialect the record stays as it is. */
export function toMessage(event: Addressed, dialect: Dialect | undefined, region?: string): string {
  const record = dialect ? inDialect(event, dialect, region) : event.record;
  const head =
    record.eventSource === 'minio:s3' ? { EventName: record.eventName, Key: `${event.bucket}/${event.key}` } : {};
  return JSON.stringify({ ...head, Records: [record] });
}
