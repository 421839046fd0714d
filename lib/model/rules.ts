import { isDeepStrictEqual } from 'node:util';
import { ANY_CHARACTER, contains, type Glob, matchesGlob, parseGlob } from '../support/glob.js';
import type { Kind, Subject } from './types.js';

// What a bucket's notification rules announce to a pipeline's target, and when they did.

export interface NotificationRule {
  /** An ARN, or `EventBridge`. */
  target: string;
  /** Such as `s3:ObjectCreated:*`. */
  events: string[];
  prefix: string;
  suffix: string;
  /** The store reads `*` and `?` in the prefix and the suffix as wildcards. */
  wildcards?: true;
  /** Advice on correcting the filter, if it is spelt so that the store will not match the intended keys. */
  misspelt?: string;
}

const globs = new WeakMap<NotificationRule, Glob>();

export function globOfRule(rule: NotificationRule): Glob {
  let glob = globs.get(rule);
  if (!glob) {
    const { prefix, suffix, wildcards } = rule;
    glob = wildcards ? parseGlob(`${prefix}*${suffix}`.replaceAll('?', ANY_CHARACTER)) : [prefix, suffix];
    globs.set(rule, glob);
  }
  return glob;
}

const created = (...names: string[]) => names.map((name) => `s3:ObjectCreated:${name}`);
const UPLOAD = created('Put', 'Post', 'Copy');
const MULTIPART_UPLOAD = created('CompleteMultipartUpload', 'Copy');
/** MinIO also gives some plain uploads the etag of one part. */
const ONE_PART = created('CompleteMultipartUpload', 'Put', 'Post', 'Copy');
const MARKER = [
  's3:ObjectRemoved:DeleteMarkerCreated',
  's3:LifecycleExpiration:DeleteMarkerCreated',
  's3:ObjectLifecycle:Expiration:DeleteMarker',
];
export const DELETION = [
  's3:ObjectRemoved:Delete',
  's3:LifecycleExpiration:Delete',
  's3:ObjectLifecycle:Expiration:Current',
];

/** MinIO announces each HEAD that finds an object under this name, which the defaults of `mc event add` include. */
export const HEAD_EVENT = 's3:ObjectAccessed:Head';

/** What a rule must announce, to announce every upload and every deletion by a client. */
export const UPLOAD_EVENTS = created('Put', 'Post', 'CompleteMultipartUpload');
export const DELETE_EVENTS = ['s3:ObjectRemoved:Delete', 's3:ObjectRemoved:DeleteMarkerCreated'];

export const EVENTS_OF_KIND: Record<Kind, string[]> = { created: ONE_PART, removed: [...MARKER, ...DELETION] };

/** A write, and what is known of its event beyond what a listing shows. */
export interface Announceable extends Pick<Subject, 'key' | 'kind' | 'etag'> {
  /** A removal that left no delete marker. */
  inferred?: boolean;
  /** The store's own name for the event, if it came in the live stream. */
  eventName?: string;
}

/** The names that the event of a write may have had, the likeliest first. */
export function eventNamesOf({ kind, etag, inferred, eventName }: Announceable): string[] {
  if (eventName) return [eventName];
  if (kind === 'removed') return inferred ? DELETION : MARKER;
  if (etag.endsWith('-1')) return ONE_PART;
  return etag.includes('-') && /-\d+$/.test(etag) ? MULTIPART_UPLOAD : UPLOAD;
}

export function hasEvent({ events }: NotificationRule, name: string): boolean {
  return events.some((event) => event === name || (event.endsWith('*') && name.startsWith(event.slice(0, -1))));
}

/** The rules of each target that may be the pipeline's. There is usually one target. */
export type Targets = NotificationRule[][];

/** Whether all of the targets, only some, or none would have been sent an event. */
export type Announced = 'all' | 'some' | 'none';

export function announcedTo(targets: Targets, key: string, names: readonly string[]): Announced {
  const announces = (rule: NotificationRule) =>
    names.some((name) => hasEvent(rule, name)) && matchesGlob(key, globOfRule(rule));
  let found = 0;
  for (const rules of targets) if (rules.some(announces)) found++;
  return found === 0 ? 'none' : found === targets.length ? 'all' : 'some';
}

/** The id in `arn:minio:sqs:<region>:<id>:<type>`, or else the whole name. */
export const targetIdOf = (target: string) => /^arn:minio:sqs:[^:]*:([^:]+):/.exec(target)?.[1] ?? target;

/** The settings that help to identify a pipeline's target. */
export interface TargetHints {
  /** The target's id, or empty if the setting is not given. */
  minioTarget: string;
  /** Tests for the targets that may lead to the pipeline's sink, the most direct first. */
  bySink: ((target: string) => boolean)[];
}

export function targetsOf(rules: readonly NotificationRule[], { minioTarget, bySink }: TargetHints): Targets {
  const all = [...new Set(rules.map(({ target }) => target))].sort();
  const named = all.filter((target) => !minioTarget || targetIdOf(target) === minioTarget);
  const meant = bySink.map((leadsToSink) => named.filter(leadsToSink)).find(({ length }) => length > 0) ?? named;
  return meant.map((target) => rules.filter((rule) => rule.target === target));
}

/** All of a bucket's rules, as they were read from `firstSeen` through `lastSeen`, on the store's clock. */
export interface RuleReading {
  rules: NotificationRule[];
  firstSeen: number;
  lastSeen: number;
}

/**
 * A span of time with unchanged rules. A change is only known to lie between two readings, so periods overlap. A null
 * bound is open.
 */
