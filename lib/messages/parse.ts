import * as z from 'zod';
import { formDecode, isStorable, MAX_KEY_BYTES } from '../model/keys.js';
import { bareEtag, type Kind, type ObjectEvent, realVersionId, tenantIn } from '../model/types.js';
import { fieldsOf } from '../support/json.js';
import { fromCephSequencer } from './ceph-sequencer.js';
import { attempt, type KeysOf, NotificationError, unwrap } from './envelopes.js';
import { type EventKeys, GAP_MARKER, NO_TIME, REPLAY_MARKER } from './render.js';

// `record_delivery` reads a record the same way in SQL. A property test checks that the two agree.

const CREATION = /^(s3:)?ObjectCreated:(Put|Post|Copy|CompleteMultipartUpload)$/;
const REMOVAL = /^(s3:)?(ObjectRemoved:(?!NoOP)|LifecycleExpiration:|ObjectLifecycle:Expiration:(?!Abort))/;
const TIME = /^[12]\d{3}-\d\d-\d\d[T ]([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?(Z|[+-](0\d|1[0-4]):?[0-5]\d)$/;
/** `Date.parse` would take 30 February for a day in March. */
const DAY = z.iso.date();
/** Matches text that cannot occur in a URL-encoded key. */
const UNESCAPED = /[^\w.~+%!'()*-]|%(?![\da-fA-F]{2})/;

/** The lengths keep a ledger row within what a Postgres index can hold. */
const token = (maxLength: number) =>
  z
    .string()
    .max(maxLength)
    .regex(/^[ -~]*$/)
    .nullish();

const recordShape = z.object({
  eventVersion: z.string().startsWith('2.').nullish(),
  eventSource: z.string().nullish(),
  eventName: z.string(),
  eventTime: z
    .string()
    .refine((time) => time === NO_TIME || (TIME.test(time) && DAY.safeParse(time.slice(0, 10)).success)),
  responseElements: z.object({ [GAP_MARKER]: token(64), [REPLAY_MARKER]: token(64) }).nullish(),
  s3: z.object({
    bucket: z.object({ name: z.string().min(1), arn: z.unknown().optional() }),
    object: z.object({
      key: z.string().min(1),
      eTag: token(128),
      etag: token(128),
      versionId: token(1024),
      sequencer: token(64).or(z.int().min(0).transform(String)),
    }),
  }),
});

function kindOf(eventName: string): Kind | null {
  if (CREATION.test(eventName)) return 'created';
  return REMOVAL.test(eventName) ? 'removed' : null;
}

/** Whether the event concerns no object, as the creation of a bucket does. */
function isOfNoObject(record: unknown): boolean {
  const { eventName, s3 } = fieldsOf(record);
  return fieldsOf(fieldsOf(s3).object).key === '' && typeof eventName === 'string' && kindOf(eventName) === null;
}

/** Whether the record's key is plainly not URL-encoded. A broken escape in AWS's form is more likely to be damage. */
export function showsRawKeys({ eventSource, s3 }: Record<string, unknown>): boolean {
  const key = String(fieldsOf(fieldsOf(s3).object).key);
  return key.includes(' ') || (Boolean(eventSource) && eventSource !== 'aws:s3' && /%(?![\da-fA-F]{2})/.test(key));
}

/** Ceph never escapes keys. MinIO escapes them for its targets, slashes included, but not in its live stream. */
const isKnownRaw = (source: unknown, key: string) =>
  source === 'ceph:s3' || (source === 'minio:s3' && UNESCAPED.test(key));

function parseRecord(record: unknown, keysOf: KeysOf): ObjectEvent[] {
  if (isOfNoObject(record)) return [];
  const parsed = recordShape.safeParse(record);
  if (!parsed.success) {
    throw new NotificationError(`the event record has no valid ${parsed.error.issues[0]?.path.join('.') || 'content'}`);
  }
  const { eventSource, eventName, responseElements, s3 } = parsed.data;
  const tenant = tenantIn(s3.bucket.arn);
  const isRaw =
    isKnownRaw(eventSource, s3.object.key) || showsRawKeys(parsed.data) || keysOf(s3.bucket.name, tenant) === 'raw';
  const key = isRaw ? s3.object.key : formDecode(s3.object.key);
  if (key === undefined)
    throw new NotificationError(
      'the key is not URL-encoded UTF-8 text: if the store escapes none, set eventKeys to raw',
    );
  if (!isStorable(key)) throw new NotificationError('the key is not UTF-8 text, or holds a NUL');
  if (Buffer.byteLength(key) > MAX_KEY_BYTES) throw new NotificationError(`the key is over ${MAX_KEY_BYTES} bytes`);
  const eventTime = parsed.data.eventTime === NO_TIME ? 0 : Date.parse(parsed.data.eventTime.replace(' ', 'T'));
  const kind = kindOf(eventName);
  const replayId = responseElements?.[REPLAY_MARKER] ?? '';
  const sequencer = s3.object.sequencer?.toUpperCase() ?? '';
  const event = {
    bucket: s3.bucket.name,
    tenant,
    key,
    kind,
    etag: kind === 'removed' ? '' : bareEtag(s3.object.eTag ?? s3.object.etag ?? ''),
    sequencer: eventSource === 'ceph:s3' ? fromCephSequencer(sequencer) : sequencer,
    versionId: realVersionId(s3.object.versionId),
    eventTime,
    fromListing: Boolean(responseElements?.[GAP_MARKER] || replayId),
    replayId,
    record: record as Record<string, unknown>,
  };
  return [event];
}

/**
 * Reads every valid record, and reports the bad ones as problems. For a message from MinIO's live stream, pass `raw`,
 * because a key such as `c++.txt` does not show whether it is encoded.
 */
export function readNotification(
  message: unknown,
  keys: EventKeys | KeysOf = 'encoded',
): { events: ObjectEvent[]; problems: string[] } {
  const keysOf = typeof keys === 'string' ? () => keys : keys;
  const events: ObjectEvent[] = [];
  const problems: string[] = [];
  const note = (problem: string) => problems.push(problem);
  for (const record of unwrap(message, keysOf, note)) attempt(() => events.push(...parseRecord(record, keysOf)), note);
  return { events, problems };
}

/** The events in a notification, given as JSON text or already parsed. A test event or a keep-alive has none. */
export function parseNotification(message: unknown, options: { eventKeys?: EventKeys } = {}): ObjectEvent[] {
  const keysOf = () => options.eventKeys ?? 'encoded';
  return unwrap(message, keysOf).flatMap((record) => parseRecord(record, keysOf));
}
