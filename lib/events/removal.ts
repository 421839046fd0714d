import { isLater, timeOf } from './order.js';
import { type LedgerEvent, listingPrecision, type StoreType } from './types.js';

export interface Creation {
  etag: string;
  writtenAt: number;
}

/**
 * For a key that is gone: its newest known creation, unless the ledger has a removal that ends it.
 * `listed` is the object as a listing last saw it; `events` are the key's unversioned ones.
 */
export function unendedCreation(
  listed: Creation | undefined,
  events: readonly LedgerEvent[],
  store: StoreType,
): Creation | undefined {
  let last: LedgerEvent | undefined;
  for (const event of events) if (!last || isLater(event, last, store)) last = event;
  if (!last) return listed;

  const listedIsNewer =
    listed && listed.writtenAt > Math.max(timeOf(last, store), last.eventTime) + listingPrecision(store);
  if (listedIsNewer) return listed;
  if (last.kind === 'removed') return undefined;
  return { etag: last.etag, writtenAt: last.eventTime };
}
