import { UsageError } from '../support/errors.js';
import { matchesGlob, parseGlob } from '../support/glob.js';
import type { Pattern, Pipeline } from './settings.js';

// A bucket with `*` in it is a pattern. It stands among the pipelines until a command puts its members in its place.

const BUCKET = '{bucket}';
const BUCKET_NAME = /^[A-Za-z0-9][\w.:-]{0,254}$/;
/** The settings that name a pipeline or its destination. */
export const MAY_NAME_BUCKET = [
  'name',
  'queueUrl',
  'streamName',
  'webhookUrl',
  'natsSubject',
  'amqpExchange',
  'amqpRoutingKey',
  'kafkaTopic',
] as const;

export const isPattern = (pipeline: Pipeline): pipeline is Pattern => pipeline.bucket.includes('*');

function filledIn(template: Pipeline, bucket: string): Pipeline {
  const pipeline = { ...template, bucket };
  for (const name of MAY_NAME_BUCKET) {
    const text = template[name];
    if (text) pipeline[name] = text.replaceAll(BUCKET, bucket);
  }
  return pipeline;
}

export const fits = (pattern: string, bucket: string) => matchesGlob(bucket, parseGlob(pattern));

function patternOf(template: Pipeline, leftOut: string[]): Pattern {
  const [before = '', after, ...more] = template.name.split(BUCKET);
  if (after === undefined || more.length > 0) {
    throw new UsageError(
      `pipeline ${template.name} has the pattern ${template.bucket}, so each bucket needs a name of its own: ` +
        `put ${BUCKET} in name once, or leave name out`,
    );
  }
  // Each is made once, since others keep their state by it.
  const members = new Map<string, Pipeline>();
  const isTaken = (bucket: string) => leftOut.some((other) => fits(other, bucket));
  const pattern: Pattern = {
    ...template,
    leftOut,
    name: before + template.bucket + after,
    memberFor(bucket) {
      if (!members.has(bucket) && BUCKET_NAME.test(bucket) && fits(template.bucket, bucket) && !isTaken(bucket))
        members.set(bucket, { ...filledIn(template, bucket), pattern });
      return members.get(bucket);
    },
    memberNamed(name) {
      const member = pattern.memberFor(name.slice(before.length, name.length - after.length));
      return member?.name === name ? member : undefined;
    },
  };
  return pattern;
}

/** A pipeline that names a bucket takes it from every pattern. Of patterns that would give one name, the first has it. */
export function withPatterns(templates: readonly Pipeline[]): Pipeline[] {
  const named = templates.filter((each) => !isPattern(each));
  return templates.map((template, index) => {
    if (!isPattern(template)) return filledIn(template, template.bucket);
    const earlier = templates.slice(0, index).filter((each) => isPattern(each) && each.name === template.name);
    const taken = [...named.filter(({ bucket }) => fits(template.bucket, bucket)), ...earlier];
    return patternOf(template, [...taken.map(({ bucket }) => bucket), ...(template.excludeBuckets ?? [])]);
  });
}

export function pipelineNamed(pipelines: readonly Pipeline[], name: string): Pipeline | undefined {
  return (
    pipelines.find((each) => each.name === name) ??
    pipelines.filter(isPattern).flatMap((pattern) => pattern.memberNamed(name) ?? [])[0]
  );
}

/** Puts each pattern's members among these buckets in its place. */
export function membersAmong(pipelines: readonly Pipeline[], buckets: Iterable<string>): Pipeline[] {
  const sorted = [...new Set(buckets)].sort();
  return pipelines.flatMap((each) => (isPattern(each) ? sorted.flatMap((name) => each.memberFor(name) ?? []) : each));
}
