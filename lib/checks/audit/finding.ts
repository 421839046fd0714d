export type Result = 'pass' | 'fail' | 'unverified';

export interface Finding {
  property: string;
  result: Result;
  /** What was compared, and where it came from; or what is wrong, and what to do. */
  evidence: string;
}

/** Unverified is never a pass, and neither is an empty list. */
export function overall(findings: { result: Result }[]): Result {
  if (findings.some(({ result }) => result === 'fail')) return 'fail';
  return findings.length > 0 && findings.every(({ result }) => result === 'pass') ? 'pass' : 'unverified';
}
