import * as z from 'zod';
import { formEncode, isStorable } from '../model/keys.js';
import { tenantIn } from '../model/types.js';
import { Failure } from '../support/errors.js';
import { fieldsOf, isTooDeep, MAX_DEPTH, TOO_DEEP, tryParseJson } from '../support/json.js';
import { ENDS_MARKER, type EventKeys, GAP_MARKER, REPLAY_MARKER, TIME_MARKER } from './render.js';

/** A message that cannot be read as a bucket notification. */
export class NotificationError extends Failure {}

const eventBridge = z.object({
  'detail-type': z.string(),
  time: z.string(),
  region: z.string().default(''),
  resources: z.array(z.unknown()).catch([]),
  detail: z.looseObject({
    bucket: z.object({ name: z.string() }),
    object: z.object({
      key: z.string().refine(isStorable),
      size: z.number().optional(),
      etag: z.string().optional(),
      'version-id': z.string().optional(),
      sequencer: z.string().optional(),
    }),
    reason: z.string().optional(),
    'deletion-type': z.string().optional(),
  }),
});

/** EventBridge's `reason` for each kind of creation but a plain PUT. */
export const CREATION_REASONS = new Map([
  ['Post', 'POST Object'],
  ['Copy', 'CopyObject'],
  ['CompleteMultipartUpload', 'CompleteMultipartUpload'],
]);

function eventBridgeName({ 'detail-type': type, detail }: z.infer<typeof eventBridge>): string {
  if (type === 'Object Created') {
    const [name = 'Put'] = [...CREATION_REASONS].find(([, reason]) => reason === detail.reason) ?? [];
    return `ObjectCreated:${name}`;
  }
  if (type !== 'Object Deleted') return type.replaceAll(' ', '');
  const family = detail.reason === 'Lifecycle Expiration' ? 'LifecycleExpiration' : 'ObjectRemoved';
  return `${family}:${detail['deletion-type'] === 'Delete Marker Created' ? 'DeleteMarkerCreated' : 'Delete'}`;
}

function fromEventBridge(message: unknown, keysOf: KeysOf): unknown {
  const parsed = eventBridge.safeParse(message);
  if (!parsed.success) {
    throw new NotificationError(`the EventBridge event has no valid ${parsed.error.issues[0]?.path.join('.')}`);
  }
  const { time, region, resources, detail } = parsed.data;
  const markers = [GAP_MARKER, REPLAY_MARKER, ENDS_MARKER].flatMap((name) =>
    name in detail ? [[name, detail[name]]] : [],
  );
  const { key, size, etag, sequencer, 'version-id': versionId } = detail.object;
  const isRaw = keysOf(detail.bucket.name, tenantIn(resources[0])) === 'raw';
  return {
    eventVersion: '2.1',
    eventSource: 'aws:s3',
    awsRegion: region,
    eventTime: detail[TIME_MARKER] ?? time,
    eventName: eventBridgeName(parsed.data),
    responseElements: Object.fromEntries(markers),
    // EventBridge does not encode the key. In case it did, a run also looks for a write under its encoded key.
    s3: {
      bucket: { ...detail.bucket, arn: resources[0] },
      object: { key: isRaw ? key : formEncode(key), size, eTag: etag, versionId, sequencer },
    },
  };
}

const NO_RECORD =
  'no S3 event record was found in it: give a notification with Records, an EventBridge event of S3 or a bare record, ' +
  "plain or in the envelopes of SNS, SQS, Kinesis, Lambda, kcat, CloudEvents or MinIO's Redis target";

function fromJson(text: string): unknown {
  // MinIO's live stream keeps itself alive with spaces.
  if (text !== '' && text.trim() === '') return [];
  if (isTooDeep(text)) raise(TOO_DEEP);
  return (tryParseJson(text.replace(/^\uFEFF/, '')) ?? raise('the message is not valid JSON')).value;
}

const fromBase64 = (data: unknown) => (typeof data === 'string' ? Buffer.from(data, 'base64').toString() : undefined);

/** The messages that an envelope holds. Undefined if the value is not an envelope. */
function contentsOf(value: unknown): unknown[] | undefined {
  if (Array.isArray(value)) return value;
  const fields = fieldsOf(value);
  // A notification, or a batch of Lambda or Kinesis; a batch of SQS; an entry of MinIO's Redis target.
  const batch = [fields.Records, fields.Messages, fields.Event].find(Array.isArray);
  if (batch) return batch;
  if (fields.Records === null || fields.Event === 's3:TestEvent') return [];
  if (fields.Type === 'Notification') return [fields.Message];
  if (fields.Sns) return [fieldsOf(fields.Sns).Message];
  if (fields.MessageId || fields.messageId || fields.eventSource === 'aws:sqs') return [fields.Body ?? fields.body];
  if (fields.kinesis) return [fromBase64(fieldsOf(fields.kinesis).data)];
  if (fields.SequenceNumber) return [fromBase64(fields.Data)];
  if (fields.specversion) return [fields.data ?? fromBase64(fields.data_base64)];
  return fields.topic && 'payload' in fields ? [fields.payload] : undefined;
}

/** How the events of a bucket spell their keys. */
export type KeysOf = (bucket: string, tenant: string) => EventKeys;

function raise(problem: string): never {
  throw new NotificationError(problem);
}

/** Runs one step of parsing, and reports a NotificationError to `onProblem` instead of throwing it. */
export function attempt(step: () => void, onProblem: (problem: string) => void): void {
  try {
    step();
  } catch (error) {
    if (!(error instanceof NotificationError)) throw error;
    onProblem(error.message);
  }
}

/** The S3 event records in a message, inside any envelopes. With `onProblem`, a bad part does not stop the others. */
export function unwrap(
  message: unknown,
  keysOf: KeysOf = () => 'encoded',
  onProblem: (problem: string) => void = raise,
): unknown[] {
  const records: unknown[] = [];
  function open(value: unknown, depth: number): void {
    if (depth > MAX_DEPTH) onProblem(TOO_DEEP);
    else if (typeof value === 'string') attempt(() => open(fromJson(value), depth + 1), onProblem);
    else {
      const fields = fieldsOf(value);
      const contents = 's3' in fields && !Array.isArray(fields.Records) ? undefined : contentsOf(value);
      if (contents) for (const content of contents) open(content, depth + 1);
      else if ('s3' in fields) records.push(value);
      // CloudTrail's events have the same source, and no object.
      else if (fields.source === 'aws.s3' && 'object' in fieldsOf(fields.detail))
        attempt(() => records.push(fromEventBridge(value, keysOf)), onProblem);
      else onProblem(NO_RECORD);
    }
  }
  open(message, 0);
  return records;
}
