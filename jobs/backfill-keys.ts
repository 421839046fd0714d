import { KEY_LIST_FORMS, keyOf, readKeyList } from '../lib/engine/key-list.js';
import { looksLikeKey } from '../lib/engine/key-table.js';
import { LISTING, type WriteSource } from '../lib/engine/sources.js';
import { Failure } from '../lib/support/errors.js';
import { count, grouped } from '../lib/support/text.js';
import { inputName } from '../lib/support/text-file.js';
import type { Preview } from '../lib/tasks/backfill/plan.js';
import type { Options } from './backfill-preview.js';

// Reads the keys that a backfill is given by name, and reports the keys that cannot be used.

export interface KeySource {
  source: WriteSource;
  /** Where the keys are from, for the preview. */
  keys?: string;
}

export async function namedKeys(
  { key, keysFrom, keyColumn, keysEncoded }: Options,
  bucket: string,
): Promise<KeySource> {
  if (keysFrom !== undefined) {
    const { keys, form } = await readKeyList(keysFrom, bucket, { column: keyColumn, encoded: keysEncoded });
    return {
      source: { type: 'keys', keys },
      keys: `${count(keys.length, 'key')} from ${inputName(keysFrom)}, read as ${form}`,
    };
  }
  if (key === undefined) return { source: LISTING };
  const keys = [
    ...new Set(key.map((text) => keyOf({ text, place: `--key ${JSON.stringify(text)}` }, bucket, keysEncoded))),
  ];
  return { source: { type: 'keys', keys }, keys: `${count(keys.length, 'key')} by name` };
}

/**
 * One line for each unusable key. A file's nonexistent key gets no line if it does not look like a key (a table's
 * border, say), or if no key of the file was found, which suggests a wrong format. `refuseUnusable` reports those in
 * one error.
 */
export function unusableLines({ keysFrom }: Options, { unusable, listed }: Preview): string[] {
  const isMeant = (key: string) =>
    keysFrom === undefined || (listed > 0 && (looksLikeKey(key) || /^[\p{L}\d]\S*$/u.test(key)));
  return unusable.flatMap(({ key, why }) => (why === 'does not exist' && !isMeant(key) ? [] : `Key ${why}: ${key}`));
}

export function refuseUnusable(
  { keysFrom }: Options,
  source: WriteSource,
  { unusable, folders, listed }: Preview,
): void {
  const [first] = unusable;
  if (source.type !== 'keys') return;
  if (first) {
    const share = `${grouped(unusable.length)} of ${count(source.keys.length, keysFrom === undefined ? 'key' : 'line')}`;
    const spelling =
      'A key is written as the store lists it, without the bucket or a leading slash; --keys-encoded decodes it';
    throw new Failure(
      `${share}${keysFrom === undefined ? '' : ` of ${inputName(keysFrom)}`} could not be used. The first, ${JSON.stringify(first.key)}, ${first.why}. ` +
        (keysFrom === undefined
          ? spelling
          : `${spelling}. --json lists all of them. If the list is of another form, ${KEY_LIST_FORMS}`),
    );
  }
  // A folder that is given with --key, or in a list that has no object, was probably meant as a prefix.
  if (folders.length > 0 && (keysFrom === undefined || listed === 0))
    throw new Failure(`${JSON.stringify(folders[0])} is no object: give --prefix for what is in a folder`);
}
