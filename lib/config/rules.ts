import { formatDuration } from '../support/duration.js';
import { UsageError } from '../support/errors.js';
import { matchesGlob, mayOverlap, parseGlob } from '../support/glob.js';
import { BUCKET, bucketsOf, fits, isPattern, placesOf, type Template } from './patterns.js';
import type { Configured } from './pipeline.js';
import { queueName } from './sinks.js';

// Rules across settings.

const SINKS = ['queueUrl', 'streamName', 'webhookUrl', 'natsUrl', 'amqpUrl', 'kafkaBrokers'] as const;

const SINK_PAIRS = [
  ['sinkAccessKey', 'sinkSecretKey'],
  ['sinkCertFile', 'sinkKeyFile'],
  ['natsUrl', 'natsSubject'],
  ['amqpUrl', 'amqpExchange'],
  ['kafkaBrokers', 'kafkaTopic'],
  ['kafkaUsername', 'kafkaPassword'],
] as const;

const halfOf = (one: string, other: string) => `only one of ${one} and ${other} is set: set both, or neither`;

function* scopeProblems({ bucket, common }: Template): Generator<string> {
  // The second ending is that of an access point's alias.
  if (/--xa?-s3$/.test(bucket))
    yield `${bucket} is a directory bucket (S3 Express), which is not supported: use a general purpose bucket`;
  const swallowing = common.excludePrefixes?.find((excluded) => fits(`${excluded}*`, common.prefix));
  if (swallowing)
    yield `excludePrefixes has ${swallowing}, which leaves out every key: exclude less, or correct prefix`;
}

function* storeProblems({ common }: Template): Generator<string> {
  if (!common.accessKey !== !common.secretKey) yield halfOf('accessKey', 'secretKey');
  if (common.sessionToken && !common.accessKey)
    yield 'sessionToken is set without accessKey and secretKey: set all three';
}

function* sinkProblems({ bucket, common, place }: Template): Generator<string> {
  const sinks = SINKS.filter((name) => place[name]);
  if (sinks.length > 1) yield `${sinks.join(' and ')} are set, but a pipeline feeds one sink: keep one`;
  const all = { ...common, ...place };
  for (const [one, other] of SINK_PAIRS) if (!all[one] !== !all[other]) yield halfOf(one, other);
  // Whoever names a certificate expects TLS, and must not get plain text in silence.
  if (common.sinkCaFile || common.sinkCertFile) {
    const given = common.sinkCaFile ? 'sinkCaFile' : 'sinkCertFile';
    if (place.amqpUrl?.startsWith('amqp:')) yield `${given} is set, but TLS is off: use amqps:// in amqpUrl`;
    if (place.kafkaBrokers && !place.kafkaTls) yield `${given} is set, but TLS is off: set kafkaTls to true`;
  }
  if (Buffer.byteLength(place.amqpRoutingKey.replaceAll(BUCKET, bucket)) > 255)
    yield 'amqpRoutingKey is over 255 bytes: shorten it';
}

function* feedProblems({ common: { feed, confirm }, place }: Template): Generator<string> {
  if (place.feedQueueUrl && feed !== 'queue') yield `feedQueueUrl is set, but feed is ${feed}: keep one`;
  if (feed === 'queue' && !place.feedQueueUrl)
    yield 'feed is queue: set feedQueueUrl to a dedicated copy of the events';
  if (place.feedQuery && feed !== 'table') yield `feedQuery is set, but feed is ${feed}: keep one`;
  if (feed === 'table' && !place.feedQuery)
    yield 'feed is table: set feedQuery to a query that gives the processed keys';
  // A command that sends nothing may lack the sink's settings.
  if (feed === 'sink' && (place.queueUrl ?? place.webhookUrl))
    yield 'feed is sink, but only NATS, AMQP, Kafka and a stream can be read beside their consumers: ' +
      'use the relay, or set feedQueueUrl to a dedicated copy of the events';
  if (feed === 'sink' && place.amqpUrl && !place.amqpManagementUrl)
    yield "feed is sink, but AMQP alone cannot show that the application's queue got an event: set amqpManagementUrl";
  if ((feed === 'sink' || feed === 'queue') && confirm === 'consumer')
    yield `feed is ${feed}, but under confirm: consumer only the consumer's own records count: keep one of the two`;
}

function* timingProblems({ common }: Template): Generator<string> {
  if (common.removalGrace >= common.maxInterval) {
    const [grace, limit] = [common.removalGrace, common.maxInterval].map(formatDuration);
    yield `grace (${grace}) must be shorter than maxInterval (${limit}), or every gap is found too late`;
  }
  if (common.lease < 500) yield 'lease must be at least 500ms, to be renewed in time';
}

/** A command that does not use the sink may have its public settings, such as a subject, without the secret ones. */
export function checkTemplate(template: Template, usesSink: boolean): void {
  const rules = [scopeProblems, storeProblems, ...(usesSink ? [sinkProblems] : []), feedProblems, timingProblems];
  const [problem] = rules.flatMap((find) => [...find(template)]);
  if (problem) throw new UsageError(`pipeline ${template.common.name.replaceAll(BUCKET, template.bucket)}: ${problem}`);
}

/** Whether some name could match both `a` and `b`. Each is a plain name or a pattern with `*`. */
export function mayShareName(a: string, b: string): boolean {
  if (!a.includes('*')) return fits(b, a);
  return b.includes('*') ? mayOverlap(parseGlob(a), parseGlob(b)) : matchesGlob(b, parseGlob(a));
}

const queuesOf = (url: string, buckets: string) => queueName(url.replaceAll(BUCKET, buckets));

/**
 * Reading a queue deletes its messages, so a feed's queue must not be any pipeline's sink. That includes the sinks that
 * a pattern would give to buckets that do not exist yet.
 */
export function refuseSinkAsFeed(url: string, setting: string, entries: readonly Configured[], buckets = '*'): void {
  const read = queuesOf(url, buckets);
  const fed = entries.find((entry) => {
    const { sink } = placesOf(entry);
    if (sink?.kind !== 'sqs' || !mayShareName(read, queuesOf(sink.url, bucketsOf(entry)))) return false;
    const isOwnedByBucket = isPattern(entry) && sink.url.includes(BUCKET);
    return !(isOwnedByBucket && entry.leftOut.some((other) => fits(queuesOf(sink.url, other), read)));
  });
  if (!fed) return;
  throw new UsageError(
    `queue ${read} is the sink of pipeline ${fed.name}, and reading it would take the consumer's messages: ` +
      `give ${setting} a dedicated copy of the events, under another name`,
  );
}
