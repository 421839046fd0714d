import type { Configured, Pipeline } from '../../config/pipeline.js';
import { describeFilter, filterOf, patternsOf } from '../../model/filter.js';
import {
  DELETE_EVENTS,
  type NotificationRule,
  takesAllOf,
  UPLOAD_EVENTS,
  unannouncedEvents,
  webhookId,
} from '../../model/rules.js';
import { type MinioInfo, readMinioInfo } from '../../store/minio/admin.js';
import { readNotificationRules } from '../../store/notification-rules.js';
import { openStore } from '../../store/open-store.js';
import { UsageError } from '../../support/errors.js';
import { parseGlob } from '../../support/glob.js';
import { someNames } from '../../support/text.js';
import type { Finding } from '../contract.js';

interface BucketRules {
  pipeline: Pipeline;
  /** Absent if the access key may not read the rules. */
  rules?: NotificationRule[] | undefined;
}

export interface Observation {
  info: MinioInfo | { refused: string };
  buckets: BucketRules[];
}

/**
 * The pipelines that the contract's target feeds. They must be on one store, since a contract describes one target of
 * one MinIO.
 */
export function pipelinesOfTarget(pipelines: Configured[], target: string | undefined): Configured[] {
  const fed = pipelines.filter(({ minioTarget }) => !target || !minioTarget || minioTarget === target);
  if (pipelines.length > 0 && fed.length === 0) {
    throw new UsageError(
      `no pipeline has the contract's target, ${target}, as its minioTarget: correct one of the two`,
    );
  }
  const stores = new Set(fed.map(({ endpoint }) => endpoint && new URL(endpoint).origin));
  if (stores.size > 1) {
    const names = someNames(fed.map(({ name }) => name));
    throw new UsageError(`the pipelines are on different stores: choose one of ${names} with --pipeline`);
  }
  return fed;
}

/** Only reads. A missing permission leaves a part unknown; a store that is down is an error. */
export async function observe(pipelines: Pipeline[]): Promise<Observation> {
  let info: Observation['info'] | undefined;
  const buckets = [];
  for (const pipeline of pipelines) {
    const store = await openStore(pipeline);
    try {
      info ??= await readMinioInfo(store);
      buckets.push({ pipeline, rules: await readNotificationRules(store) });
    } finally {
      store.close();
    }
  }
  return { info: info ?? { refused: 'no store is configured: set S3_ENDPOINT and S3_BUCKET' }, buckets };
}

const NEEDED_EVENTS = { created: [...UPLOAD_EVENTS, 's3:ObjectCreated:Copy'], removed: DELETE_EVENTS };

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
function matchRules(pipeline: Pipeline, ours: NotificationRule[], target: string): Finding {
  const { events } = filterOf(pipeline);
  const finding = findingOf(pipeline);
  const globs = patternsOf(pipeline).map(parseGlob);
  const unannounced = unannouncedEvents(
    globs,
    ours,
    events.flatMap((kind) => NEEDED_EVENTS[kind]),
  );
  const keys = `${pipeline.bucket}/${describeFilter(pipeline)}`;
  if (unannounced.length === 0) return finding('pass', `${events.join(' and ')} events of ${keys} go to ${target}`);
  const isNarrower = !ours.some((rule) => globs.some((glob) => takesAllOf(glob, rule)));
  const missed = isNarrower
    ? `every rule for ${target} is narrower than`
    : `no rule sends ${unannounced.join(', ')} for all of`;
  return finding('fail', `${missed} ${keys}: widen the rule, or narrow the pipeline`);
}
