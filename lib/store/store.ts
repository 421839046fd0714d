import type { StoreType, Traits } from '../model/traits.js';
import type { StoreHttp } from './client.js';

/** One bucket, and what was learned about its store when it was opened. */
export interface Store {
  readonly http: StoreHttp;
  readonly bucket: string;
  readonly type: StoreType;
  readonly traits: Traits;
  /** Empty when the store has none. */
  region(): Promise<string>;
  readonly versioning: 'off' | 'enabled' | 'suspended';
  /** Waits until `listRate` allows another request. */
  paceListing(): Promise<void>;
  /** How many listing requests were made since this was last called. */
  takeListCalls(): number;
  /** Throws while the store reports that it is degraded. `key` is the key that the store has just reported missing. */
  requireHealthy(key: string): Promise<void>;
  close(): void;
}

/** No key on MinIO starts with a slash. MinIO lists nothing under such a prefix, and ignores the slash in a HEAD. */
export function canStartWith({ traits }: Pick<Store, 'traits'>, text: string): boolean {
  return !traits.keepsDirectories || !text.startsWith('/');
}
