import type { SinkSettings } from '../config/settings.js';

export interface Limits {
  timeoutMs: number;
  retries: number;
  /** Of the whole HTTP body of a request to a queue. */
  maxRequestBytes: number;
  /** Requests to a queue in flight at a time. */
  concurrency: number;
  sendCallsPerSecond?: { standard: number; fifo: number };
  defaultRegion: string;
}

const AWS: Limits = {
  timeoutMs: 10_000,
  retries: 3,
  maxRequestBytes: 2 ** 20,
  concurrency: 16,
  defaultRegion: 'us-east-1',
};

const PROFILES: Record<SinkSettings['profile'], Limits> = {
  aws: AWS,
  // Its gateway leaves one request in eighteen unanswered, and each of those holds a connection for the whole timeout.
  'shared-sqs': { ...AWS, timeoutMs: 30_000, retries: 4, maxRequestBytes: 1300, concurrency: 100 },
  yandex: {
    ...AWS,
    maxRequestBytes: 256 * 1024,
    sendCallsPerSecond: { standard: 300, fifo: 30 },
    defaultRegion: 'ru-central1',
  },
};

/** The profile's limits, with the settings that replace them. */
export function limitsOf(settings: SinkSettings): Limits {
  const profile = PROFILES[settings.profile];
  return {
    ...profile,
    timeoutMs: settings.sinkTimeout ?? profile.timeoutMs,
    retries: settings.sinkRetries ?? profile.retries,
    maxRequestBytes: settings.maxRequestBytes ?? profile.maxRequestBytes,
  };
}
