import { once } from 'node:events';
import { nameGroup } from '../../lib/status/fleet.js';
import { printable } from '../../lib/support/text.js';

/** Results go to stdout. Every line is made safe for a terminal, since any may hold a key. */
export function printLines(lines: readonly string[]): void {
  process.stdout.write(lines.map((line) => `${printable(line)}\n`).join(''));
}

/** Goes through `printLines`, because JSON.stringify leaves some control characters unescaped. */
function printJson(value: unknown): void {
  printLines(JSON.stringify(value, null, 2).split('\n'));
}

export function printResult({ json }: { json?: boolean }, value: unknown, lines: readonly string[]): void {
  if (json) printJson(value);
  else printLines(lines);
}

/** Progress and warnings go to stderr. */
export function printNote(line: string): void {
  process.stderr.write(`${printable(line)}\n`);
}

export function printError(message: string): void {
  printNote(`error: ${message}`);
}

/** An empty line between blocks. Empty blocks are left out. */
export function paragraphs(blocks: readonly (readonly string[])[]): string[] {
  return blocks.filter(({ length }) => length > 0).flatMap((block, index) => (index > 0 ? ['', ...block] : block));
}

/**
 * The heading for a group of pipelines that share a cause. The text under it uses the first pipeline as the example.
 */
export function groupHeading(names: readonly string[], all: number): string[] {
  return [nameGroup(names, all), ...(names.length > 1 ? [`  As ${names[0]} has it:`] : [])];
}

/** Lines whose cells stand in columns. */
export function table(rows: readonly (readonly string[])[]): string[] {
  const cells = rows.map((row) => row.map(printable));
  const widths: number[] = [];
  for (const row of cells) for (const [at, cell] of row.entries()) widths[at] = Math.max(widths[at] ?? 0, cell.length);
  return cells.map((row) =>
    row
      .map((cell, at) => cell.padEnd(widths[at] ?? 0))
      .join('  ')
      .trimEnd(),
  );
}

/** Waits for a slow reader, so that a long result never piles up in memory. */
export async function streamLines(lines: readonly string[]): Promise<void> {
  printLines(lines);
  if (process.stdout.writableNeedDrain) await once(process.stdout, 'drain');
}

/**
 * Prints a JSON array page by page, one element a line. A failure leaves the array unclosed, so partial output is not
 * valid JSON.
 */
export function jsonArray(opening = '[') {
  let held = opening;
  let empty = true;
  return {
    async add(elements: readonly unknown[]): Promise<void> {
      const lines = elements.map((element) => {
        const line = empty ? held : `${held},`;
        held = `  ${JSON.stringify(element)}`;
        empty = false;
        return line;
      });
      await streamLines(lines);
    },
    end: (closing = ']') => streamLines([held, closing]),
  };
}
