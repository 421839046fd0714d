import type { Delivery, GapHistory } from '../db/reports/history.js';
import { isCovered, mayBeOfVersion } from '../model/cover.js';
import { timeOf } from '../model/order.js';
import type { StoreType } from '../model/traits.js';
import { isSameWrite, type Write } from '../model/types.js';

// Matches what the store, the gaps and the ledger each know of a key's writes.

/** One write of a key, with all that is known of it. */
export interface KnownWrite extends Write {
  /** Whether the store has this write now. */
  stored: boolean;
  gap: GapHistory | undefined;
  /** The deliveries that cover this write. */
  deliveries: Delivery[];
}

interface Evidence {
  stored: readonly Write[];
  gaps: readonly GapHistory[];
  deliveries: readonly Delivery[];
}

/**
 * Each delivery is tested together with the version's non-covering events, since a later one of those can invalidate
 * it.
 */
function coveringDeliveries(write: Write, all: readonly Delivery[], store: StoreType): Delivery[] {
  const ofVersion = all.filter(({ versionId }) => mayBeOfVersion(write, versionId, store));
  const against = ofVersion.filter((delivery) => !isCovered(write, [delivery], store));
  return ofVersion.filter((delivery) => isCovered(write, [delivery, ...against], store));
}

/**
 * An inferred removal carries the etag of the removed object. Removal events have no etag, so it is dropped to compare
 * them.
 */
function withoutInferredEtag(write: Write, gap: GapHistory | undefined): Write {
  return gap?.inferred ? { ...write, etag: '' } : write;
}

/** Every write of a key that is known from the store, a gap or a delivery, newest first. */
export function knownWrites(key: string, { stored, gaps, deliveries }: Evidence, store: StoreType): KnownWrite[] {
  const gone = gaps.filter((gap) => !stored.some((write) => isSameWrite(write, gap)));
  const known = [...stored, ...gone].map((write, index): KnownWrite => {
    const gap = gaps.find((each) => isSameWrite(each, write));
    const covering = coveringDeliveries(withoutInferredEtag(write, gap), deliveries, store);
    return { ...write, stored: index < stored.length, gap, deliveries: covering };
  });
  const placed = new Set(known.flatMap((write) => write.deliveries));
  for (const delivery of deliveries.filter((each) => !placed.has(each))) {
    const { versionId, kind, etag } = delivery;
    const writtenAt = delivery.fromListing ? delivery.eventTime : timeOf(delivery, store);
    const write = { key, versionId, kind, etag, writtenAt, current: false };
    const same = known.find((each) => !each.stored && !each.gap && isSameWrite(each, write));
    if (same) same.deliveries.push(delivery);
    else known.push({ ...write, stored: false, gap: undefined, deliveries: [delivery] });
  }
  return known.sort((a, b) => b.writtenAt - a.writtenAt || Number(b.kind === 'removed') - Number(a.kind === 'removed'));
}
