import { describeError, problemOf } from '../support/errors.js';
import { causeIdOf } from '../support/problem.js';
import type { SinkFinding } from '../transports/sink.js';

/** A warning is worth a look, and is no failure. What could not be tested is `unverified`, never a pass. */
export type Check = SinkFinding;

export const check = (name: string, result: Check['result'], detail: string, causeId?: string): Check => ({
  name,
  result,
  detail,
  ...(causeId && { causeId }),
});

/** Our errors name their cause and remedy, so one is a finding as it stands. */
export const failed = (name: string) => (error: unknown) =>
  check(name, 'fail', describeError(error), causeIdOf(problemOf(error)));

export const untested = (names: string[], needed: string) =>
  names.map((name) => check(name, 'unverified', `not tested: it needs ${needed}`));
