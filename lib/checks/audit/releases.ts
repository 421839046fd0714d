import { formatDuration } from '../../support/duration.js';
import type { Delivery } from './contract.js';

/** What one release does and no setting shows. A row says nothing about any other release, however close. */
export interface Release {
  /** A fork or a hotfix can report the same version; the commit tells them apart. */
  commit: string;
  success: string;
  timeoutMs: number;
  retryIntervalMs: number;
  /** What `queue_limit=0` stands for. */
  defaultQueueLimit: number;
  /** Events that can wait in memory on one node. */
  memorySlots: number;
  /** Whether a metric counts dropped events. */
  countsLosses: boolean;
  /** Whether a start reads no more of `queue_dir` than `queue_limit` entries. */
  truncatesOnStart: boolean;
}

export const KNOWN_DISTRIBUTION = 'minio';

/** On these, every release below agrees. */
export const USUAL = { success: '200-299', timeoutMs: 60_000, retryIntervalMs: 3000, defaultQueueLimit: 100_000 };

/** test/platform/minio-releases.test.ts runs against each row. The two queue sizes are read from the release's source. */
export const RELEASES: ReadonlyMap<string, Release> = new Map(
  Object.entries({
    'RELEASE.2023-08-23T10-07-06Z': {
      ...USUAL,
      commit: 'af564b8ba07a7805a578b5f6f2b3827490f74ccd',
      memorySlots: 20_000,
      countsLosses: false,
      truncatesOnStart: true,
    },
    'RELEASE.2024-02-06T21-36-22Z': {
      ...USUAL,
      commit: '980fb5e2ab3674287207c9388bb8fda7a142cc64',
      memorySlots: 50_000,
      countsLosses: true,
      truncatesOnStart: true,
    },
    'RELEASE.2024-12-18T13-15-44Z': {
      ...USUAL,
      commit: '16f8cf1c52f0a77eeb8f7565aaf7f7df12454583',
      memorySlots: 50_000,
      countsLosses: true,
      truncatesOnStart: false,
    },
    'RELEASE.2025-01-20T14-49-07Z': {
      ...USUAL,
      commit: '827004cd6d3da8f49a5320c94ae74ae128156ed6',
      memorySlots: 50_000,
      countsLosses: true,
      truncatesOnStart: false,
    },
  }),
);

/** How one node's webhook target is set up. What could not be read is absent. */
export interface Setup {
  synchronous?: boolean;
  /** Empty when there is no queue on disk. */
  queueDir?: string;
  /** As set: 0 stands for the release's default. */
  queueLimit?: number;
}

/** What follows from a set-up, with or without knowledge of the release. What does not follow is absent. */
export function deliveryOf({ synchronous, queueDir, queueLimit }: Setup, release?: Release): Partial<Delivery> {
  const mode = synchronous === undefined ? undefined : synchronous ? 'synchronous' : 'asynchronous';
  const settings = {
    mode,
    queueStorage: queueDir || undefined,
    queueLimit: queueDir && queueLimit ? String(queueLimit) : undefined,
  };
  if (!release) return settings;
  const always = { ...settings, success: release.success, timeout: formatDuration(release.timeoutMs) };
  if (queueDir === undefined) return always;
  if (queueDir) {
    return {
      ...always,
      retries: 'unlimited',
      retryInterval: formatDuration(release.retryIntervalMs),
      queueLimit: queueLimit === 0 ? String(release.defaultQueueLimit) : settings.queueLimit,
      survivesRestart: 'true',
      overflow: 'drop-newest',
    };
  }
  // Without queue_dir, MinIO ignores queue_limit.
  const queue = synchronous
    ? { queueStorage: 'none', queueLimit: '0' }
    : { queueStorage: 'memory', queueLimit: String(release.memorySlots) };
  const once = { retries: '0', retryInterval: 'none', survivesRestart: 'false', overflow: 'drop-newest' };
  return { ...always, ...once, ...(mode && queue) };
}
