import { tenantIn } from '../model/types.js';
import { withPlaceholders } from './render.js';

type Json = Record<string, unknown>;

const isObject = (value: unknown): value is Json => typeof value === 'object' && value !== null;

function drop(holder: unknown, unwanted: (field: string) => boolean): void {
  if (!isObject(holder)) return;
  for (const field of Object.keys(holder).filter(unwanted)) delete holder[field];
}

const named =
  (...fields: string[]) =>
  (field: string) =>
    fields.includes(field);
const allBut =
  (...fields: string[]) =>
  (field: string) =>
    !fields.includes(field);

interface Parts {
  envelope: Json;
  record: Json;
  s3: Json;
}

/** The fields that consumers need least are dropped first. The write's identity and the re-emit markers always stay. */
const STEPS: ((parts: Parts) => void)[] = [
  ({ record }) => {
    drop(record, named('source'));
    drop(record.responseElements, (field) => !field.startsWith('x-reconciler-'));
  },
  ({ record, s3 }) => {
    drop(
      record,
      allBut('eventVersion', 'eventSource', 'eventName', 'eventTime', 'awsRegion', 'responseElements', 's3'),
    );
    drop(s3, allBut('bucket', 'object'));
    drop(s3.bucket, allBut('name', ...(isObject(s3.bucket) && tenantIn(s3.bucket.arn) ? ['arn'] : [])));
  },
  ({ s3 }) => drop(s3.object, named('userMetadata')),
  ({ s3 }) => drop(s3.object, allBut('key', 'size', 'eTag', 'etag', 'versionId', 'sequencer')),
  ({ envelope }) => drop(envelope, allBut('Records')),
];

/** Drops optional fields of a notification until it fits. If no form fits, the smallest is returned. */
export function compact(body: string, fits: (body: string) => boolean): string {
  if (fits(body)) return body;
  const parts = partsOf(body);
  let smaller = body;
  for (const step of parts.length > 0 ? STEPS : []) {
    parts.forEach(step);
    // Parsers of AWS's form reject a record that lacks a field.
    const Records = parts.map(({ record }) => (record.eventSource === 'aws:s3' ? withPlaceholders(record) : record));
    smaller = JSON.stringify({ ...parts[0]?.envelope, Records });
    if (fits(smaller)) break;
  }
  return smaller;
}

/** Empty if the body is not an S3 notification, since we cannot know which of its fields are optional. */
function partsOf(body: string): Parts[] {
  try {
    const envelope = JSON.parse(body);
    const parts: Parts[] = envelope.Records.map((record: Json) => ({ envelope, record, s3: record.s3 }));
    return parts.every(({ s3 }) => isObject(s3)) ? parts : [];
  } catch {
    return [];
  }
}
