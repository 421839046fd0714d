import type { Database } from '../../ledger/database.js';
import type { PipelineHealth } from '../../ledger/health.js';
import { UsageError } from '../../support/errors.js';

/** What a page is made from. */
export interface Visit {
  db: Database;
  query: URLSearchParams;
  registered: PipelineHealth[];
  /** Configured, but unknown to the database. */
  unregistered: string[];
}

const MAX_KEY_BYTES = 1024;

export const namesOf = (pipelines: PipelineHealth[]) => pipelines.map(({ pipeline }) => pipeline);

/** Undefined when it is absent or empty, as a form leaves it. */
export function choiceOf<T extends string>({ query }: Visit, name: string, choices: readonly T[]): T | undefined {
  const given = query.get(name);
  const choice = choices.find((each) => each === given);
  if (!given || choice) return choice;
  throw new UsageError(
    `no ${name} is named ${given}${choices.length > 0 ? `: choose one of ${choices.join(', ')}` : ''}`,
  );
}

/** The one that the address names, or else all. */
export function chosenPipelines(visit: Visit): PipelineHealth[] {
  const name = choiceOf(visit, 'pipeline', namesOf(visit.registered));
  return visit.registered.filter(({ pipeline }) => pipeline === (name ?? pipeline));
}

export function keyOf({ query }: Visit): string {
  const key = query.get('key') ?? '';
  if (key.includes('\0') || Buffer.byteLength(key) > MAX_KEY_BYTES)
    throw new UsageError(`that is no key: a key has at most ${MAX_KEY_BYTES} bytes, and no NUL`);
  return key;
}
