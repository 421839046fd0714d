import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parse, stringify } from 'yaml';
import { temporaryDirectory } from '../../services/process.js';

export const EXAMPLE_CONTRACT = 'cron/minio-contract.example.yaml';

export function fileWith(content: string | Buffer): string {
  const path = join(temporaryDirectory(), 'file');
  writeFileSync(path, content);
  return path;
}

/** A copy of a contract with other values. `undefined` removes a key. */
export function contractWith(changes: object, original = EXAMPLE_CONTRACT): string {
  return fileWith(stringify({ ...parse(readFileSync(original, 'utf8')), ...changes }));
}

/** The properties that have this result. */
export function having(result: string, findings: { property: string; result: string }[]): string[] {
  return findings.filter((finding) => finding.result === result).map(({ property }) => property);
}
