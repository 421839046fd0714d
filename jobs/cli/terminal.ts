import { createInterface } from 'node:readline';
import { printNote } from './output.js';

const BAR_WIDTH = 24;
const CLEAR_LINE = '\r\x1b[K';

/** Undefined when there is nobody to ask. Ctrl-C and Ctrl-D are a no. */
export async function confirm(question: string, signal: AbortSignal): Promise<boolean | undefined> {
  if (!process.stdin.isTTY || !process.stderr.isTTY || process.stdin.readableEnded) return undefined;
  const prompt = createInterface({ input: process.stdin, output: process.stderr, signal });
  const answer = await new Promise<string | undefined>((resolve) => {
    prompt.on('close', () => resolve(undefined)).question(`${question} [y/N] `, resolve);
  });
  prompt.close();
  if (answer === undefined) printNote('');
  return /^y(es)?$/i.test(answer?.trim() ?? '');
}

/** Progress on stderr: one line that is redrawn on a terminal, and a plain line every few seconds elsewhere. */
export class Progress {
  readonly #live = process.stderr.isTTY && process.env.TERM !== 'dumb';
  #shownAt = performance.now();

  show(text: string, fraction?: number): void {
    if (performance.now() - this.#shownAt < (this.#live ? 100 : 2000)) return;
    this.#shownAt = performance.now();
    const filled = Math.floor(Math.min(1, fraction ?? 0) * BAR_WIDTH);
    const bar = fraction === undefined ? '' : `[${'#'.repeat(filled).padEnd(BAR_WIDTH, '-')}] `;
    // A line that wraps could not be redrawn.
    if (this.#live) process.stderr.write(CLEAR_LINE + (bar + text).slice(0, (process.stderr.columns || 80) - 1));
    else printNote(text);
  }

  /** Call it before anything else is printed. */
  clear(): void {
    if (this.#live) process.stderr.write(CLEAR_LINE);
  }
}
