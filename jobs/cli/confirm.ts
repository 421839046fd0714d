import { createInterface } from 'node:readline';
import { Failure, UsageError } from '../../lib/support/errors.js';
import { printNote } from './output.js';

/** Returns only on a yes. Ctrl-C and Ctrl-D are a no. `otherwise` is what the error then says, such as "nothing was sent". */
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
