import { expect, test } from 'vitest';
import { formatDuration, parseDuration } from '../../lib/support/duration.js';

test.each([
  ['0', 0],
  ['250ms', 250],
  ['1.5s', 1500],
  ['1h30m', 5_400_000],
  [' 1d 2h ', 93_600_000],
  ['15', undefined],
  ['-5m', undefined],
  ['5M', undefined],
  ['', undefined],
])('%j is %s ms', (text, ms) => {
  expect(parseDuration(text)).toBe(ms);
});

test.each([
  [0, '0s'],
  [40, '40ms'],
  [1540, '1.5s'],
  [59_990, '1m'],
  [3_601_000, '1h'],
  [93_900_000, '1d 2h'],
])('%d ms reads as %s', (ms, text) => {
  expect(formatDuration(ms)).toBe(text);
});
