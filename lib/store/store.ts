import type { StoreType, Traits } from '../model/traits.js';
import type { StoreHttp } from './client.js';

/** One bucket, and what its store told of itself when it was opened. */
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
  /** Throws while the store says that it is degraded. `key` is what it has just denied. */
  requireSound(key: string): Promise<void>;
  close(): void;
}

/** No key on MinIO starts with a slash. It lists nothing under one, and answers a HEAD for the key without it. */
export function canStartWith({ traits }: Pick<Store, 'traits'>, text: string): boolean {
  return !traits.keepsDirectories || !text.startsWith('/');
}
