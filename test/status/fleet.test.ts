import { expect, test } from 'vitest';
import { groupByCause } from '../../lib/status/fleet.js';
import { refusal } from '../../lib/store/store-error.js';
import { problemOf } from '../../lib/support/errors.js';
import { causeIdOf } from '../../lib/support/problem.js';
import { describeProblem } from '../../lib/support/problem-text.js';
import { SinkError } from '../../lib/transports/sink.js';

const groupsOf = (...problems) =>
  groupByCause(problems.map((problem, index) => ({ pipeline: `p${index}`, causeId: causeIdOf(problem) }))).map(
    ({ pipelines }) => pipelines,
  );

const refused = (bucket, status, code) =>
  problemOf(refusal(status, code, { endpoint: 'http://store', bucket, action: 's3:ListBucket' }));
const unsent = (amount, queue, reason) => ({
  code: 'gaps_unsent',
  amount,
  because: problemOf(new SinkError(queue, reason, 'broken')),
});
const held = (pipeline, runId) => ({
  code: 'held',
  pipeline,
  onlyRemovals: false,
  because: { code: 'too_many_gaps', counter: { runId }, limit: 5 },
});

test("a pipeline's own names and numbers do not tell causes apart, and what went wrong does", () => {
  // Buckets may be named like words of the message.
  const denied = ['store', 'the', 'other'].map((bucket) => refused(bucket, 403, 'AccessDenied'));
  expect(groupsOf(...denied, refused('a', 404, 'NoSuchBucket'))).toEqual([['p0', 'p1', 'p2'], ['p3']]);
  expect(groupsOf(unsent(1, 'q1', 'gone'), unsent(2000, 'q2', 'gone'), unsent(1, 'q1', 'full'))).toEqual([
    ['p0', 'p1'],
    ['p2'],
  ]);
  expect(groupsOf(held('a', 7), held('b', 1234))).toEqual([['p0', 'p1']]);
  expect(groupsOf(...['one', 'two', 'one'].map((text) => problemOf(new Error(text))))).toEqual([['p0', 'p2'], ['p1']]);
});

test("commands get the reader's flags, and a user's text that looks like a command stays as it is", () => {
  const paused = { code: 'paused', pipeline: 'p', pause: 'by ann: see "bucket-reconciler drill"' };
  expect(describeProblem(paused, (args) => `${args.join(' ')} --config f`)).toBe(
    'the pipeline is paused (by ann: see "bucket-reconciler drill"): run "resume --pipeline p --config f" to send',
  );
});
