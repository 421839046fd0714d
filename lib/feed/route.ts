import { isPattern, membersAmong } from '../config/patterns.js';
import { type Configured, labelsOf, type Pattern, type Pipeline } from '../config/pipeline.js';
import type { Recordable } from '../db/ledger.js';
import { eventKeysOf, observeEvent, sharedEventKeys } from '../db/origins.js';
import { NotificationError } from '../messages/envelopes.js';
import { readNotification } from '../messages/parse.js';
import { type EventKeys, sentKeys, toMessage } from '../messages/render.js';
import { fixedPrefix, matchesFilter } from '../model/filter.js';
import { isCanary } from '../model/keys.js';
import type { ObjectEvent } from '../model/types.js';
import { groupBy } from '../support/collections.js';
import { sha256 } from '../support/text.js';
import type { Sink } from '../transports/sink.js';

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
  /** An event matches several pipelines, and it is not known which of them it belongs to. */
  ambiguous?: true;
}

type Place = Pick<ObjectEvent, 'bucket' | 'tenant'>;

const fullName = ({ tenant, bucket }: Place) => (tenant ? `${tenant}:${bucket}` : bucket);

/** One bucket's pipelines by prefix. */
interface Prefixes {
  eventKeys: Set<EventKeys>;
  all: Pipeline[];
  lengths: Set<number>;
  pipelines: Map<string, Pipeline[]>;
}

interface Index {
  buckets: Map<string, Prefixes>;
  patterns: Pattern[];
}

/** A list of pipelines is indexed on its first use, so that an event costs the same however many there are. */
const indexes = new WeakMap<readonly Configured[], Index>();

function addTo({ buckets }: Index, pipeline: Pipeline): void {
  const { bucket } = pipeline;
  const prefix = fixedPrefix(pipeline);
  const own: Prefixes = buckets.get(bucket) ?? {
    eventKeys: new Set(),
    all: [],
    lengths: new Set(),
    pipelines: new Map(),
  };
  own.eventKeys.add(pipeline.eventKeys ?? 'encoded');
  own.all.push(pipeline);
  own.lengths.add(prefix.length);
  own.pipelines.set(prefix, [...(own.pipelines.get(prefix) ?? []), pipeline]);
  buckets.set(bucket, own);
}

function indexOf(pipelines: readonly Configured[]): Index {
  const known = indexes.get(pipelines);
  if (known) return known;
  const index: Index = { buckets: new Map(), patterns: pipelines.filter(isPattern) };
  for (const pipeline of pipelines) if (!isPattern(pipeline)) addTo(index, pipeline);
  indexes.set(pipelines, index);
  return index;
}

/** A pattern gets a member for a bucket when the bucket's first event arrives. */
function prefixesOfBucket(index: Index, bucket: string): Prefixes | undefined {
  if (!index.buckets.has(bucket)) for (const member of membersAmong(index.patterns, [bucket])) addTo(index, member);
  return index.buckets.get(bucket);
}

function prefixesOf(place: Place, pipelines: readonly Configured[]): Prefixes | undefined {
  const index = indexOf(pipelines);
  // A tenant's own keys address its bucket by the bare name.
  return prefixesOfBucket(index, fullName(place)) ?? prefixesOfBucket(index, place.bucket);
}

function eventKeysAt(place: Place, pipelines: readonly Configured[]): EventKeys {
  const { eventKeys, all = [] } = prefixesOf(place, pipelines) ?? {};
  if ((eventKeys?.size ?? 0) < 2) return sharedEventKeys(all);
  throw new NotificationError(
    `the pipelines of bucket ${fullName(place)} differ in eventKeys: set it alike, or name the event's pipeline`,
  );
}

function pipelinesOf(event: ObjectEvent, pipelines: readonly Configured[]): Pipeline[] {
  const { key } = event;
  const own = prefixesOf(event, pipelines);
  return [...(own?.lengths ?? [])]
    .flatMap((length) => (length <= key.length && own?.pipelines.get(key.slice(0, length))) || [])
    .filter((pipeline) => matchesFilter(key, pipeline));
}

