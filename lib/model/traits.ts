import type { Dialect } from './types.js';

export type StoreType = 'minio' | 'aws' | 'ceph' | 'garage' | 'seaweedfs' | 'rustfs' | 'other';

/** What differs between stores. Prefer a trait to a test of the store's type. */
export interface Traits {
  /** How far a listed time may be from the true one, in milliseconds. */
  precision: number;
  /** `time` is nanoseconds since the epoch, as Ceph's are once parsed. `ordered` sorts within one key. `opaque` is not known to sort. */
  sequencers: 'time' | 'ordered' | 'opaque';
  /** The store lists in the order of UTF-8 bytes, so a listing can be split into ranges. */
  listsInOrder: boolean;
  /**
   * The store keeps a folder as a directory, which it reads whole before it can start a listing after a key inside.
   * Such a store needs special paging, and has no key that starts with a slash.
   */
  keepsDirectories: boolean;
  /** The store's replies carry a request id, so a 404 without an id came from a proxy and is not trusted. */
  hasRequestIds: boolean;
  /** The store sends an event for an object that replication wrote. */
  announcesReplicas: boolean;
  /** The prefixes and suffixes of its notification rules are form-encoded. */
  encodesRules: boolean;
  /** `*` and `?` are wildcards in the prefixes and suffixes of notification rules. */
  globsRules: boolean;
  /** Its lifecycle deletes are `LifecycleExpiration` events, which a rule for `ObjectRemoved` leaves out. */
  namesExpiryApart: boolean;
  /** A listing can carry each object's metadata. */
  listsMetadata: boolean;
  /** Every reply names the store's region, if the store has one. */
  namesRegion: boolean;
  hasAdminApi: boolean;
  /** False if the store is known to have no live stream of events. */
  mayStream: boolean;
  /** Some events of a versioned bucket have no version id: those of a copy, a form, a multipart upload and a delete marker. */
  omitsVersionIds: boolean;
  /** Once `a/b` is written, the object `a` is listed as `a/`, and only GET still finds it. */
  foldsIntoFolders: boolean;
  dialect: Dialect;
}

/** For an unknown store, each trait has the value that is safe to assume. */
const OTHER: Traits = {
  precision: 1000,
  sequencers: 'opaque',
  listsInOrder: false,
  keepsDirectories: false,
  hasRequestIds: false,
  announcesReplicas: true,
  encodesRules: false,
  globsRules: true,
  namesExpiryApart: false,
  listsMetadata: false,
  namesRegion: false,
  hasAdminApi: false,
  mayStream: true,
  omitsVersionIds: false,
  foldsIntoFolders: false,
  dialect: 'aws',
};

export const TRAITS: Record<StoreType, Traits> = {
  minio: {
    precision: 0,
    sequencers: 'time',
    listsInOrder: true,
    keepsDirectories: true,
    hasRequestIds: true,
    announcesReplicas: false,
    encodesRules: false,
    globsRules: true,
    namesExpiryApart: false,
    listsMetadata: true,
    namesRegion: true,
    hasAdminApi: true,
    mayStream: true,
    omitsVersionIds: false,
    foldsIntoFolders: false,
    dialect: 'minio',
  },
  aws: {
    precision: 1000,
    sequencers: 'ordered',
    listsInOrder: true,
    keepsDirectories: false,
    hasRequestIds: true,
    announcesReplicas: true,
    encodesRules: true,
    globsRules: false,
    namesExpiryApart: true,
    listsMetadata: false,
    namesRegion: false,
    hasAdminApi: false,
    mayStream: false,
    omitsVersionIds: false,
    foldsIntoFolders: false,
    dialect: 'aws',
  },
  ceph: {
    ...OTHER,
    precision: 0,
    sequencers: 'time',
    listsInOrder: true,
    hasRequestIds: true,
    globsRules: false,
    mayStream: false,
    omitsVersionIds: true,
    dialect: 'ceph',
  },
  garage: { ...OTHER, precision: 0, listsInOrder: true, mayStream: false },
  seaweedfs: { ...OTHER, hasRequestIds: true, mayStream: false, foldsIntoFolders: true },
  rustfs: { ...OTHER, dialect: 'rustfs' },
  other: OTHER,
};
