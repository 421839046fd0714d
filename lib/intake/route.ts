import { isPattern, membersAmong } from '../config/patterns.js';
import type { Config, Pattern, Pipeline } from '../config/settings.js';
import type { Database } from '../db/database.js';
import { type Recordable, Unregistered } from '../db/ledger.js';
import { ensureSchema } from '../db/migrations.js';
import { registerPattern } from '../db/patterns.js';
import { registerPipeline } from '../db/pipelines.js';
import { NotificationError } from '../messages/envelopes.js';
import { readNotification } from '../messages/parse.js';
import { type EventKeys, sentKeys, toMessage } from '../messages/render.js';
import { fixedPrefix, matchesFilter } from '../model/filter.js';
import { isCanary } from '../model/keys.js';
import type { ObjectEvent } from '../model/types.js';
import type { Sink } from '../sinks/sink.js';
import { errorCode } from '../support/errors.js';
import { sha256 } from '../support/text.js';

export interface Routed {
  pipeline: Pipeline;
  event: ObjectEvent;
}

export interface Routing {
  routed: Routed[];
  /** Events whose bucket and key match no pipeline. */
  unmatched: ObjectEvent[];
  /** What could not be read, or could not be attributed. */
  problems: string[];
}

type Place = Pick<ObjectEvent, 'bucket' | 'tenant'>;

const fullName = ({ tenant, bucket }: Place) => (tenant ? `${tenant}:${bucket}` : bucket);

/** One bucket's pipelines by prefix. */
interface Prefixes {
  eventKeys: Set<EventKeys>;
  lengths: Set<number>;
  pipelines: Map<string, Pipeline[]>;
}

interface Index {
  buckets: Map<string, Prefixes>;
  patterns: Pattern[];
}

/** A list of pipelines is indexed on its first use, so that an event costs the same however many there are. */
const indexes = new WeakMap<readonly Pipeline[], Index>();

function addTo({ buckets }: Index, pipeline: Pipeline): void {
  const { bucket } = pipeline;
  const prefix = fixedPrefix(pipeline);
  const own: Prefixes = buckets.get(bucket) ?? { eventKeys: new Set(), lengths: new Set(), pipelines: new Map() };
  own.eventKeys.add(pipeline.eventKeys);
  own.lengths.add(prefix.length);
  own.pipelines.set(prefix, [...(own.pipelines.get(prefix) ?? []), pipeline]);
  buckets.set(bucket, own);
}

function indexOf(pipelines: readonly Pipeline[]): Index {
  const known = indexes.get(pipelines);
  if (known) return known;
  const index: Index = { buckets: new Map(), patterns: pipelines.filter(isPattern) };
  for (const pipeline of pipelines) if (!isPattern(pipeline)) addTo(index, pipeline);
  indexes.set(pipelines, index);
  return index;
}

/** A pattern takes up a bucket with its first event. */
function prefixesOfBucket(index: Index, bucket: string): Prefixes | undefined {
  if (!index.buckets.has(bucket)) for (const member of membersAmong(index.patterns, [bucket])) addTo(index, member);
  return index.buckets.get(bucket);
}

function prefixesOf(place: Place, pipelines: readonly Pipeline[]): Prefixes | undefined {
  const index = indexOf(pipelines);
  // A tenant's own keys address its bucket by the bare name.
  return prefixesOfBucket(index, fullName(place)) ?? prefixesOfBucket(index, place.bucket);
}

function eventKeysOf(place: Place, pipelines: readonly Pipeline[]): EventKeys {
  const [eventKeys = 'encoded', other] = prefixesOf(place, pipelines)?.eventKeys ?? [];
  if (!other) return eventKeys;
  throw new NotificationError(
    `the pipelines of bucket ${fullName(place)} differ in eventKeys: set it alike, or name the event's pipeline`,
  );
}

function pipelinesOf(event: ObjectEvent, pipelines: readonly Pipeline[]): Pipeline[] {
  const { key } = event;
  const own = prefixesOf(event, pipelines);
  return [...(own?.lengths ?? [])]
    .flatMap((length) => (length <= key.length && own?.pipelines.get(key.slice(0, length))) || [])
    .filter((pipeline) => matchesFilter(key, pipeline));
}

/**
 * Matches each event of a message with its pipelines. An event is forwarded to all of them, but a delivery to one
 * pipeline's consumer says nothing of another's, so for recording the match must be the only one.
 */
export function routeMessage(message: unknown, pipelines: readonly Pipeline[], purpose: 'forward' | 'record'): Routing {
  const { events, problems } = readNotification(message, (bucket, tenant) =>
    eventKeysOf({ bucket, tenant }, pipelines),
  );
  const routing: Routing = { routed: [], unmatched: [], problems };
  for (const event of events) {
    const matches = pipelinesOf(event, pipelines);
    if (matches.length === 0) routing.unmatched.push(event);
    else if (purpose === 'forward' || matches.length === 1)
      routing.routed.push(...matches.map((pipeline) => ({ pipeline, event })));
    else
      problems.push(
        `the event fits the pipelines ${matches.map(({ name }) => name).join(' and ')}: name the one that it was delivered to`,
      );
  }
  return routing;
}

/** Why a message must be set aside, if it must. */
export function reasonToQuarantine({ problems, unmatched: [stray] }: Routing): string | undefined {
  return (
    problems[0] ??
    (stray && `no pipeline takes key ${JSON.stringify(stray.key)} of bucket ${JSON.stringify(fullName(stray))}`)
  );
}

export function byPipeline(routed: readonly Routed[]): Map<Pipeline, ObjectEvent[]> {
  const groups = new Map<Pipeline, ObjectEvent[]>();
  for (const { pipeline, event } of routed) {
    if (!groups.has(pipeline)) groups.set(pipeline, []);
    groups.get(pipeline)?.push(event);
  }
  return groups;
}

/** Readies the schema and registers every configured pipeline, which starts its coverage. */
export async function registerAll(db: Database, config: Config): Promise<void> {
  await ensureSchema(db, config);
  for (const pipeline of config.pipelines)
    await (isPattern(pipeline) ? registerPattern(db, pipeline) : registerPipeline(db, pipeline));
}

/** SQLSTATEs of a missing schema or table. */
const NO_SCHEMA = ['3F000', '42P01'];

/** If the work finds that the database was restored or made anew, this registers again and repeats it. */
export async function keepingRegistered<T>(db: Database, config: Config, work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    if (!(error instanceof Unregistered || NO_SCHEMA.includes(errorCode(error) ?? ''))) throw error;
    await registerAll(db, config);
    return work();
  }
}

/** A drill proves the repair by losing its canary's event here, on purpose. */
export function isDroppedForDrill({ event }: Routed): boolean {
  return event.kind === 'created' && !event.fromListing && isCanary(event.key);
}

/** Resolves once the sink has accepted the event, in the pipeline's dialect, and gives what to record of it. */
export async function forwardEvent(sink: Sink, { pipeline, event }: Routed): Promise<Recordable> {
  const body = toMessage(event, pipeline.dialect, pipeline.region, sentKeys(pipeline));
  // MinIO's retry of an event has the same body, so a FIFO queue drops it; a new write has another.
  const receipt = await sink.send({ body, bucket: pipeline.bucket, key: event.key, sendId: sha256(body) });
  const { record: _, ...forwarded } = event;
  return { ...forwarded, receipt };
}