export interface RulePeriod {
  targets: Targets;
  firstSeen: number;
  from: number | null;
  until: number | null;
}

export interface RuleHistory {
  /**
   * - `known`: the target has rules.
   * - `missing`: the target had rules, and the last of them stay in force.
   * - `none`: the target never had rules, or they cannot be read, and the pipeline goes by its settings.
   * - `unsubscribed`: the target never had rules, and nothing shows that the bucket is meant for this consumer.
   */
  state: 'known' | 'missing' | 'none' | 'unsubscribed';
  /** Oldest first. Empty unless the target has had rules. The first period also applies to all earlier time. */
  periods: RulePeriod[];
  /** When a pipeline that was `unsubscribed` saw its first rule. */
  subscribedAt?: number;
}

const targetOf = (rules: NotificationRule[]) => rules[0]?.target;

/** Serialises rules without their target, so that the rules of two targets can be compared. */
export const withoutTarget = (rules: NotificationRule[]) => JSON.stringify(rules.map(({ target: _, ...rule }) => rule));

/** `readings` are oldest first. `isNamed` is true if the settings name the bucket, and false if a pattern matched it. */
export function historyOf(readings: readonly RuleReading[], hints: TargetHints, isNamed: boolean): RuleHistory {
  const periods: RulePeriod[] = [];
  // Targets that once existed beside ours. When ours is gone, none of them may be taken for ours as "the only target".
  const others = new Set<string>();
  const isUnsubscribed = (reading?: RuleReading) => reading && (!isNamed || reading.rules.length > 0);
  let isMissing = false;
  let subscription = {};
  for (const [index, { rules, firstSeen }] of readings.entries()) {
    const last = periods.at(-1);
    const present = rules.filter(({ target }) => !others.has(target));
    // A target that is gone may have been ours, so its rules stay in force unless another target has the same rules.
    const successors = targetsOf(present, hints).map(withoutTarget);
    const gone = (last?.targets ?? []).filter(
      (own) => !present.some(({ target }) => target === targetOf(own)) && !successors.includes(withoutTarget(own)),
    );
    const targets = targetsOf([...present, ...gone.flat()], hints);
    isMissing = targets.some((own) => gone.some((each) => targetOf(each) === targetOf(own)));
    if (targets.length === 0) continue;
    for (const rule of rules) if (!targets.flat().includes(rule)) others.add(rule.target);
    if (isDeepStrictEqual(last?.targets, targets)) continue;
    if (last) last.until = firstSeen;
    else if (isUnsubscribed(readings[index - 1])) subscription = { subscribedAt: firstSeen };
    periods.push({ targets, firstSeen, from: last ? (readings[index - 1]?.lastSeen ?? null) : null, until: null });
  }
  if (periods.length > 0) return { state: isMissing ? 'missing' : 'known', periods, ...subscription };
  return { state: isUnsubscribed(readings.at(-1)) ? 'unsubscribed' : 'none', periods };
}

/** Whether a period may have been in force at a time that is known to within `precision`. */
export function wasInForce({ from, until }: RulePeriod, time: number, precision: number): boolean {
  return (from === null || time >= from - precision) && (until === null || time <= until + precision);
}

/** The periods that may have been in force at or after a time. */
export function periodsSince(periods: readonly RulePeriod[], time: number): RulePeriod[] {
  return periods.filter(({ until }) => until === null || until >= time);
}

/** The widest result (`all`, then `some`, then `none`) among the periods. With no period, the settings alone decide. */
export function announcedIn(periods: readonly RulePeriod[], write: Announceable): Announced {
  if (periods.length === 0) return 'all';
  const names = eventNamesOf(write);
  let most: Announced = 'none';
  for (const { targets } of periods) {
    const announced = announcedTo(targets, write.key, names);
    if (announced === 'all') return announced;
    if (announced === 'some') most = announced;
  }
  return most;
}

/** By the rules that may have been in force when a write was made, or have been since. */
export const announcedSince = ({ periods }: RuleHistory, write: Announceable, time: number) =>
  announcedIn(periodsSince(periods, time), write);

/** The rules of these periods that have any of the events. */
export function rulesFor(periods: readonly RulePeriod[], names: readonly string[]): NotificationRule[] {
  return periods.flatMap(({ targets }) => targets.flat()).filter((rule) => names.some((name) => hasEvent(rule, name)));
}

/** Such as `ObjectCreated:* of in/*.jpg to PRIMARY`. */
export function describeRule({ target, events, prefix, suffix }: NotificationRule): string {
  const names = events.map((event) => event.replace(/^s3:/, '')).join(' and ');
  return `${names} of ${`${prefix}*${suffix}`.replace(/\*+/g, '*')} to ${targetIdOf(target)}`;
}

/** The id in `arn:minio:sqs:<region>:<id>:webhook`. */
export function webhookId(arn: string): string | undefined {
  return /^arn:minio:sqs:[^:]*:([^:]+):webhook$/.exec(arn)?.[1];
}

export const takesAllOf = (keys: Glob, rule: NotificationRule) => contains(globOfRule(rule), keys);

/** Those of `events` that the rules do not announce for all of these keys. */
export function unannouncedEvents(keys: readonly Glob[], rules: NotificationRule[], events: string[]): string[] {
  const announces = (glob: Glob, event: string) =>
    rules.some((rule) => takesAllOf(glob, rule) && hasEvent(rule, event));
  return events.filter((event) => !keys.every((glob) => announces(glob, event)));
}
