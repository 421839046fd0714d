import { compareKeys } from '../../model/keys.js';
import type { Write } from '../../model/types.js';
import type { Store } from '../store.js';
import type { Batch } from './paging.js';

// When DeleteObjects changes a key's versions, MinIO empties the key's file and writes it again. A listing that reads the
// file at that moment skips the key, and nothing in its reply shows that. Only another listing can find the key.

export const maySkipKeys = ({ traits, versioning }: Store) => traits.keepsDirectories && versioning !== 'off';

/** Chooses between two listings of one key. They are never mixed, since each has its own latest version. */
export const fuller = (first: Write[], second: Write[]) => (second.length > first.length ? second : first);

/** The versions of each key, up to the key `until`. */
async function* byKey(
  batches: AsyncGenerator<Batch, never>,
  until: string | undefined,
): AsyncGenerator<{ key: string; versions: Write[] }, undefined> {
  let last: { key: string; versions: Write[] } | undefined;
  for (;;) {
    const { writes, more } = (await batches.next()).value;
    for (const write of writes) {
      if (write.key !== last?.key) {
        if (last) yield last;
        if (until !== undefined && compareKeys(write.key, until) > 0) return;
        last = { key: write.key, versions: [] };
      }
      last.versions.push(write);
    }
    if (!more) break;
  }
  if (last) yield last;
}

/** Merges two listings. They ask in turn, and never at once, so that they read each key at different moments. */
export async function* listedTwice(
  list: () => AsyncGenerator<Batch, never>,
  until: string | undefined,
  pageSize: number,
): AsyncGenerator<Batch, never> {
  const [first, second] = [byKey(list(), until), byKey(list(), until)];
  let a = (await first.next()).value;
  let b = (await second.next()).value;
  let writes: Write[] = [];
  while (a || b) {
    const order = a && b ? compareKeys(a.key, b.key) : a ? -1 : 1;
    const inFirst = a && order <= 0 ? a.versions : [];
    const inSecond = b && order >= 0 ? b.versions : [];
    for (const write of fuller(inFirst, inSecond)) {
      if (writes.length === pageSize) {
        yield { writes, more: true };
        writes = [];
      }
      writes.push(write);
    }
    if (order <= 0) a = (await first.next()).value;
    if (order >= 0) b = (await second.next()).value;
  }
  for (;;) yield { writes, more: false };
}
