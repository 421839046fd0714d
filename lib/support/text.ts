import { createHash } from 'node:crypto';

/** Spells out control and direction characters, so that a key cannot drive a terminal or forge a line. */
export function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** The reverse of `printable`, unless the text held such escapes to begin with. */
export function fromPrintable(text: string): string {
  return text.replace(/\\u([\da-f]{4})/g, (_escape, hex: string) => String.fromCharCode(Number.parseInt(hex, 16)));
}

/** `1 gap`, `20,000 gaps`. */
export function count(amount: number, noun: string): string {
  return `${grouped(amount)} ${noun}${amount === 1 ? '' : 's'}`;
}

/** `2026-03-10 14:00:00`, in UTC. */
export function formatTime(time: number | string | Date): string {
  return new Date(time).toISOString().slice(0, 19).replace('T', ' ');
}

/** What a spreadsheet takes for a formula, also behind spaces or apostrophes. */
const FORMULA = /^[\s']*[=+\-@]/;

function cell(value: unknown): string {
  if (value instanceof Date) return value.toISOString();
  if (typeof value !== 'string') return String(value ?? '');
  const shown = printable(value);
  const text = FORMULA.test(shown) ? `'${shown}` : shown;
  // Some locales split at semicolons, which would start a new cell inside an unquoted one.
  return /[",;]|^\s|\s$/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** Text that a spreadsheet would run gets an apostrophe before it, and control characters are spelled out. */
export function csvLine(values: readonly unknown[]): string {
  return values.map(cell).join(',');
}

/** Takes away the apostrophe that `csvLine` adds. */
export function withoutFormulaGuard(text: string): string {
  return text.startsWith("'") && FORMULA.test(text) ? text.slice(1) : text;
}

export function sha256(content: string | Buffer): string {
  return createHash('sha256').update(content).digest('hex');
}

/** A suggested next step: its purpose, and the arguments of the bucket-reconciler command that performs it. */
export interface Step {
  purpose: string;
  args: string[];
}

/** A step of one pipeline. `command` is split at its spaces; `values` are added as they are. */
export function stepOf(pipeline: string, purpose: string, command: string, ...values: string[]): Step {
  return { purpose, args: [...command.split(' '), ...values, '--pipeline', pipeline] };
}

/** Quotes one shell argument. Unprintable characters become byte escapes, so that the argument survives copy and paste. */
function quote(word: string): string {
  if (/^[\w@%+:,./-][\w@%+:,./=-]*$/.test(word)) return word;
  if (printable(word) === word) return `'${word.replaceAll("'", "'\\''")}'`;
  const escaped = (character: string) =>
    printable(character) === character && !`'\\!`.includes(character)
      ? character
      : [...Buffer.from(character)].map((byte) => `\\${byte.toString(8).padStart(3, '0')}`).join('');
  return `$'${[...word].map(escaped).join('')}'`;
}

/** Formats the arguments of a command as a line that runs with the reader's configuration. */
export type FormatCommand = (args: readonly string[]) => string;

/** A command line that can be pasted into a shell. `flags` are added after `args`, but before any `--`. */
export function commandLine(args: readonly string[], flags: readonly string[] = []): string {
  const end = args.includes('--') ? args.indexOf('--') : args.length;
  return ['bucket-reconciler', ...args.slice(0, end), ...flags, ...args.slice(end)].map(quote).join(' ');
}

/** Such as 1,000. `toLocaleString` would load the locale's data, which takes longer than a small run takes to list. */
export const grouped = (whole: number) => String(whole).replace(/\B(?=(\d{3})+$)/g, ',');

export const NAMES_SHOWN = 20;

/** `a, b, c and 7 more`. */
export function someNames(names: readonly string[]): string {
  const more = names.length - NAMES_SHOWN;
  return names.slice(0, NAMES_SHOWN).join(', ') + (more > 0 ? ` and ${more} more` : '');
}
