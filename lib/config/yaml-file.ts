import { parseDocument } from 'yaml';
import { describeError, UsageError } from '../support/errors.js';
import { readTextFile } from '../support/text-file.js';

export function isMapping(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** A YAML mapping whose scalars are all text, so that `prefix: 007` is not the number 7. */
export async function readYamlFile(path: string): Promise<Record<string, unknown>> {
  const source = (await readTextFile(path)).replace(/\r\n?/g, '\n');
  const document = parseDocument(source, { schema: 'failsafe', merge: true, logLevel: 'error' });
  const [problem] = document.errors;
  // The parser's message goes on to quote the source line, which may hold a secret.
  if (problem) throw new UsageError(`${path} is not valid YAML: ${problem.message.split('\n')[0]?.replace(/:$/, '')}`);
  let content: unknown;
  try {
    content = document.toJS() ?? {};
  } catch (error) {
    throw new UsageError(`${path} is not valid YAML: ${describeError(error)}`);
  }
  if (!isMapping(content)) throw new UsageError(`${path} must hold "name: value" lines at its top level`);
  return content;
}
