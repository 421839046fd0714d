import type { Release, Setup } from './releases.js';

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

/** The failure to expect, by limitation. Nothing when too little is known to tell. */
export function limitationsOf(setup: Setup, release: Release | undefined): Record<string, string> | undefined {
  if (!release || setup.synchronous === undefined || setup.queueDir === undefined) return undefined;
  const present = Object.entries(LIMITATIONS).filter(
    ([, { applies }]) => !applies || applies({ ...release, ...setup }),
  );
  return Object.fromEntries(present.map(([name, { failure }]) => [name, failure]));
}
