import type { Dialect } from './types.js';

export type StoreType = 'minio' | 'aws' | 'ceph' | 'rustfs' | 'other';

/** All that differs between stores. No other code asks which store it has. */
export interface Traits {
  /** How far a listed time may be from the true one, in milliseconds. */
  precision: number;
  /** `time` is nanoseconds since the epoch. `ordered` sorts within one key. `opaque` is not known to sort. */
  sequencers: 'time' | 'ordered' | 'opaque';
  /** It lists in the order of UTF-8 bytes, and so can be listed in ranges. */
  listsInOrder: boolean;
  /**
   * A folder is a directory, which it reads whole before it can start after a key in it. It needs paging of its own,
   * and no key starts with a slash.
   */
  keepsDirectories: boolean;
  /** Its replies carry a request id, so a 404 without one came from a proxy, and is not believed. */
  signsReplies: boolean;
  /** It sends an event for an object that replication wrote. */
  announcesReplicas: boolean;
  /** The prefixes and suffixes of its notification rules are form-encoded. */
  encodesRules: boolean;
  /** `*` and `?` are wildcards in them. */
  globsRules: boolean;
  /** Its lifecycle deletes are `LifecycleExpiration` events, which a rule for `ObjectRemoved` leaves out. */
  namesExpiryApart: boolean;
  /** A listing can carry each object's metadata. */
  listsMetadata: boolean;
  /** Every reply names its region, if it has one. */
  namesRegion: boolean;
  hasAdminApi: boolean;
  dialect: Dialect;
}

/** The safe side of each. */
const OTHER: Traits = {
  precision: 1000,
  sequencers: 'opaque',
  listsInOrder: false,
  keepsDirectories: false,
  signsReplies: false,
  announcesReplicas: true,
  encodesRules: false,
  globsRules: true,
  namesExpiryApart: false,
  listsMetadata: false,
  namesRegion: false,
  hasAdminApi: false,
  dialect: 'aws',
};

export const TRAITS: Record<StoreType, Traits> = {
  minio: {
    precision: 0,
    sequencers: 'time',
    listsInOrder: true,
    keepsDirectories: true,
    signsReplies: true,
    announcesReplicas: false,
    encodesRules: false,
    globsRules: true,
    namesExpiryApart: false,
    listsMetadata: true,
    namesRegion: true,
    hasAdminApi: true,
    dialect: 'minio',
  },
  aws: {
    precision: 1000,
    sequencers: 'ordered',
    listsInOrder: true,
    keepsDirectories: false,
    signsReplies: true,
    announcesReplicas: true,
    encodesRules: true,
    globsRules: false,
    namesExpiryApart: true,
    listsMetadata: false,
    namesRegion: false,
    hasAdminApi: false,
    dialect: 'aws',
  },
  ceph: { ...OTHER, globsRules: false, dialect: 'ceph' },
  rustfs: { ...OTHER, dialect: 'rustfs' },
  other: OTHER,
};
