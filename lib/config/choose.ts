import { UsageError } from '../support/errors.js';
import { contains, mayOverlap, parseGlob } from '../support/glob.js';
import { someNames } from '../support/text.js';
import { fits, isPattern } from './patterns.js';
import type { Configured, Pattern, Pipeline } from './pipeline.js';

// What `--pipeline` chooses. Each of its values is a name, or holds `*`.

/** Without any value, every pipeline is chosen. */
export const isChosen = (chosen: readonly string[] | undefined, name: string) =>
  chosen?.some((wanted) => fits(wanted, name)) ?? true;

/** Whether the values can mean more than one pipeline. */
export const meansSeveral = (chosen: readonly string[] = []) =>
  chosen.length > 1 || chosen.some((wanted) => wanted.includes('*'));

const unknownName = (wanted: string, names: readonly string[]) =>
  new UsageError(
    `no pipeline ${wanted.includes('*') ? 'fits' : 'is named'} ${wanted}: choose among ${someNames(names)}`,
  );

/** The chosen ones among these names. Each value must choose some, so that a slip in one of several is not missed. */
export function chooseNames(chosen: readonly string[] | undefined, names: readonly string[]): string[] {
  const unknown = chosen?.find((wanted) => !names.some((name) => fits(wanted, name)));
  if (unknown !== undefined) throw unknownName(unknown, names);
  return names.filter((name) => isChosen(chosen, name));
}

/** The pattern with only its chosen members. Those still have the whole pattern as their `pattern`. */
function narrowed(pattern: Pattern, chosen: readonly string[]): Pattern {
  const ifChosen = (member: Pipeline | undefined) => (member && isChosen(chosen, member.name) ? member : undefined);
  return {
    ...pattern,
    memberFor: (bucket) => ifChosen(pattern.memberFor(bucket)),
    memberNamed: (name) => ifChosen(pattern.memberNamed(name)),
  };
}

function chosenOf(entry: Configured, chosen: readonly string[]): Configured[] {
  if (!isPattern(entry)) return isChosen(chosen, entry.name) ? [entry] : [];
  const name = parseGlob(entry.name);
  const globs = chosen.map(parseGlob).filter(({ length }) => length > 1);
  if (globs.some((glob) => contains(glob, name))) return [entry];
  if (globs.some((glob) => mayOverlap(glob, name))) return [narrowed(entry, chosen)];
  return chosen.flatMap((wanted) => entry.memberNamed(wanted) ?? []);
}

/** The chosen part of the settings' entries. */
export function chooseEntries(chosen: readonly string[] | undefined, entries: Configured[]): Configured[] {
  if (!chosen || entries.length === 0) return entries;
  const unknown = chosen.find((wanted) => entries.every((entry) => chosenOf(entry, [wanted]).length === 0));
  if (unknown !== undefined)
    throw unknownName(
      unknown,
      entries.map(({ name }) => name),
    );
  // A pipeline that is named outright comes before a pattern's member of the same name.
  const named = new Set(entries.map(({ name }) => name));
  return entries.flatMap((entry) =>
    chosenOf(entry, chosen).filter((each) => each.name === entry.name || !named.has(each.name)),
  );
}
