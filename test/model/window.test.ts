import { expect, test } from 'vitest';
import { loadConfig } from '../../lib/config/load.js';
import { filterOf } from '../../lib/model/filter.js';
import { isInWindow, planRuns } from '../../lib/model/window.js';

const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
const NOW = 1000 * HOUR;
const END = NOW - 2 * MINUTE;

const [pipeline] = (await loadConfig({ overrides: { bucket: 'b' } })).pipelines;

function plan({ since = 0, hadFirstListing = true, forceFull = false, precision = 0, ...state }) {
  return planRuns(pipeline, {
    state: { watermark: END - 5 * MINUTE, checkedFilter: filterOf(pipeline), fullRunAge: HOUR, ...state },
    scope: {
      filter: filterOf(pipeline),
      coverage: [{ prefix: '', suffix: '', kind: 'created', since }],
      rules: { state: 'none', periods: [] },
      precision,
    },
    hadFirstListing,
    storeNow: NOW,
    forceFull,
  }).recent;
}

test.each([
  ['starts one overlap before the watermark', {}, 'window', END - 5 * MINUTE - HOUR],
  ['never starts before coverage', { since: END - 10 * MINUTE }, 'window', END - 10 * MINUTE],
  ['allows for coarse listing times', { since: END - MINUTE, precision: 1000 }, 'window', END - MINUTE - 1000],
  ['is not empty when the watermark lies ahead', { watermark: NOW + 5 * HOUR }, 'window', END - HOUR],
  ['is full at first', { watermark: null, fullRunAge: null, since: 7 }, 'full', 7],
  ['is full when one is due', { fullRunAge: 24 * HOUR }, 'full', 0],
  ['is full after a change of filter', { checkedFilter: { ...filterOf(pipeline), prefix: 'a/' } }, 'full', 0],
  ['is full when asked to be', { forceFull: true }, 'full', 0],
  ['is full until its scope has had a first listing', { hadFirstListing: false }, 'full', 0],
])('the window %s', (_name, circumstances, kind, from) => {
  expect(plan(circumstances)).toMatchObject({ kind, from, to: END });
});

test('a window holds its start and not its end', () => {
  expect([9, 10, 19, 20].map((writtenAt) => isInWindow({ writtenAt }, { from: 10, to: 20 }))).toEqual([
    false,
    true,
    true,
    false,
  ]);
});
