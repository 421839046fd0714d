import type { z } from 'zod';
import type { Layout } from './layout.js';
import type { COMMON_SETTINGS, PROCESS_SETTINGS, ValuesOf } from './settings.js';
import type { SinkSettings, Source } from './sinks.js';

// What the settings are read into.

/** The settings that a pattern passes to each of its members unchanged. Durations are in milliseconds. */
export interface CommonSettings extends Omit<ValuesOf<typeof COMMON_SETTINGS>, 'bucket'> {
  name: string;
  /** The setting up to its first time field. */
  prefix: string;
  /** Set if the setting `prefix` says where a key holds its time. */
  layout?: Layout;
  feed: z.output<typeof COMMON_SETTINGS.feed.value>;
  /** Zero under `feed: none`, where no event can be on its way. */
  grace: number;
  /** How long a key must stay absent before its removal is inferred. It is always the setting `grace`. */
  removalGrace: number;
  /** Without the setting `mode`, a command other than `reconcile` has that of the scheduled job. */
  isModeSet?: boolean;
}

/** Whether events that are read from a queue, a stream or a broker would count as delivered. */
export const canHaveReader = ({ feed, confirm }: CommonSettings) =>
  feed !== 'none' && feed !== 'table' && confirm === 'sink';

/** How to ask the application's table. */
export interface TableSettings {
  query: string;
  /** Undefined if neither `feedDatabaseUrl` nor `databaseUrl` is set. */
  url: string | undefined;
  caFile: string | undefined;
  timeout: number;
}

export interface Places {
  sink: SinkSettings | undefined;
  /** The queue, stream or broker that the feed reads, if any. */
  feedSource: Source | undefined;
  table?: TableSettings | undefined;
}

/** Connects one bucket to one sink. */
export interface Pipeline extends CommonSettings, Places {
  bucket: string;
  /** The pattern that this pipeline is a member of, if any. */
  pattern?: Pattern;
}

/** Makes a pipeline, its member, of each bucket that fits. It has no bucket and no sink itself. */
export interface Pattern extends CommonSettings {
  /** With at least one `*`. */
  buckets: string;
  /** The members' sink and feed, whose names may still hold `{bucket}`. */
  template: Places;
  /** The buckets that fit and are not its members: those that are excluded, and those that another pipeline names. */
  leftOut: string[];
  memberFor(bucket: string): Pipeline | undefined;
  memberNamed(name: string): Pipeline | undefined;
}

/** One entry of the settings. */
export type Configured = Pipeline | Pattern;

export interface Config extends ValuesOf<typeof PROCESS_SETTINGS> {
  pipelines: Configured[];
  /** All entries, including those that `--pipeline` left out of `pipelines`. */
  configured: Configured[];
  /** The values of `--pipeline`, if it was given. */
  chosen?: string[] | undefined;
}

export const PIPELINE_LABELS = ['pipeline', 'minio_instance', 'target_id'] as const;

export type PipelineLabels = Record<(typeof PIPELINE_LABELS)[number], string>;

/** What identifies a pipeline's series. `target_id` is spelt as in MinIO's own metrics, so that the two can be joined. */
export function labelsOf({ name, minioInstance, endpoint, minioTarget }: CommonSettings): PipelineLabels {
  return {
    pipeline: name,
    minio_instance: minioInstance ?? (endpoint ? new URL(endpoint).host : ''),
    target_id: minioTarget,
  };
}
