import { once } from 'node:events';
import { printLines } from './output.js';

/** Waits for a slow reader, so that a long result never piles up in memory. */
export async function streamLines(lines: readonly string[]): Promise<void> {
  printLines(lines);
  if (process.stdout.writableNeedDrain) await once(process.stdout, 'drain');
}

/** Prints a JSON array page by page, an element a line. A failure leaves it unclosed, so it cannot pass for whole. */
export function jsonArray(opening = '[') {
  let held = opening;
  let empty = true;
  return {
    async add(elements: readonly unknown[]): Promise<void> {
      const lines = elements.map((element) => {
        const line = empty ? held : `${held},`;
        [held, empty] = [`  ${JSON.stringify(element)}`, false];
        return line;
      });
      await streamLines(lines);
    },
    end: (closing = ']') => streamLines([held, closing]),
  };
}
