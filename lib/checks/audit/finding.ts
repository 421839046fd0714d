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

/** What is not a pass stands out. */
export const shout = (result: Result) => (result === 'pass' ? result : result.toUpperCase());

export function findingRows(findings: Finding[]): string[][] {
  return [
    ['check', 'result', 'evidence'],
    ...findings.map(({ property, result, evidence }) => [property, shout(result), evidence]),
  ];
}
