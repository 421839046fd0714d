import { printable } from './text.js';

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
