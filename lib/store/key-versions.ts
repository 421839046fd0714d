import type { Write } from '../events/types.js';
import { StoreError } from './errors.js';
import { headObject, headVersion } from './head.js';
import { listVersions } from './list.js';
import type { Store } from './store.js';

export interface KeyVersions {
  /** Newest first. Empty when the key does not exist. */
  writes: Write[];
  /** Only HEAD finds it, as when MinIO hides `a/b` behind an object `a`. Its time then has whole seconds. */
  hidden: boolean;
}

/** The store's ways to say that no object can have such a name. */
const isImpossibleKey = (error: unknown) =>
  error instanceof StoreError && /^(XMinioInvalid(Object|Resource)Name|KeyTooLongError)$/.test(error.code);

/** What the store has of one key. The listing comes first, since only it has the exact time and older versions. */
export async function versionsOf(store: Store, key: string, most = Infinity): Promise<KeyVersions> {
  const writes: Write[] = [];
  try {
    for await (const write of listVersions(store, key)) if (writes.push(write) >= most) break;
    const head = writes.length === 0 && (await headObject(store, key));
    if (!head) return { writes, hidden: false };
    const { versionId, etag, modifiedAt } = head;
    return { writes: [{ key, versionId, kind: 'created', etag, writtenAt: modifiedAt, current: true }], hidden: true };
  } catch (error) {
    if (isImpossibleKey(error)) return { writes: [], hidden: false };
    throw error;
  }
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
