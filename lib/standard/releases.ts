import { formatDuration } from '../support/duration.js';
import type { Delivery } from './properties.js';

/**
 * The behaviour of one release that cannot be read from its settings. It is never assumed for another release, however
 * close.
 */
interface Release {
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
  /** No test has run against it. */
  fromSource?: true;
}

export const KNOWN_DISTRIBUTION = 'minio';

/** The values that all the releases below share. */
export const COMMON_BEHAVIOUR = {
  success: '200-299',
  timeoutMs: 60_000,
  retryIntervalMs: 3000,
  defaultQueueLimit: 100_000,
};

/** test/platform/minio-releases.test.ts runs against each row. The two queue sizes are read from the release's source. */
const MEASURED = {
  'RELEASE.2023-08-23T10-07-06Z': {
    ...COMMON_BEHAVIOUR,
    commit: 'af564b8ba07a7805a578b5f6f2b3827490f74ccd',
    memorySlots: 20_000,
    countsLosses: false,
    truncatesOnStart: true,
  },
  'RELEASE.2024-02-06T21-36-22Z': {
    ...COMMON_BEHAVIOUR,
    commit: '980fb5e2ab3674287207c9388bb8fda7a142cc64',
    memorySlots: 50_000,
    countsLosses: true,
    truncatesOnStart: true,
  },
  'RELEASE.2024-12-18T13-15-44Z': {
    ...COMMON_BEHAVIOUR,
    commit: '16f8cf1c52f0a77eeb8f7565aaf7f7df12454583',
    memorySlots: 50_000,
    countsLosses: true,
    truncatesOnStart: false,
  },
  'RELEASE.2025-01-20T14-49-07Z': {
    ...COMMON_BEHAVIOUR,
    commit: '827004cd6d3da8f49a5320c94ae74ae128156ed6',
    memorySlots: 50_000,
    countsLosses: true,
    truncatesOnStart: false,
  },
} satisfies Record<string, Release>;

/**
 * The later public releases, with the commits of their tags. In each, the source of the webhook target and the notifier
 * is identical to that of 2025-01-20. The queues, the timeout and the metrics do not differ in any field of `Release`.
 */
const READ_IN_SOURCE = {
  'RELEASE.2025-02-03T21-03-04Z': '712fe1a8dfd64bbc3fde1863cbbf55ae17e7c911',
  'RELEASE.2025-02-07T23-21-09Z': '703f51164d3d0c44af41b0d86075a1f61e4779e7',
  'RELEASE.2025-02-18T16-25-55Z': '90f5e1e5f62cbc47be6d0a3ca0634bfd84c2248c',
  'RELEASE.2025-02-28T09-55-16Z': '8c2c92f7afdc8386b000c0cb57ecec2ee1f5bcb0',
  'RELEASE.2025-03-12T18-04-18Z': 'dbf31af6cb0d5ea33b277b6e461cfea98262778e',
  'RELEASE.2025-04-03T14-56-28Z': 'f2619d1f629db75c4282329352f4aaf79caba436',
  'RELEASE.2025-04-08T15-41-24Z': 'd0cada583fce88f60cb276ddfb06f5cb16820069',
  'RELEASE.2025-04-22T22-12-26Z': '0d7408fc9969caf07de6a8c3a84f9fbb10a6739e',
  'RELEASE.2025-05-24T17-08-30Z': 'ecde75f9112f8410cb6cacb4b76193f1475b587e',
  'RELEASE.2025-06-13T11-33-47Z': 'a6c538c5a113a588d49b4f3af36ae3046cfa5ac6',
  'RELEASE.2025-07-18T21-56-31Z': '4021d8c8e2ef026aeda624c25ff3fffdbd112b09',
  'RELEASE.2025-07-23T15-54-02Z': '7ced9663e6a791fef9dc6be798ff24cda9c730ac',
  'RELEASE.2025-09-06T17-38-46Z': 'd0f50cdd9b0efa55b7b9fba91706615aa0416c88',
  'RELEASE.2025-09-07T16-13-09Z': '07c3a429bfed433e49018cb0f78a52145d4bedeb',
  'RELEASE.2025-10-15T17-29-55Z': '9e49d5e7a648f00e26f2246f4dc28e6b07f8c84a',
};

