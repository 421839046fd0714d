import { expect, test } from 'vitest';
import { unendedCreation, wrongLastEvent } from '../../lib/model/last-event.js';

const write = { key: 'k', versionId: '', kind: 'created', etag: 'A', writtenAt: 5000, current: true };
const word = (recordedAt: number, fields = {}) => ({
  ...{ kind: 'created', etag: 'A', eventTime: 5000, fromListing: true, source: 'import' },
  ...{ sequencer: String(recordedAt), recordedAt, ...fields },
});
const original = word(1, { fromListing: false });
const falseRemoval = word(2, { kind: 'removed', etag: '' });

test.each(['minio', 'aws', 'other'])('on %s, a correction answers a removal, and is itself left to end', (store) => {
  expect(wrongLastEvent(write, [original, falseRemoval], store)).toBe(falseRemoval);
  for (const words of [
    [original, falseRemoval, word(3)],
    [word(3), original, falseRemoval],
  ]) {
    expect(wrongLastEvent(write, words, store)).toBeUndefined();
    expect(unendedCreation(write, words, store)).toEqual({ etag: 'A', writtenAt: 5000 });
  }
});

test('an adoption, which sends nothing, answers no removal', () => {
  expect(wrongLastEvent(write, [falseRemoval, word(3, { source: 'adopted', sequencer: '' })], 'other')).toBe(
    falseRemoval,
  );
});

test("another sender's answer counts only if it was sent after the false word was recorded", () => {
  const sent = (sender, sentAfter) => ({ source: 'sink', sender, sentAfter });
  const removal = word(5, { kind: 'removed', etag: '', ...sent(1, 4) });
  const judge = (...answers) => wrongLastEvent(write, [removal, ...answers], 'minio');
  expect(judge(word(7, sent(2, 3)))).toBe(removal);
  expect(judge(word(7, sent(2, 6)))).toBeUndefined();
  expect(judge(word(7, sent(1, 3)))).toBeUndefined();
  expect(judge(word(7, sent(1, 3)), word(8, sent(2, 3)))).toBeUndefined();
});