/** Whether an event counts as delivered to all pipelines that it matches, or must match only one. */
export type Attribution = 'all' | 'one';

/** The same bucket and key in two stores are two objects. One store's removal must not reach the other's consumer. */
function whyAmbiguous(matches: readonly Pipeline[], attribution: Attribution): string | undefined {
  if (matches.length < 2) return undefined;
  const fits = `the event fits the pipelines ${matches.map(({ name }) => name).join(' and ')}`;
  if (new Set(matches.map((each) => labelsOf(each).minio_instance)).size > 1)
    return `${fits}, which are of different stores: name the one that it is of`;
  return attribution === 'one' ? `${fits}: name the one that it was delivered to` : undefined;
}

/** Matches each event of a message with its pipelines. */
export function routeMessage(message: unknown, pipelines: readonly Configured[], attribution: Attribution): Routing {
  const { events, problems } = readNotification(message, (bucket, tenant) =>
    eventKeysAt({ bucket, tenant }, pipelines),
  );
  const routing: Routing = { routed: [], unmatched: [], problems };
  for (const event of events) {
    const matches = pipelinesOf(event, pipelines);
    const ambiguity = whyAmbiguous(matches, attribution);
    if (matches.length === 0) routing.unmatched.push(event);
    else if (ambiguity) {
      problems.push(ambiguity);
      routing.ambiguous = true;
    } else routing.routed.push(...matches.map((pipeline) => ({ pipeline, event })));
  }
  for (const { pipeline, event } of routing.routed) observeEvent(pipeline, event);
  return routing;
}

const coversNothing = ({ event: { kind, etag, versionId } }: Routed) => kind === 'created' && !etag && !versionId;

/**
 * Like `routeMessage`, for events that are only recorded. An event that can cover no write is reported as a problem,
 * since recording it would make the ledger look fed.
 */
export function routeDeliveries(message: unknown, pipelines: readonly Configured[], attribution: Attribution): Routing {
  const routing = routeMessage(message, pipelines, attribution);
  const useless = routing.routed.find(coversNothing);
  if (!useless) return routing;
  const problem = `the creation of ${JSON.stringify(useless.event.key)} has no etag, so it matches no write: pass events on whole`;
  return {
    ...routing,
    routed: routing.routed.filter((each) => !coversNothing(each)),
    problems: [...routing.problems, problem],
  };
}

/** Why a message must be set aside, if it must. */
export function reasonToQuarantine({ problems, unmatched: [stray] }: Routing): string | undefined {
  return (
    problems[0] ??
    (stray && `no pipeline takes key ${JSON.stringify(stray.key)} of bucket ${JSON.stringify(fullName(stray))}`)
  );
}

export function byPipeline(routed: readonly Routed[]): Map<Pipeline, ObjectEvent[]> {
  const groups = [...groupBy(routed, ({ pipeline }) => pipeline)];
  return new Map(groups.map(([pipeline, own]) => [pipeline, own.map(({ event }) => event)]));
}

/** A drill proves the repair by losing its canary's event here, on purpose. */
export function isDroppedForDrill({ event }: Routed): boolean {
  return event.kind === 'created' && !event.fromListing && isCanary(event.key);
}

/** Resolves once the sink has accepted the event, in the pipeline's dialect, and gives what to record of it. */
export async function forwardEvent(sink: Sink, { pipeline, event }: Routed): Promise<Recordable> {
  const body = toMessage(event, pipeline.dialect, pipeline.region, sentKeys(pipeline, eventKeysOf(pipeline)));
  // MinIO's retry of an event has the same body, so a FIFO queue drops it; a new write has another.
  const receipt = await sink.send({ body, bucket: pipeline.bucket, key: event.key, sendId: sha256(body) });
  const { record: _, ...forwarded } = event;
  return { ...forwarded, receipt };
}
