import { readingsOf } from '../engine/key-list.js';
import { type KeyFilter, matchesFilter } from '../model/filter.js';
import { isStorable } from '../model/keys.js';
import { UsageError } from '../support/errors.js';
import { someNames } from '../support/text.js';

// Works out which key a user's input means, and which pipelines are responsible for that key.

/** Parses bare text or `s3://bucket/key`. Returns the key, which may be empty, and the pipelines that it can belong to. */
export function splitLocation<Pipeline extends { bucket: string }>(text: string, all: readonly Pipeline[]) {
  const [, bucket, key = text] = /^\s*s3:\/\/([^/]+)\/?(.*)$/is.exec(text) ?? [];
  const pipelines = all.filter((pipeline) => pipeline.bucket === (bucket ?? pipeline.bucket));
  if (bucket !== undefined && pipelines.length === 0) {
    const buckets = someNames([...new Set(all.map((pipeline) => pipeline.bucket))]);
    throw new UsageError(`no pipeline is of bucket ${bucket}: they are of ${buckets}`);
  }
  return { key, pipelines };
}

/** The same for one whole key. */
export function locateKey<Pipeline extends { bucket: string }>(text: string, all: readonly Pipeline[]) {
  const located = splitLocation(text, all);
  if (located.key === '')
    throw new UsageError('the key is empty: give one such as photos/cat.jpg or s3://bucket/photos/cat.jpg');
  return located;
}

/**
 * The pipelines whose filter matches the key. If none does, all are returned, so that each reports the key as outside
 * its filter.
 */
export function matchingPipelines<Pipeline extends KeyFilter>(
  readings: readonly string[],
  pipelines: Pipeline[],
): Pipeline[] {
  const matching = pipelines.filter((pipeline) => readings.some((key) => matchesFilter(key, pipeline)));
  return matching.length > 0 ? matching : pipelines;
}

function urlDecoded(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** For a key of which nothing is known: what looks wrong with it, and the keys that may have been meant. */
export function respellingsOf(key: string, bucket: string): { hints: string[]; keys: string[] } {
  const withoutSlash = (text: string) => text.replace(/^\.?\/+/, '');
  const withoutBucket = (text: string) => (text.startsWith(`${bucket}/`) ? text.slice(bucket.length + 1) : text);
  const trimmed = key.trim();
  const hints = [
    trimmed !== key && 'The key starts or ends with a space.',
    withoutSlash(trimmed) !== trimmed && 'The key starts with a slash, which few keys do.',
    withoutBucket(withoutSlash(trimmed)) !== withoutSlash(trimmed) && "The key starts with the bucket's name.",
    urlDecoded(key) !== key && 'The key looks URL-encoded, as in an event: give it as the store lists it.',
  ].filter((hint) => typeof hint === 'string');
  const keys = readingsOf(key)
    // An event spells a space as +, and a URL need not.
    .flatMap((text) => [text, urlDecoded(text), urlDecoded(text.replaceAll('+', ' '))])
    .flatMap((text) => [text, withoutSlash(text), withoutBucket(withoutSlash(text))]);
  return { hints, keys: [...new Set(keys)].filter((text) => text !== key && text !== '' && isStorable(text)) };
}
