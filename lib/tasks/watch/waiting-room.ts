import { deflateRawSync, inflateRawSync } from 'node:zlib';
import type { Heard } from './heard.js';

/** Of all pipelines together. A usual event takes 30 to 50 bytes in a flood, and 450 when it comes alone. */
export const MOST_BYTES = 64 * 2 ** 20;
/** What a parcel costs beside its content. */
const PARCEL_BYTES = 256;
const BATCH = 2000;

interface Parcel {
  /** When the last of them was heard, on the monotonic clock. */
  heardAt: number;
  count: number;
  /** Deflated JSON. It is kept off the heap, which may grow to several times what it holds. */
  packed: Uint8Array;
}

const sizeOf = ({ packed }: Parcel) => packed.length + PARCEL_BYTES;

const unpack = ({ packed }: Parcel): Heard[] => JSON.parse(inflateRawSync(packed).toString());

/** Where one pipeline's heard writes wait out the grace. There can be millions, so they are packed. */
export class WaitingRoom {
  readonly #graceMs: number;
  readonly #space: { bytes: number };
  readonly #parcels: Parcel[] = [];
  #loose: Heard[] = [];
  #lastHeardAt = 0;
  count = 0;
  /** Where a feed is behind, the grace runs on its time: what it has not read yet would look lost. */
  feedWatermark = Infinity;

  /** `space` is what all rooms have left. */
  constructor(graceMs: number, space: { bytes: number }) {
    this.#graceMs = graceMs;
    this.#space = space;
  }

  /** False when there is no space. Those that have waited are nearer to their repair, so it is the new that go. */
  add(heard: Heard): boolean {
    if (this.#space.bytes <= 0) return false;
    this.count++;
    this.#lastHeardAt = performance.now();
    if (this.#loose.push(heard) >= BATCH / 2) this.pack();
    return true;
  }

  /** All that are packed together fall due with the last, so call it often. */
  pack(): void {
    if (this.#loose.length === 0) return;
    // A copy, since the Buffer would keep the whole block that it was cut from.
    const packed = new Uint8Array(deflateRawSync(JSON.stringify(this.#loose), { level: 3 }));
    const parcel = { heardAt: this.#lastHeardAt, count: this.#loose.length, packed };
    this.#parcels.push(parcel);
    this.#space.bytes -= sizeOf(parcel);
    this.#loose = [];
  }

  /** Gives its space back. */
  empty(): void {
    for (const parcel of this.#parcels.splice(0)) this.#space.bytes += sizeOf(parcel);
  }

  #isDue(parcel: Parcel | undefined): parcel is Parcel {
    return parcel !== undefined && Math.min(performance.now(), this.feedWatermark) - parcel.heardAt >= this.#graceMs;
  }

  get hasDue(): boolean {
    return this.#isDue(this.#parcels[0]);
  }

  /** Hands the oldest that are due to `work`. They stay if it fails. */
  async takeDue<T>(work: (heard: Heard[]) => Promise<T>): Promise<T> {
    const heard: Heard[] = [];
    let taken = 0;
    for (const parcel of this.#parcels) {
      if (heard.length >= BATCH || !this.#isDue(parcel)) break;
      heard.push(...unpack(parcel));
      taken++;
    }
    const result = await work(heard);
    for (const parcel of this.#parcels.splice(0, taken)) this.#space.bytes += sizeOf(parcel);
    this.count -= heard.length;
    return result;
  }
}
