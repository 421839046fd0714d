import { closest, distance } from 'fastest-levenshtein';

/** The known name that a misspelt one most likely meant. */
export function nearest(name: string, known: readonly string[]): string | undefined {
  const fold = (text: string) => text.toLowerCase().replace(/[-_]/g, '');
  const folded = known.map(fold);
  const best = closest(fold(name), folded);
  return best && distance(fold(name), best) <= Math.max(2, name.length / 4) ? known[folded.indexOf(best)] : undefined;
}
