import type { IncomingMessage } from 'node:http';
import type { Pipeline } from '../config/pipeline.js';
import { fixedPrefix } from '../model/filter.js';
import { KINDS } from '../model/types.js';
import { formatDuration } from '../support/duration.js';
import { describeError, errorCode } from '../support/errors.js';
import type { Store } from './store.js';
import { StoreError, UNREACHABLE } from './store-error.js';

// MinIO's live stream. Events are published to it before they enter the targets' queues, so it has the events that
// those queues drop. But it has no replay, and silently skips what a slow reader misses.

const PING_SECONDS = 1;
const LONGEST_SILENCE_MS = 5000;
const LONGEST_LINE = 2 ** 20;
const EVENTS = { created: 's3:ObjectCreated:*', removed: 's3:ObjectRemoved:*' };

/** The error code for a store that has no live stream. */
export const NO_STREAM = 'NoLiveStream';

function lacksStream({ http, type }: Store): StoreError {
  const remedy =
    type === 'minio' ? 'let a proxy pass the query "events"' : 'only MinIO has one, so rely on "reconcile"';
  return new StoreError(`the store at ${http.endpoint} has no live stream of events: ${remedy}`, { code: NO_STREAM });
}

function fellSilent({ http }: Store): StoreError {
  return new StoreError(
    `the live stream of ${http.endpoint} sent no ping for ${formatDuration(LONGEST_SILENCE_MS)}: ` +
      'check the store, and turn off buffering in any proxy before it',
    { code: UNREACHABLE },
  );
}

async function connect(store: Store, pipeline: Pipeline): Promise<IncomingMessage> {
  if (!store.traits.mayStream) throw lacksStream(store);
  const { events = KINDS } = pipeline;
  const query = {
    events: events.toSorted().map((kind) => EVENTS[kind]),
    ping: String(PING_SECONDS),
    // MinIO refuses a filter with a backslash, or with a dot for a folder.
    prefix: fixedPrefix(pipeline).replace(/(\\|(?<=^|\/)\.).*/s, ''),
  };
  const { stream, headers } = await store.http
    .request({
      method: 'GET',
      path: `/${store.bucket}`,
      query,
      action: 's3:ListenBucketNotification',
      accept: [400, 405, 501],
      streamsWithin: LONGEST_SILENCE_MS,
    })
    .catch((error) => {
      // Only our own timeout has no error code. MinIO sends its headers with the first ping, so no ping has come.
      const timedOut = error instanceof StoreError && error.code === UNREACHABLE && !errorCode(error.cause);
      throw timedOut ? fellSilent(store) : error;
    });
  if (stream && headers['content-type']?.startsWith('text/event-stream')) return stream;
  // Other stores ignore the query, and list the bucket.
  stream?.destroy();
  throw lacksStream(store);
}

/** Yields the stream's lines as they come, including pings and events outside the filter. It ends only by throwing. */
export async function* liveLines(store: Store, pipeline: Pipeline): AsyncGenerator<string[], never> {
  const stream = await connect(store, pipeline);
  const silence = setTimeout(() => stream.destroy(fellSilent(store)), LONGEST_SILENCE_MS);
  let rest = '';
  try {
    for await (const text of stream.setEncoding('utf8')) {
      silence.refresh();
      const lines = (rest + text).split('\n');
      // Without pings, MinIO sends spaces.
      rest = (lines.pop() as string).trimStart();
      if (rest.length > LONGEST_LINE) throw new Error('it has a line of over 1 MiB');
      yield lines.filter((line) => line.trim());
    }
    throw new Error('the store ended it');
  } catch (error) {
    store.http.closed.throwIfAborted();
    if (error instanceof StoreError) throw error;
    const cause = errorCode(error) === 'ECONNRESET' ? 'the connection was cut' : describeError(error);
    throw new StoreError(`the live stream of ${store.http.endpoint} broke off (${cause})`, { code: UNREACHABLE });
  } finally {
    clearTimeout(silence);
    stream.destroy();
  }
}
