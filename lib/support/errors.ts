import type { Problem } from './problem.js';
import { describeProblem } from './problem-text.js';

/** A failure that the user can act on. Its message is one line: what was found, and what to do. */
export class Failure extends Error {
  readonly exitCode: number = 1;
  /** Undefined for a failure that is only a message. */
  readonly problem: Problem | undefined;

  constructor(problem: Problem | string = '', options?: ErrorOptions) {
    super(typeof problem === 'string' ? problem : describeProblem(problem), options);
    this.problem = typeof problem === 'string' ? undefined : problem;
  }
}

/** Wrong usage or configuration. */
export class UsageError extends Failure {
  override readonly exitCode = 2;
}

/** The work was asked to end early: by a signal, or at its time limit. */
export class Stopped extends Failure {}

/** The exit code of a command whose check does not hold. */
export const CHECK_FAILED = 3;

/** One line for any thrown value. A refused connection to a name with several addresses has no message of its own. */
export function describeError(error: unknown): string {
  if (error instanceof AggregateError && !error.message) return describeError(error.errors[0]);
  const text = error instanceof Error ? error.message || error.name : String(error);
  return text.replace(/\s*\n\s*/g, ' ');
}

/** Any thrown value, as data. */
export function problemOf(error: unknown): Problem {
  return (error instanceof Failure && error.problem) || { code: 'error', text: describeError(error) };
}

/** The system or SQLSTATE code of an error, if it has one. */
export function errorCode(error: unknown): string | undefined {
  const code = (error as { code?: unknown } | null)?.code;
  return typeof code === 'string' ? code : undefined;
}

export function isCertificateError(error: unknown): boolean {
  return /CERT|UNABLE_TO_VERIFY|UNABLE_TO_GET_ISSUER/.test(errorCode(error) ?? '');
}

/** A URL without the user, password and query, which may hold secrets. */
export function publicUrl(url: string | URL): string {
  const { protocol, host, pathname } = new URL(url);
  return `${protocol}//${host}${pathname === '/' ? '' : pathname}`;
}
