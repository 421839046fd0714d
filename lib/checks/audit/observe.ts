import type { Pipeline } from '../../config/settings.js';
import { StoreError } from '../../store/errors.js';
import { type MinioInfo, readMinioInfo } from '../../store/minio-admin.js';
import { type NotificationRule, readNotificationRules } from '../../store/notification-rules.js';
import { openStore } from '../../store/store.js';
import { UsageError } from '../../support/errors.js';

export interface BucketRules {
  pipeline: Pipeline;
  /** Absent when the access key may not read them. */
  rules?: NotificationRule[];
}

export interface Observation {
  info: MinioInfo | { refused: string };
  buckets: BucketRules[];
}

/** A contract is about one target of one MinIO: the pipelines that it feeds. */
export function pipelinesOfTarget(pipelines: Pipeline[], target: string | undefined): Pipeline[] {
  const fed = pipelines.filter(({ minioTarget }) => !target || !minioTarget || minioTarget === target);
  if (pipelines.length > 0 && fed.length === 0) {
    throw new UsageError(
      `no pipeline has the contract's target, ${target}, as its minioTarget: correct one of the two`,
    );
  }
  const stores = new Set(fed.map(({ endpoint }) => endpoint && new URL(endpoint).origin));
  if (stores.size > 1) {
    const names = fed.map(({ name }) => name).join(', ');
    throw new UsageError(`the pipelines are on different stores: choose one of ${names} with --pipeline`);
  }
  return fed;
}

export function unlessDenied(error: unknown): undefined {
  if (!(error instanceof StoreError && error.code === 'AccessDenied')) throw error;
}

/** Only reads. A missing permission leaves a part unknown; a store that is down is an error. */
export async function observe(pipelines: Pipeline[]): Promise<Observation> {
  let info: Observation['info'] | undefined;
  const buckets = [];
  for (const pipeline of pipelines) {
    const store = await openStore(pipeline);
    try {
      info ??= await readMinioInfo(store);
      buckets.push({ pipeline, rules: await readNotificationRules(store).catch(unlessDenied) });
    } finally {
      store.close();
    }
  }
  return { info: info ?? { refused: 'no store is configured: set S3_ENDPOINT and S3_BUCKET' }, buckets };
}
