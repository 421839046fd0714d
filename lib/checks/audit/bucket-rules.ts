import type { Pipeline } from '../../config/settings.js';
import type { NotificationRule } from '../../store/notification-rules.js';
import type { Finding } from './finding.js';
import type { BucketRules } from './observe.js';

const EVENTS_OF_KIND = {
  created: ['Put', 'Post', 'Copy', 'CompleteMultipartUpload'].map((name) => `s3:ObjectCreated:${name}`),
  removed: ['Delete', 'DeleteMarkerCreated'].map((name) => `s3:ObjectRemoved:${name}`),
};

/** The id in `arn:minio:sqs:<region>:<id>:webhook`. */
export function webhookId(arn: string): string | undefined {
  return /^arn:minio:sqs:[^:]*:([^:]+):webhook$/.exec(arn)?.[1];
}

const findingOf =
  ({ name }: Pipeline) =>
  (result: Finding['result'], evidence: string): Finding => ({ property: `rules:${name}`, result, evidence });

/** Whether the bucket sends the target an event for every write of the pipeline. */
export function auditBucketRules({ pipeline, rules }: BucketRules, target: string): Finding {
  const { bucket } = pipeline;
  const finding = findingOf(pipeline);
  if (!rules) return finding('unverified', `allow the access key s3:GetBucketNotification on bucket ${bucket}`);
  const ours = rules.filter((rule) => webhookId(rule.target) === target);
  if (ours.length === 0)
    return finding('fail', `bucket ${bucket} has no rule for target ${target}: add one with mc event add`);

  return matchRules(pipeline, ours, target);
}

/** Whether one target's rules announce every write of the pipeline. */
export function matchRules(pipeline: Pipeline, ours: NotificationRule[], target: string): Finding {
  const { bucket, prefix, suffix, events } = pipeline;
  const finding = findingOf(pipeline);
  const wide = ours.filter((rule) => prefix.startsWith(rule.prefix) && suffix.endsWith(rule.suffix));
  const announced = new Set(wide.flatMap((rule) => rule.events));
  const silent = events
    .flatMap((kind) => EVENTS_OF_KIND[kind])
    .filter((event) => !announced.has(event) && !announced.has(event.replace(/\w+$/, '*')));
  const keys = `${bucket}/${prefix}*${suffix}`;
  if (silent.length === 0) return finding('pass', `${events.join(' and ')} events of ${keys} go to ${target}`);
  const missed =
    wide.length === 0 ? `every rule for ${target} is narrower than` : `no rule sends ${silent.join(', ')} for all of`;
  return finding('fail', `${missed} ${keys}: widen the rule, or narrow the pipeline`);
}
