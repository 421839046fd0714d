import { deflateRawSync, inflateRawSync } from 'node:zlib';
import type { StreamedWrite } from './streamed-writes.js';

/** The limit for all pipelines together. A usual event takes 30 to 50 bytes in a flood, and 450 when it comes alone. */
export const MOST_BYTES = 64 * 2 ** 20;
/** What a parcel costs beside its content. */
const PARCEL_BYTES = 256;
const BATCH = 2000;

interface Parcel {
  /** When the parcel's last write was received, on the monotonic clock. */
  receivedAt: number;
  count: number;
  /** Deflated JSON. It is kept off the JavaScript heap, because the heap may grow to several times its contents. */
  packed: Uint8Array;
}

const sizeOf = ({ packed }: Parcel) => packed.length + PARCEL_BYTES;

const unpack = ({ packed }: Parcel): StreamedWrite[] => JSON.parse(inflateRawSync(packed).toString());

/** Where one pipeline's streamed writes wait out the grace. There can be millions, so they are packed. */
export class WaitingRoom {
  readonly #graceMs: number;
  readonly #space: { bytes: number };
  readonly #parcels: Parcel[] = [];
  #loose: StreamedWrite[] = [];
  #lastReceivedAt = 0;
  count = 0;
  /** If a feed is behind, the grace is measured up to its watermark, since events that it has not read would look lost. */
  feedWatermark = Infinity;

  /** `space` is what all rooms have left. */
  constructor(graceMs: number, space: { bytes: number }) {
    this.#graceMs = graceMs;
    this.#space = space;
  }

  /** False when there is no space. The new write is dropped, because the older ones are nearer to their repair. */
  add(write: StreamedWrite): boolean {
    if (this.#space.bytes <= 0) return false;
    this.count++;
    this.#lastReceivedAt = performance.now();
    if (this.#loose.push(write) >= BATCH / 2) this.pack();
    return true;
  }

  /** Packs the loose writes into a parcel. They all fall due when the last of them does, so call this often. */
  pack(): void {
    if (this.#loose.length === 0) return;
    // A copy, since the Buffer would keep the whole block that it was cut from.
    const packed = new Uint8Array(deflateRawSync(JSON.stringify(this.#loose), { level: 3 }));
    const parcel = { receivedAt: this.#lastReceivedAt, count: this.#loose.length, packed };
    this.#parcels.push(parcel);
    this.#space.bytes -= sizeOf(parcel);
    this.#loose = [];
  }

  /** Drops the packed writes, and returns their space to the budget that all rooms share. */
  empty(): void {
    for (const parcel of this.#parcels.splice(0)) this.#space.bytes += sizeOf(parcel);
  }

  #isDue(parcel: Parcel | undefined): parcel is Parcel {
    return parcel !== undefined && Math.min(performance.now(), this.feedWatermark) - parcel.receivedAt >= this.#graceMs;
  }

  get hasDue(): boolean {
    return this.#isDue(this.#parcels[0]);
  }

  /** The oldest due parcels, as many as make a batch. */
  #nextBatch(): { parcels: Parcel[]; count: number } {
    const batch = { parcels: [] as Parcel[], count: 0 };
    for (const parcel of this.#parcels) {
      if (batch.count >= BATCH || !this.#isDue(parcel)) break;
      batch.parcels.push(parcel);
      batch.count += parcel.count;
    }
    return batch;
  }

  get hasFullBatch(): boolean {
    return this.#nextBatch().count >= BATCH;
  }

  /** Passes the oldest due writes to `work`. If `work` fails, they stay in the room. */
  async takeDue<T>(work: (writes: StreamedWrite[]) => Promise<T>): Promise<T> {
    const { parcels } = this.#nextBatch();
    const writes = parcels.flatMap(unpack);
    const result = await work(writes);
    for (const parcel of this.#parcels.splice(0, parcels.length)) this.#space.bytes += sizeOf(parcel);
    this.count -= writes.length;
    return result;
  }
}
