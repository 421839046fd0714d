import { createInterface } from 'node:readline';
import { Failure, UsageError } from '../../lib/support/errors.js';
import { printNote } from './output.js';

/**
 * Asks the user, and throws unless the answer is yes. Ctrl-C and Ctrl-D count as no. `otherwise` is the error's text,
 * such as "nothing was sent".
 */
export async function confirm({ yes }: { yes?: boolean }, question: string, otherwise: string, signal: AbortSignal) {
  if (yes) return;
  if (!process.stdin.isTTY || !process.stderr.isTTY || process.stdin.readableEnded)
    throw new UsageError(`${otherwise}, because there is no terminal to ask on: add --yes`);
  const prompt = createInterface({ input: process.stdin, output: process.stderr, signal });
  const answer = await new Promise<string | undefined>((resolve) => {
    prompt.on('close', () => resolve(undefined)).question(`${question} [y/N] `, resolve);
  });
  prompt.close();
  if (answer === undefined) printNote('');
  if (!/^y(es)?$/i.test(answer?.trim() ?? '')) throw new Failure(otherwise);
}
