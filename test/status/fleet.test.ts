import { expect, test } from 'vitest';
import { groupByCause } from '../../lib/status/fleet.js';

const groupsOf = (...texts: string[]) =>
  groupByCause(texts.map((text, index) => ({ pipeline: `p${index}`, text }))).map(({ pipelines }) => pipelines);

test('the length or number of a run does not tell causes apart, and a status does', () => {
  const lengths = ['679ms', '1s', '1.5s', '2m 3s'].map((length) => `longest run ${length}, within the limit`);
  expect(groupsOf(...lengths)).toEqual([['p0', 'p1', 'p2', 'p3']]);
  expect(groupsOf('It failed in run 7.', 'It failed in run 1234.')).toEqual([['p0', 'p1']]);
  expect(groupsOf('run 7 got 403', 'run 8 got 404')).toEqual([['p0'], ['p1']]);
});
