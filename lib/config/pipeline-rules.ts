import { formatDuration } from '../support/duration.js';
import { UsageError } from '../support/errors.js';
import type { Pipeline } from './settings.js';

const DATE_PARTS = ['{yyyy}', '{MM}', '{dd}', '{HH}'];

/** Other text in braces stays literal, since keys may hold braces. */
export function splitDatePrefix(prefix: string): Pick<Pipeline, 'prefix' | 'datePrefix'> {
  const parts: string[] = prefix.match(/\{(y+|m+|d+|h+)\}/gi) ?? [];
  if (parts.length === 0) return { prefix };
  const used = new Set(parts);
  if (!DATE_PARTS.slice(0, used.size).every((part) => used.has(part)) || used.size > DATE_PARTS.length) {
    throw new UsageError(
      `prefix ${prefix} has ${parts.join(', ')}: use {yyyy}, then optionally {MM}, {dd} and {HH}, leaving none out`,
    );
  }
  return { prefix: prefix.slice(0, prefix.indexOf(parts[0] ?? '')), datePrefix: prefix };
}

/** Rules across settings. */
export function checkPipeline(pipeline: Pipeline): void {
  const refuse = (problem: string) => {
    throw new UsageError(`pipeline ${pipeline.name}: ${problem}`);
  };
  const sinks = (['queueUrl', 'streamName', 'webhookUrl'] as const).filter((name) => pipeline[name]);
  if (sinks.length > 1) refuse(`${sinks.join(' and ')} are set, but a pipeline feeds one sink: keep one`);
  for (const [id, secret] of [
    ['accessKey', 'secretKey'],
    ['sinkAccessKey', 'sinkSecretKey'],
  ] as const) {
    if (!pipeline[id] !== !pipeline[secret]) refuse(`only one of ${id} and ${secret} is set: set both, or neither`);
  }
  if (pipeline.grace >= pipeline.maxInterval) {
    const [grace, limit] = [pipeline.grace, pipeline.maxInterval].map(formatDuration);
    refuse(`grace (${grace}) must be shorter than maxInterval (${limit}), or every gap is found too late`);
  }
  if (pipeline.lease < 500) refuse('lease must be at least 500ms, to be renewed in time');
}
