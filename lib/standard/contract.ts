import { nearest } from '../config/layers.js';
import { isMapping, readYamlFile } from '../config/yaml-file.js';
import { UsageError } from '../support/errors.js';
import { printable } from '../support/text.js';
import { type Delivery, PROPERTIES, PROPERTY_NAMES } from './properties.js';
import { CAPACITY_VALUES, type CapacityInputs, parseInput } from './queue-plan.js';

export interface Contract {
  path: string;
  stated: Partial<Delivery>;
  /** Why a property is not in `stated`. These fail the audit; they do not stop it. */
  problems: Partial<Delivery>;
  /** The failure that one would observe, by limitation. Empty when it is not described. */
  limitations: Record<string, string>;
  capacity: Partial<CapacityInputs>;
}

const PLACEHOLDER = /^(|~|null|-+|\?+|n\/?a|unknown|(todo|tbd|fixme)\b.*)$/is;

function isBlank(raw: unknown): boolean {
  return raw === undefined || raw === null || (typeof raw === 'string' && PLACEHOLDER.test(raw.trim()));
}

function refuseUnknown(mapping: object, known: string[], place: string): void {
  const name = Object.keys(mapping).find((key) => !known.includes(key));
  if (name === undefined) return;
  const suggestion = nearest(name, known);
  const remedy = suggestion ? `did you mean ${suggestion}?` : `it may hold ${known.join(', ')}`;
  throw new UsageError(`unknown key ${printable(name)} in ${place}: ${remedy}`);
}

function section(content: Record<string, unknown>, name: string, path: string): Record<string, unknown> {
  const raw = content[name];
  if (isBlank(raw)) return {};
  if (!isMapping(raw)) throw new UsageError(`${name} in ${path} must hold indented "name: value" lines`);
  return raw;
}

export async function readContract(path: string): Promise<Contract> {
  const content = await readYamlFile(path);
  refuseUnknown(content, [...PROPERTY_NAMES, 'limitations', 'capacity'], path);
  const contract: Contract = { path, stated: {}, problems: {}, limitations: {}, capacity: {} };

  for (const name of PROPERTY_NAMES) {
    const { value, about } = PROPERTIES[name];
    const raw = content[name];
    const { data, error } = value.safeParse(raw);
    if (isBlank(raw)) contract.problems[name] = `the contract does not state it (${about})`;
    else if (error) contract.problems[name] = `the contract says ${JSON.stringify(raw)}: ${error.issues[0]?.message}`;
    else contract.stated[name] = data;
  }

  for (const [name, failure] of Object.entries(section(content, 'limitations', path))) {
    contract.limitations[name] = typeof failure === 'string' && !isBlank(failure) ? failure.trim() : '';
  }

  const capacity = section(content, 'capacity', path);
  const names = Object.keys(CAPACITY_VALUES).filter((name) => name !== 'queueLimit') as (keyof CapacityInputs)[];
  refuseUnknown(capacity, names, `capacity of ${path}`);
  for (const name of names.filter((each) => !isBlank(capacity[each]))) {
    contract.capacity[name] = parseInput(name, capacity[name], `capacity.${name} in ${path}`);
  }
  return contract;
}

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

/** Upper-cases every result except a pass, so that it stands out. */
export const resultLabel = (result: Result) => (result === 'pass' ? result : result.toUpperCase());

export function findingRows(findings: Finding[]): string[][] {
  return [
    ['check', 'result', 'evidence'],
    ...findings.map(({ property, result, evidence }) => [property, resultLabel(result), evidence]),
  ];
}
