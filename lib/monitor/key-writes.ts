import { isCovered } from '../events/cover.js';
import { timeOf } from '../events/order.js';
import type { StoreType, Write } from '../events/types.js';
import type { Delivery, GapHistory } from '../ledger/key-history.js';

/** One write of a key, with all that is known of it. */
export interface KnownWrite extends Write {
  /** The store has it now. */
  stored: boolean;
  gap: GapHistory | undefined;
  /** Those that cover it. */
  deliveries: Delivery[];
}

export interface Evidence {
  stored: readonly Write[];
  gaps: readonly GapHistory[];
  deliveries: readonly Delivery[];
}

const isSameWrite = (a: Write, b: Write) =>
  a.versionId === b.versionId && a.kind === b.kind && a.etag === b.etag && a.writtenAt === b.writtenAt;

/** A delivery counts only if it still covers the write beside the events that speak against it. */
function coveringDeliveries(write: Write, all: readonly Delivery[], store: StoreType): Delivery[] {
  const ofVersion = all.filter(({ versionId }) => versionId === write.versionId);
  const against = ofVersion.filter((delivery) => !isCovered(write, [delivery], store));
  return ofVersion.filter((delivery) => isCovered(write, [delivery, ...against], store));
}

/** An inferred removal has the etag of the creation that it ends, which no event of a removal has. */
function asEventsTellIt(write: Write, gap: GapHistory | undefined): Write {
  return gap?.inferred ? { ...write, etag: '' } : write;
}

/** Every write of a key that the store, a gap or a delivery tells of, newest first. */
export function knownWrites(key: string, { stored, gaps, deliveries }: Evidence, store: StoreType): KnownWrite[] {
  const gone = gaps.filter((gap) => !stored.some((write) => isSameWrite(write, gap)));
  const known = [...stored, ...gone].map((write, index): KnownWrite => {
    const gap = gaps.find((each) => isSameWrite(each, write));
    const covering = coveringDeliveries(asEventsTellIt(write, gap), deliveries, store);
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
