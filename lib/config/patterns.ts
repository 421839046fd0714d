import { UsageError } from '../support/errors.js';
import { matchesGlob, parseGlob } from '../support/glob.js';
import type { CommonSettings, Config, Configured, Pattern, Pipeline, Places } from './pipeline.js';
import { accessOf, type PlaceValues } from './settings.js';
import { sinkOf } from './sinks.js';

// A bucket with `*` in it is a pattern. Its members are made here, and nowhere else.

export const BUCKET = '{bucket}';
const BUCKET_NAME = /^[A-Za-z0-9][\w.:-]{0,254}$/;
/** The settings that name a pipeline's sink or feed. */
export const MAY_NAME_BUCKET = [
  'queueUrl',
  'streamName',
  'webhookUrl',
  'natsSubject',
  'amqpExchange',
  'amqpRoutingKey',
  'kafkaTopic',
  'feedQueueUrl',
  'feedQuery',
] as const;

/** One entry as the user wrote it. The name and the sink or feed settings in `place` may hold `{bucket}`. */
export interface Template {
  bucket: string;
  common: CommonSettings;
  place: PlaceValues;
  database: Pick<Config, 'databaseUrl' | 'databaseCaFile'>;
}

export const isPattern = (entry: Configured): entry is Pattern => 'buckets' in entry;
export const isPipeline = (entry: Configured): entry is Pipeline => 'bucket' in entry;

/** A pipeline's bucket, or a pattern's glob. */
export const bucketsOf = (entry: Configured) => (isPattern(entry) ? entry.buckets : entry.bucket);
export const placesOf = (entry: Configured): Places => (isPattern(entry) ? entry.template : entry);

function toPlaces({ common, place, database }: Template): Places {
  const access = accessOf(common);
  const sink = sinkOf(place, access);
  const { feedQuery: query, feedDatabaseUrl: url, feedTimeout: timeout } = place;
  if (query) {
    const server = url ? { url, caFile: undefined } : { url: database.databaseUrl, caFile: database.databaseCaFile };
    return { sink, feedSource: undefined, table: { query, timeout, ...server } };
  }
  if (place.feedQueueUrl) return { sink, feedSource: { ...access, kind: 'sqs', url: place.feedQueueUrl } };
  return { sink, feedSource: common.feed === 'sink' && sink?.kind !== 'webhook' ? sink : undefined };
}

function toPipeline(template: Template, bucket: string): Pipeline {
  const { common, place } = template;
  const filled = { ...place };
  for (const name of MAY_NAME_BUCKET) {
    const text = place[name];
    if (text) filled[name] = text.replaceAll(BUCKET, bucket);
  }
  return {
    ...common,
    ...toPlaces({ ...template, place: filled }),
    name: common.name.replaceAll(BUCKET, bucket),
    bucket,
  };
}

export const fits = (pattern: string, bucket: string) => matchesGlob(bucket, parseGlob(pattern));

function toPattern(template: Template, leftOut: string[]): Pattern {
  const { bucket: buckets, common } = template;
  const [before = '', after, ...more] = common.name.split(BUCKET);
  if (after === undefined || more.length > 0) {
    throw new UsageError(
      `pipeline ${common.name} has the pattern ${buckets}, so each bucket needs a name of its own: ` +
        `put ${BUCKET} in name once, or leave name out`,
    );
  }
  // Each member is made only once, because other code uses the Pipeline object as a map key.
  const members = new Map<string, Pipeline>();
  const isTaken = (bucket: string) => leftOut.some((other) => fits(other, bucket));
  const pattern: Pattern = {
    ...common,
    name: before + buckets + after,
    buckets,
    template: toPlaces(template),
    leftOut,
    memberFor(bucket) {
      if (!members.has(bucket) && BUCKET_NAME.test(bucket) && fits(buckets, bucket) && !isTaken(bucket))
        members.set(bucket, { ...toPipeline(template, bucket), pattern });
      return members.get(bucket);
    },
    memberNamed(name) {
      const member = pattern.memberFor(name.slice(before.length, name.length - after.length));
      return member?.name === name ? member : undefined;
    },
  };
  return pattern;
}

/**
 * A bucket that a pipeline names outright is left out of every pattern. If several patterns would give a bucket the
 * same pipeline name, only the first of them gets the bucket.
 */
export function toConfigured(templates: readonly Template[]): Configured[] {
  const hasWildcard = ({ bucket }: Template) => bucket.includes('*');
  const named = templates.filter((each) => !hasWildcard(each));
  return templates.map((template, index) => {
    if (!hasWildcard(template)) return toPipeline(template, template.bucket);
    const { name, excludeBuckets = [] } = template.common;
    const earlier = templates.slice(0, index).filter((each) => hasWildcard(each) && each.common.name === name);
    const taken = [...named.filter(({ bucket }) => fits(template.bucket, bucket)), ...earlier];
    return toPattern(template, [...taken.map(({ bucket }) => bucket), ...excludeBuckets]);
  });
}

/** Finds a pipeline, a pattern's member, or a pattern itself by name. */
export function entryNamed(entries: readonly Configured[], name: string): Configured | undefined {
  return entries.find((each) => each.name === name) ?? pipelineNamed(entries, name);
}

export function pipelineNamed(entries: readonly Configured[], name: string): Pipeline | undefined {
  return (
    entries.filter(isPipeline).find((each) => each.name === name) ??
    entries.filter(isPattern).flatMap((pattern) => pattern.memberNamed(name) ?? [])[0]
  );
}

/** Whether a pipeline is a member of this entry, which may be a pattern that `--pipeline` has narrowed. */
export const isMemberOf = (pipeline: Pipeline, entry: Configured) =>
  isPattern(entry) && entry.memberNamed(pipeline.name) === pipeline;

/** Whether an entry is among these, itself or as a pattern's member. */
export const isAmong = (entry: Configured, entries: readonly Configured[]) =>
  entries.some((other) => other === entry || (isPipeline(entry) && isMemberOf(entry, other)));

/** Replaces each pattern with its members among these buckets. */
export function membersAmong(entries: readonly Configured[], buckets: Iterable<string>): Pipeline[] {
  const sorted = [...new Set(buckets)].sort();
  return entries.flatMap((each) => (isPattern(each) ? sorted.flatMap((name) => each.memberFor(name) ?? []) : each));
}
