import type { Write } from '../events/types.js';
import { StoreError } from './errors.js';
import { headObject, headVersion } from './head.js';
import { listPages, listVersions } from './list.js';
import { canStartWith, type Store } from './store.js';

/** The store's ways to say that no object can have such a name. */
const isImpossibleKey = (error: unknown) =>
  error instanceof StoreError && /^(XMinioInvalid(Object|Resource)Name|KeyTooLongError)$/.test(error.code);

/** MinIO answers a request for one entry from the object itself, without reading its whole directory. */
async function* listedVersions(store: Store, key: string): AsyncGenerator<Write> {
  if (store.type !== 'minio' || store.versioning !== 'off') return yield* listVersions(store, key);
  for await (const page of listPages(store, { prefix: key, until: key }, 1)) yield* page.writes;
}

/** What the store has of one key, newest first. HEAD is the last resort, since its time has whole seconds only. */
export async function versionsOf(store: Store, key: string, most = Infinity): Promise<Write[]> {
  if (!canStartWith(store, key)) return [];
  const writes: Write[] = [];
  try {
    for await (const write of listedVersions(store, key)) if (writes.push(write) >= most) break;
    const head = writes.length === 0 && (await headObject(store, key));
    if (!head) return writes;
    const { versionId, etag, modifiedAt } = head;
    return [{ key, versionId, kind: 'created', etag, writtenAt: modifiedAt, current: true }];
  } catch (error) {
    if (isImpossibleKey(error)) return [];
    throw error;
  }
}

/** Whether ordinary listings leave out a key that exists, as MinIO does with `a/b` while an object `a` exists. */
export async function isHidden(store: Store, key: string): Promise<boolean> {
  for await (const _ of listVersions(store, key)) return false;
  return true;
}

/** Whether HEAD finds one of these versions of a key that a listing lacks. An empty id is the one without versioning. */
export async function hasAnyVersion(store: Store, key: string, versionIds: Iterable<string>): Promise<boolean> {
  try {
    for (const id of versionIds) if (await headObject(store, key, headVersion(store, id))) return true;
  } catch (error) {
    if (!isImpossibleKey(error)) throw error;
  }
  return false;
}
