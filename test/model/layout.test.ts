import { expect, test } from 'vitest';
import { parseLayout } from '../../lib/config/layout.js';
import { guessLayout } from '../../lib/model/guess-layout.js';
import { spansInFolder } from '../../lib/model/layout.js';
import { nextSweep } from '../../lib/model/pace.js';
import { dateFolder, ID_MAKERS } from '../harness/timed-keys.js';

const HOUR = 3_600_000;
const NOW = Date.UTC(2026, 5, 15, 12, 30);
const hourOf = (time: number) => new Date(time).toISOString().slice(11, 13);

test.each(Object.keys(ID_MAKERS))('each {%s} of a period is in exactly one span, and no earlier one is', (field) => {
  const layout = parseLayout(`{${field}}`);
  // The steps are primes, so that periods begin and end at all kinds of digits.
  for (let from = NOW, length = 1; from < NOW + 1e12; from += 3_999_999_979, length = (length * 7919) % (99 * HOUR)) {
    const spans = spansInFolder({ layout, timeZone: 'UTC', from, to: from + length });
    const holding = (id: string) => spans.filter(({ prefix, after = '' }) => id.startsWith(prefix) && id > after);
    for (const id of [from, from + (length >> 1), from + length].map(ID_MAKERS[field]))
      expect([holding(id.toUpperCase()).length, holding(id.toLowerCase()).length]).toEqual([1, 1]);
    expect(holding(ID_MAKERS[field](from - HOUR).toUpperCase())).toEqual([]);
  }
});

test.each([
  ['*/*/*/{yyyy}/{MM}/{dd}', '', (time: number) => `AWSLogs/1/eu/${dateFolder(time)}/a.gz`],
  ['AWSLogs/*/*/{yyyy}/{MM}/{dd}', 'AWSLogs/', (time: number) => `AWSLogs/1/eu/${dateFolder(time)}/a.gz`],
  ['dt={yyyy}-{MM}-{dd}', '', (time: number) => `dt=${dateFolder(time).replaceAll('/', '-')}/a`],
  ['{yyyy}/{MM}/{dd}/{HH}', '', (time: number) => `${dateFolder(time)}/${hourOf(time)}/a`],
  ['{yyyy}{MM}{dd}T{HH}', '', (time: number) => new Date(time).toISOString().replace(/[-:]/g, '')],
  // A counter whose first digits happen to be the hour.
  ['{yyyy}/{MM}/{dd}', '', (time: number) => `${dateFolder(time)}/${hourOf(time)}34.json`],
  ...Object.entries(ID_MAKERS).map(([field, idAt]) => [
    `t/*/{${field}}`,
    't/',
    (time: number) => `t/a/${idAt(time)}.json`,
  ]),
  [undefined, '', (time: number) => `copied/${dateFolder(time - 999 * HOUR)}/a`],
  [undefined, '', (time: number) => `random/${time % 9973}`],
])('the proposed prefix is %s', (template, prefix, keyAt) => {
  const times = Array.from({ length: 30 }, (_, ago) => NOW - ago * HOUR);
  const keys = times.map((writtenAt) => ({ key: keyAt(writtenAt), kind: 'created', writtenAt }));
  expect(guessLayout(keys, { prefix, timeZone: 'UTC', overlap: HOUR })?.template).toBe(template);
});

test.each([
  ['a small bucket is swept at once, when fullEvery is over', [23, 100, 0], false, undefined],
  ['a paced sweep follows the last by fullEvery', [24, 1e6, 12], true, 12],
  ['and not sooner', [23, 1e6, 12], false, 13],
  ['one that follows an unpaced sweep begins early', [12, 1e6, 0], true, 12],
  ['one that begins late is faster', [30, 1e6, 12], true, 6],
  ['one that is overdue is not paced', [36, 1e6, 12], true, undefined],
])('%s', (_, [age, listed, over], isDue, hours) => {
  const next = nextSweep({ age: age * HOUR, listed, overMs: over * HOUR }, 24 * HOUR);
  expect([next.isDue, next.pace && next.pace.overMs / HOUR]).toEqual([isDue, hours]);
});
