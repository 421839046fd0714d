import { expect, test } from 'vitest';
import { poolSize } from '../../lib/engine/job.js';

test('the pool grows with listConcurrency and the pipelines, up to a bound', () => {
  const sizeFor = (length, listConcurrency) => poolSize(Array(length).fill({ bucket: 'data', listConcurrency }));
  expect([sizeFor(1, 1), sizeFor(1, 8), sizeFor(3, 8), sizeFor(200, 64)]).toEqual([4, 11, 13, 34]);
});
