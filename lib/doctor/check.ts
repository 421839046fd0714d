import { describeError, problemOf } from '../support/errors.js';
import { causeIdOf } from '../support/problem.js';
import type { SinkFinding } from '../transports/sink.js';

/** A warning does not fail `doctor`. A check that could not be made is `unverified`, never a pass. */
export type Check = SinkFinding;

export const check = (name: string, result: Check['result'], detail: string, causeId?: string): Check => ({
  name,
  result,
  detail,
  ...(causeId && { causeId }),
});

/** Turns an error into a failed check. Our error messages already give the cause and the remedy. */
export const failed = (name: string) => (error: unknown) =>
  check(name, 'fail', describeError(error), causeIdOf(problemOf(error)));

export const untested = (names: string[], needed: string) =>
  names.map((name) => check(name, 'unverified', `not tested: it needs ${needed}`));
