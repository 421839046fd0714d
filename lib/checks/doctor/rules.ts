import type { Pipeline } from '../../config/settings.js';
import type { NotificationRule } from '../../store/notification-rules.js';
import { matchRules, webhookId } from '../audit/bucket-rules.js';
import { type Check, check } from './check.js';

export const RULES = 'notification rules';

/** The id in `arn:minio:sqs:<region>:<id>:<type>`, or else the whole name. */
const targetOf = ({ target }: NotificationRule) => /^arn:minio:sqs:[^:]*:([^:]+):/.exec(target)?.[1] ?? target;

/** `all` are the configured pipelines, among which the relay looks for each event's. */
export function checkRules(pipeline: Pipeline, rules: NotificationRule[] | undefined, all: Pipeline[]): Check {
  const { bucket, minioTarget } = pipeline;
  if (!rules) return check(RULES, 'unverified', `allow the access key s3:GetBucketNotification on bucket ${bucket}`);
  const ours = rules.filter((rule) => !minioTarget || targetOf(rule) === minioTarget);
  const findings = [...new Set(ours.map(targetOf))].map((target) =>
    matchRules(
      pipeline,
      ours.filter((rule) => targetOf(rule) === target),
      target,
    ),
  );
  const [whole, partial] = ['pass', 'fail'].map((wanted) => findings.find(({ result }) => result === wanted));
  if (!whole) {
    const none = `bucket ${bucket} has no rule${minioTarget && ` for target ${minioTarget}`}, so every write becomes a gap`;
    return check(RULES, 'fail', partial?.evidence ?? `${none}: add one, on MinIO with "mc event add"`);
  }
  if (partial) {
    return check(
      RULES,
      'unverified',
      `${whole.evidence}, but not to every target: say which is yours with minioTarget`,
    );
  }
  const isTaken = (rule: NotificationRule) =>
    all.some(
      (each) => each.bucket === bucket && rule.prefix.startsWith(each.prefix) && rule.suffix.endsWith(each.suffix),
    );
  const wider = ours.find((rule) => !isTaken(rule));
  if (!wider) return check(RULES, 'pass', whole.evidence);
  const fate = webhookId(wider.target) ? 'no run checks them, and the relay quarantines them' : 'no run checks them';
  const keys = `${bucket}/${wider.prefix}*${wider.suffix}`;
  return check(RULES, 'warn', `${whole.evidence}, but so do those of ${keys}. Where no pipeline takes them, ${fate}`);
}
