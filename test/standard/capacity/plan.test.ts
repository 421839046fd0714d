import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseInput, planCapacity } from '../../../lib/standard/queue-plan.js';

const INPUTS = { peakRate: 50, maxOutage: 3_600_000, drainRate: 150, storage: 2 ** 30, queueLimit: 200_000 };

test('sizes a queue that bridges the outage', () => {
  expect(planCapacity(INPUTS)).toEqual({
    limitNeeded: 180_000,
    diskNeededBytes: 737_280_000,
    diskAtLimitBytes: 819_200_000,
    room: 200_000,
    timeToOverflowMs: 4_000_000,
    backlog: 180_000,
    lost: 0,
    timeToDrainMs: 1_800_000,
    shortfalls: [],
  });
});

test.for([
  [{ queueLimit: 180_000 }, { shortfalls: [], lost: 0 }],
  [{ queueLimit: 179_999 }, { shortfalls: ['queueLimit'], lost: 1 }],
  [{ storage: 4096 * 1000 }, { shortfalls: ['storage'], lost: 179_000, timeToOverflowMs: 20_000 }],
  [{ drainRate: 50 }, { shortfalls: ['drainRate'], timeToDrainMs: null }],
  [{ peakRate: 1.1, maxOutage: 100_000 }, { limitNeeded: 110 }],
  [{ peakRate: 0.5, maxOutage: 3000 }, { limitNeeded: 2 }],
])('with %o', ([changes, expected]) => {
  expect(planCapacity({ ...INPUTS, ...changes })).toMatchObject(expected);
});

test('agrees with a queue that is played out second by second', () => {
  const upTo = (max: number) => fc.integer({ min: 1, max });
  fc.assert(
    fc.property(upTo(20), upTo(100), upTo(20), upTo(2000), (peakRate, seconds, spare, queueLimit) => {
      let [waiting, lost, draining] = [0, 0, 0];
      for (let event = 0; event < peakRate * seconds; event++) waiting < queueLimit ? waiting++ : lost++;
      for (; waiting > 0; draining++) waiting -= spare;
      const plan = planCapacity({ peakRate, maxOutage: seconds * 1000, drainRate: peakRate + spare, queueLimit });
      expect([plan.lost, Math.ceil(Number(plan.timeToDrainMs) / 1000)]).toEqual([lost, draining]);
    }),
  );
});

test.for([
  ['peakRate', '0.5', 0.5],
  ['peakRate', '50/s', 50],
  ['peakRate', '3000/min', 50],
  ['drainRate', '7200/h', 2],
  ['storage', '500MB', 500e6],
  ['storage', '1.5 GiB', 1.5 * 2 ** 30],
  ['storage', '10Gi', 10 * 2 ** 30],
  ['storage', '8192B', 8192],
])('reads %s %s', ([name, text, value]) => {
  expect(parseInput(name, text, 'here')).toBe(value);
});

test.for([
  ['peakRate', '0'],
  ['peakRate', '-5'],
  ['peakRate', '1,500'],
  ['drainRate', 'Infinity'],
  ['maxOutage', '60'],
  ['storage', '10'],
  ['queueLimit', '1.5'],
])('refuses %s %s', ([name, text]) => {
  expect(() => parseInput(name, text, 'here')).toThrow(`here is "${text}": expected`);
});
