import { printable } from './text.js';

/** Something to do next: what for, and the arguments of bucket-reconciler that do it. */
export interface Step {
  purpose: string;
  args: string[];
}

/** One word for a shell. What a terminal cannot show is spelled as bytes, so the word survives copy and paste. */
function quote(word: string): string {
  if (/^[\w@%+:,./-][\w@%+:,./=-]*$/.test(word)) return word;
  if (printable(word) === word) return `'${word.replaceAll("'", "'\\''")}'`;
  const spell = (character: string) =>
    printable(character) === character && !`'\\!`.includes(character)
      ? character
      : [...Buffer.from(character)].map((byte) => `\\${byte.toString(8).padStart(3, '0')}`).join('');
  return `$'${[...word].map(spell).join('')}'`;
}

/** A command that runs as printed. `flags` are added to its own, before any `--`. */
export function commandLine(args: readonly string[], flags: readonly string[] = []): string {
  const end = args.includes('--') ? args.indexOf('--') : args.length;
  return ['bucket-reconciler', ...args.slice(0, end), ...flags, ...args.slice(end)].map(quote).join(' ');
}
