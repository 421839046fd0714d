import * as z from 'zod';
import { choice, flag, integer, listOf, matching, positiveDuration } from '../config/values.js';
import { formatDuration } from '../support/duration.js';

const either = (expected: string, ...options: z.ZodType<string>[]) =>
  z.union(options, { error: `expected ${expected}` });
const interval = positiveDuration.transform(formatDuration);
const statuses = matching(/^[1-5](xx|\d\d( ?[-–] ?[1-5]\d\d)?)$/i, 'HTTP statuses, such as 200-299').transform((text) =>
  text.replace(/^(\d)xx$/i, (_, digit) => `${digit}00-${digit}99`).replace(/ ?[-–] ?/, '-'),
);
const RELEASE = /^RELEASE\.\d{4}-\d\d-\d\dT\d\d-\d\d-\d\dZ(\.[\w.-]+)?$/;

/** What a contract must state. Each value is normalised, so that values can be compared as strings. */
export const PROPERTIES = {
  distribution: {
    value: matching(/./, 'a name, such as minio').transform((name) => name.toLowerCase()),
    about: 'minio for the builds of github.com/minio/minio; otherwise the name of the fork or product',
  },
  release: {
    value: matching(RELEASE, 'one exact release, such as RELEASE.2025-01-20T14-49-07Z; an unpinned one has no waiver'),
    about: 'the exact release on every node',
  },
  target: {
    value: matching(/^(notify_webhook:)?[\w.-]+$/, 'the id in notify_webhook:<id>').transform((id) =>
      id.replace('notify_webhook:', ''),
    ),
    about: 'the id in notify_webhook:<id>; _ for the target without one',
  },
  mode: { value: choice('asynchronous', 'synchronous'), about: 'asynchronous or synchronous' },
  success: {
    value: listOf(statuses).transform((list) => list.join(', ')),
    about: 'the HTTP statuses that count as delivered',
  },
  timeout: { value: interval, about: "how long MinIO waits for the target's answer" },
  retries: {
    value: either('a number or unlimited', choice('unlimited'), integer(0).transform(String)),
    about: 'attempts after the first: a number, or unlimited',
  },
  retryInterval: {
    value: either('a duration such as 3s, or none', choice('none'), interval),
    about: 'the wait between attempts, or none',
  },
  queueLimit: { value: integer(0).transform(String), about: 'events that can wait on one node' },
  queueStorage: {
    value: either('an absolute path, memory or none', choice('memory', 'none'), matching(/^(\/|[A-Z]:\\)/i, 'a path')),
    about: 'where they wait: the path of queue_dir, memory or none',
  },
  survivesRestart: { value: flag.transform(String), about: 'whether waiting events are sent after a restart' },
  overflow: {
    value: choice('drop-newest', 'drop-oldest', 'block-writes', 'reject-writes'),
    about: 'what a full queue does: drop-newest, drop-oldest, block-writes or reject-writes',
  },
} satisfies Record<string, { value: z.ZodType<string>; about: string }>;

export type Property = keyof typeof PROPERTIES;
export type Delivery = Record<Property, string>;
export const PROPERTY_NAMES = Object.keys(PROPERTIES) as Property[];
