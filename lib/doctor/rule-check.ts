import type { Pipeline } from '../config/pipeline.js';
import { describeFilter, patternsOf } from '../model/filter.js';
import {
  DELETE_EVENTS,
  describeRule,
  globOfRule,
  HEAD_EVENT,
  hasEvent,
  type NotificationRule,
  type RuleHistory,
  type Targets,
  targetIdOf,
  UPLOAD_EVENTS,
  unannouncedEvents,
  webhookId,
  withoutTarget,
} from '../model/rules.js';
import type { Traits } from '../model/traits.js';
import { contains, parseGlob } from '../support/glob.js';
import { type Check, check } from './check.js';

export const RULES = 'notification rules';

const EXPIRIES = DELETE_EVENTS.map((name) => name.replace('ObjectRemoved', 'LifecycleExpiration'));

const hasAny = (rule: NotificationRule, names: string[]) => names.some((name) => hasEvent(rule, name));

/** What is wrong with a bucket that has no rule for the pipeline. */
function describeLackOfRules({ bucket, minioTarget }: Pipeline, state: RuleHistory['state']): string {
  const lack = `bucket ${bucket} has no rule${minioTarget && ` for target ${minioTarget}`}`;
  if (state === 'missing')
    return `a rule of bucket ${bucket} is gone, and stays in force: add it again, on MinIO with "mc event add", or name another target in minioTarget`;
  if (state === 'none') return `${lack}, so every write becomes a gap: add one, on MinIO with "mc event add"`;
  return `${lack}, so the pipeline is held: add one, on MinIO with "mc event add", or ${minioTarget ? 'correct minioTarget' : 'name the bucket in excludeBuckets'}`;
}

/**
 * Warns of settings that ask for more than the rule announces. Settings only narrow the rule, so the excess is never
 * repaired.
 */
function beyondRule(pipeline: Pipeline, rules: NotificationRule[]): string | undefined {
  const { prefix, suffix, events } = pipeline;
  const kinds = events ?? (rules.some((rule) => hasAny(rule, UPLOAD_EVENTS)) ? ['created'] : []);
  const wanted = kinds.flatMap((kind) => (kind === 'created' ? UPLOAD_EVENTS : DELETE_EVENTS));
  // Without a prefix or suffix, the pipeline takes whichever keys the rule does, so only event names are compared.
  const unannounced =
    prefix || suffix
      ? unannouncedEvents(patternsOf(pipeline).map(parseGlob), rules, wanted)
      : wanted.filter((name) => !rules.some((rule) => hasEvent(rule, name)));
  if (unannounced.length === 0) return undefined;
  return `No rule sends ${unannounced.join(', ')} for all of ${describeFilter(pipeline)}, and what it leaves out is not repaired`;
}

function beyondPipelines(pipeline: Pipeline, rules: NotificationRule[], all: Pipeline[]): string | undefined {
  const ofBucket = all.filter(({ bucket, excludePrefixes }) => bucket === pipeline.bucket && !excludePrefixes);
  const patterns = ofBucket.flatMap(patternsOf).map(parseGlob);
  const wider = rules.find((rule) => !patterns.some((pattern) => contains(pattern, globOfRule(rule))));
  if (!wider) return undefined;
  const consequence = webhookId(wider.target)
    ? 'no run checks them, and the relay quarantines them'
    : 'no run checks them';
  return `The rule announces more keys than the settings take in. Where no pipeline takes them, ${consequence}`;
}

/** Only a warning, because the bucket may have no lifecycle rule, and our access key may not be allowed to find out. */
function withoutExpiry(pipeline: Pipeline, rules: NotificationRule[]): string | undefined {
  if (pipeline.events && !pipeline.events.includes('removed')) return undefined;
  const omitsExpiry = (rule: NotificationRule) =>
    hasAny(rule, DELETE_EVENTS) && unannouncedEvents([globOfRule(rule)], rules, EXPIRIES).length > 0;
  const target = rules.find(omitsExpiry)?.target;
  return target && `Each delete by a lifecycle rule becomes a gap: also send s3:LifecycleExpiration:* to ${target}`;
}

function withHeadEvents(rules: NotificationRule[]): string | undefined {
  if (!rules.some((rule) => hasEvent(rule, HEAD_EVENT))) return undefined;
  return (
    'The rule also announces reads. Repairs mostly avoid HEAD, but the consumer gets an ObjectAccessed:Head from this command, and ' +
    'for an object that was overwritten, is missing from listings or has unusual metadata. Unless it needs reads, add the rule with "--event put,delete"'
  );
}

function checkTargets(pipeline: Pipeline, targets: Targets, all: Pipeline[], { namesExpiryApart }: Traits): Check {
  const [rules = []] = targets;
  const misspelt = targets.flat().find((rule) => rule.misspelt);
  if (misspelt)
    return check(
      RULES,
      'fail',
      `a rule for ${misspelt.target} is not URL-encoded, and so matches no key: ${misspelt.misspelt}`,
      'misspelt',
    );
  if (new Set(targets.map(withoutTarget)).size > 1) {
    const names = targets.map(([rule]) => targetIdOf(rule?.target ?? '')).join(' and ');
    const detail = `the rules of ${names} differ, so only what all of them announce is sent: say which is yours with minioTarget`;
    return check(RULES, 'unverified', detail);
  }
  const caveats = [
    beyondRule(pipeline, rules),
    beyondPipelines(pipeline, rules, all),
    withHeadEvents(rules),
    namesExpiryApart && withoutExpiry(pipeline, rules),
  ].filter(Boolean);
  const announced = `the bucket sends ${targets.flat().map(describeRule).join('; ')}`;
  return check(RULES, caveats.length > 0 ? 'warn' : 'pass', [announced, ...caveats].join('. '));
}

/** `history` is undefined if the store's rules cannot be read. `all` are the pipelines among which the relay routes. */
export function checkRules(
  pipeline: Pipeline,
  history: RuleHistory | undefined,
  all: Pipeline[],
  traits: Traits,
): Check {
  if (!history) {
    const remedy = `if it has any, allow the access key s3:GetBucketNotification on bucket ${pipeline.bucket}`;
    return check(
      RULES,
      'unverified',
      `the store does not tell them, so runs go by the last known rule or the settings: ${remedy}`,
      'unreadable',
    );
  }
  const targets = history.state === 'known' && history.periods.at(-1)?.targets;
  if (!targets) return check(RULES, 'fail', describeLackOfRules(pipeline, history.state), history.state);
  return checkTargets(pipeline, targets, all, traits);
}
