import { printable } from '../../lib/support/text.js';

/** Results go to stdout. Every line is made safe for a terminal, since any may hold a key. */
export function printLines(lines: readonly string[]): void {
  process.stdout.write(lines.map((line) => `${printable(line)}\n`).join(''));
}

/** JSON escapes only some control characters by itself. */
export function printJson(value: unknown): void {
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

/** `2026-03-10 14:00:00`, in UTC. */
export function formatTime(time: number | string | Date): string {
  return new Date(time).toISOString().slice(0, 19).replace('T', ' ');
}
