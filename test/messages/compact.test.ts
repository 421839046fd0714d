import { expect, test } from 'vitest';
import { compact } from '../../lib/messages/compact.js';
import { notification } from '../transports/notification.js';

const body = JSON.stringify(notification('a'), null, 1);

test('a message that fits is left byte for byte', () => {
  expect(compact(body, () => true)).toBe(body);
});

test('no more is dropped than needed', () => {
  const { Key, Records } = JSON.parse(compact(body, (text) => text.length < 600));
  expect(Key).toBe('data/a');
  expect(Records[0].s3.object).toEqual(notification('a').Records[0].s3.object);
  expect(Records[0]).not.toHaveProperty('source');
});

test('the smallest form keeps what identifies the write, and the mark of a re-emit', () => {
  const { eventVersion, eventSource, eventName, eventTime, awsRegion, s3 } = notification('a').Records[0];
  const { key, size, eTag, versionId, sequencer } = s3.object;
  expect(JSON.parse(compact(body, () => false))).toEqual({
    Records: [
      {
        ...{ eventVersion, eventSource, eventName, eventTime, awsRegion },
        responseElements: { 'x-reconciler-gap': '17' },
        s3: { bucket: { name: 'data' }, object: { key, size, eTag, versionId, sequencer } },
      },
    ],
  });
});

test.each(['not JSON', 'null', '{"detail":{"object":{}}}', '{"Records":[null]}', '{"Records":[{"a":1}]}'])(
  'a body of another form is left alone: %s',
  (other) => expect(compact(other, () => false)).toBe(other),
);
