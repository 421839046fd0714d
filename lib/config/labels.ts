import type { Pipeline } from './settings.js';

export const PIPELINE_LABELS = ['pipeline', 'minio_instance', 'target_id'] as const;

export type PipelineLabels = Record<(typeof PIPELINE_LABELS)[number], string>;

/** What identifies a pipeline's series. `target_id` is spelt as in MinIO's own metrics, so that the two can be joined. */
export function labelsOf({ name, minioInstance, endpoint, minioTarget }: Pipeline): PipelineLabels {
  return {
    pipeline: name,
    minio_instance: minioInstance ?? (endpoint ? new URL(endpoint).host : ''),
    target_id: minioTarget,
  };
}
