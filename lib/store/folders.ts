import pLimit from 'p-limit';
import { commonFolder, commonLength, compareKeys, isStorable } from '../model/keys.js';
import { parseFolders, parseListing, requestListing } from './listing-page.js';
import type { Store } from './store.js';

// MinIO keeps a folder as a directory, which it reads and sorts whole before it can start after a key in it.
// How many entries a folder has therefore decides how it is best listed.

/** The deepest folder that holds some sorted keys, and how often they move on to a new entry directly in that folder. */
interface Spread {
  folder: string;
  entries: number;
}

/** `previous` is the key before these, if there is one. */
export function spreadOf(previous: string | undefined, listed: readonly { key: string }[]): Spread {
  let before = previous ?? listed[0]?.key ?? '';
  const folder = commonFolder(before, listed.at(-1)?.key ?? before);
  // Keys that all lie in one deeper folder are one entry.
  const isOneEntry = commonFolder(listed[0]?.key ?? '', listed.at(-1)?.key ?? '').length > folder.length;
  let entries = 0;
  for (const { key } of isOneEntry ? listed.slice(0, 1) : listed) {
    const slash = key.indexOf('/', folder.length);
    if (slash < 0 ? key !== before : !before.startsWith(key.slice(0, slash + 1))) entries++;
    before = key;
  }
  return { folder, entries };
}

const MAX_DEPTH = 6;

/** At most `most` items, evenly spaced. */
function thinned<T>(items: readonly T[], most: number): T[] {
  const step = Math.max(1, items.length / most);
  return items.filter((_, index) => Math.floor(index / step) !== Math.floor((index - 1) / step));
}

/** Guesses later names in a large folder from its first page, by putting later letters in the same positions. */
function guessedNames(folder: string, names: readonly string[]): string[] {
  const [first = '', last = ''] = [names[0], names.at(-1)];
  const letters = [...new Set(names.flatMap((name) => name.slice(folder.length).match(/[0-9A-Za-z]/g) ?? []))];
  const guesses: string[] = [];
  for (let at = folder.length; at <= commonLength(first, last); at++) {
    guesses.push(...letters.filter((letter) => letter > last.charAt(at)).map((letter) => last.slice(0, at) + letter));
  }
  return guesses.filter(isStorable);
}

async function lookInside(store: Store, folder: string): Promise<{ folders: string[]; guesses: string[] }> {
  const xml = await requestListing(store, { prefix: folder, delimiter: '/' });
  const { writes, next } = parseListing(xml);
  const folders = parseFolders(xml);
  if (!next) return { folders, guesses: [] };
  // Splitting a large directory only multiplies MinIO's work.
  if (store.traits.keepsDirectories) return { folders: [], guesses: [] };
  const names = [...folders, ...writes.map(({ key }) => key)].sort(compareKeys);
  return { folders: [], guesses: guessedNames(folder, names) };
}

/** Sorted places at which to split a prefix that no run has listed yet. They are guesses, and any guess is safe. */
export async function exploreSplitPoints(
  store: Store,
  prefix: string,
  concurrency: number,
  wanted: number,
): Promise<string[]> {
  if (!parseListing(await requestListing(store, { prefix })).next) return [];
  const limit = pLimit(concurrency);
  const points: string[] = [];
  let level = [prefix];
  for (let depth = 0; depth < MAX_DEPTH && level.length > 0 && level.length + points.length < wanted; depth++) {
    const found = await limit.map(level, (folder) => lookInside(store, folder)).finally(limit.clearQueue);
    points.push(...level.filter((_, index) => found[index]?.folders.length === 0));
    points.push(...found.flatMap(({ guesses }) => guesses));
    level = found.flatMap(({ folders }) => folders);
  }
  // The first point is dropped, because too little lies before it to be worth a range.
  return thinned([...new Set([...points, ...level])].sort(compareKeys), wanted).slice(1);
}