export const RELEASES: ReadonlyMap<string, Release> = new Map([
  ...Object.entries(MEASURED),
  ...Object.entries(READ_IN_SOURCE).map(([name, commit]): [string, Release] => [
    name,
    { ...MEASURED['RELEASE.2025-01-20T14-49-07Z'], commit, fromSource: true },
  ]),
]);

/** How one node's webhook target is set up. What could not be read is absent. */
export interface Setup {
  synchronous?: boolean;
  /** Empty when there is no queue on disk. */
  queueDir?: string;
  /** The configured value, in which 0 stands for the release's default. */
  queueLimit?: number;
}

/**
 * Derives the delivery properties from a set-up, and from the release if it is known. A property that cannot be derived
 * is absent.
 */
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

interface Limitation {
  applies?: (situation: Release & Setup) => unknown;
  /** The failure that one would observe. */
  failure: string;
}

/** Missing, unsupported and deprecated features, by the name that a contract gives them. */
const LIMITATIONS: Record<string, Limitation> = {
  'no-backpressure': {
    failure: 'A write succeeds even when its event is dropped, in either mode. The writer sees no error.',
  },
  'no-retry-settings': {
    failure: 'The timeout and the retries cannot be set. A target that answers after the timeout counts as failed.',
  },
  'redirect-loses-event': {
    failure: 'A 301, 302 or 303 is followed by a GET with no body. If that answers 2xx, the event counts as delivered.',
  },
  'no-replica-events': {
    failure: 'An object that arrives by replication is in the bucket, and no event is sent for it.',
  },
  'no-events-while-starting': {
    failure: 'A starting node takes writes before it has loaded the notification rules. Those writes send no event.',
  },
  'no-dead-letter-queue': {
    applies: ({ queueDir }) => queueDir,
    failure: 'An event that the target keeps refusing holds up all later ones, until the queue overflows.',
  },
  'no-fsync': {
    applies: ({ queueDir }) => queueDir,
    failure: 'The queue is on one node and is not synced. Events go missing after a power cut or the loss of its disk.',
  },
  'no-failed-attempt-metric': {
    applies: ({ queueDir }) => queueDir,
    failure: 'Failed sends from the queue move no failure counter. Only the queue length grows.',
  },
  'backlog-cut-on-start': {
    applies: ({ queueDir, truncatesOnStart }) => queueDir && truncatesOnStart,
    failure:
      'After a restart with queue_limit below the backlog, the excess stays on disk, unsent until another restart.',
  },
  'no-persistent-queue': {
    applies: ({ queueDir }) => !queueDir,
    failure: 'An event gets one attempt. Every event of a write made while the target is down is lost.',
  },
  'events-wait-in-memory': {
    applies: ({ synchronous }) => !synchronous,
    failure:
      'A write is answered while its event is only in memory. A stop, a crash or a long burst loses such events.',
  },
  'writes-wait-for-target': {
    applies: ({ synchronous, queueDir }) => synchronous && !queueDir,
    failure: 'Each write takes as long as the target takes to answer, up to the timeout.',
  },
  'no-loss-metric': {
    applies: ({ countsLosses }) => !countsLosses,
    failure: 'No metric counts dropped events, so an alert on them never fires.',
  },
  'deprecated-total-metrics': {
    applies: ({ countsLosses }) => countsLosses,
    failure:
      'minio_notify_events_errors_total, _events_sent_total and _current_send_in_progress are deprecated. ' +
      'An alert on them goes silent when an upgrade removes them.',
  },
};

export const LIMITATION_NAMES = Object.keys(LIMITATIONS);

/** The failure to expect, by limitation. Undefined if the release, the mode or `queue_dir` is unknown. */
export function limitationsOf(setup: Setup, release: Release | undefined): Record<string, string> | undefined {
  if (!release || setup.synchronous === undefined || setup.queueDir === undefined) return undefined;
  const present = Object.entries(LIMITATIONS).filter(
    ([, { applies }]) => !applies || applies({ ...release, ...setup }),
  );
  return Object.fromEntries(present.map(([name, { failure }]) => [name, failure]));
}
