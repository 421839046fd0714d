import type { Detail, Row } from '../../model/rows.js';
import type { Write } from '../../model/types.js';
import { digestOf } from '../../support/digest.js';
import { UsageError } from '../../support/errors.js';
import { grouped } from '../../support/text.js';

/** About 1 GiB with every detail, and half of that with an etag alone. */
const MOST_ROWS = 20_000_000;
const BLOCK = 2 ** 16;
/** A placeholder for a row's etag or version id that differs from the write's. Only its digest was kept. */
const OTHER = '\0';

/** A hash table of rows that keeps digests in place of strings. A row takes 16 bytes, plus 8 for each detail. */
export class RowIndex {
  readonly #details: Detail[];
  /** A row is its key's digest, the number of the row before it in its slot, and then its details. NaN is unknown. */
  readonly #blocks: Float64Array[] = [];
  readonly #width: number;
  /** The number of each slot's last row, from 1. */
  #slots = new Uint32Array(1024);
  #size = 0;

  /** `tooMany` gives the error for more rows than the limit. */
  constructor(
    details: Iterable<Detail>,
    private readonly tooMany: (limit: string) => string,
  ) {
    this.#details = [...details];
    this.#width = 2 + this.#details.length;
  }

  add(key: string, row: Partial<Row>): void {
    if (this.#size === MOST_ROWS) throw new UsageError(this.tooMany(grouped(MOST_ROWS)));
    if (this.#size % BLOCK === 0) this.#blocks.push(new Float64Array(BLOCK * this.#width));
    const number = ++this.#size;
    const [block, at] = this.#placeOf(number);
    block[at] = digestOf([key]);
    for (const [offset, detail] of this.#details.entries()) {
      const value = row[detail] ?? Number.NaN;
      block[at + 2 + offset] = typeof value === 'string' ? digestOf([value]) : value;
    }
    const isFull = number > this.#slots.length;
    if (isFull) this.#slots = new Uint32Array(this.#slots.length * 4);
    for (let each = isFull ? 1 : number; each <= number; each++) this.#link(each);
  }

  has(key: string): boolean {
    return !this.#placesOf(key).next().done;
  }

  /** Rebuilds the key's rows from their digests, exactly enough to judge this write and no other. */
  rowsFor(key: string, write: Write): Row[] {
    const own = { etag: write.etag.toLowerCase(), versionId: write.versionId };
    const rows: Row[] = [];
    for (const [block, at] of this.#placesOf(key)) {
      const row: Row = { key, etag: null, size: null, time: null, versionId: null };
      for (const [offset, detail] of this.#details.entries()) {
        const value = block[at + 2 + offset] as number;
        if (Number.isNaN(value)) continue;
        if (detail === 'size' || detail === 'time') row[detail] = value;
        else row[detail] = value === digestOf([own[detail]]) ? own[detail] : OTHER;
      }
      rows.push(row);
    }
    return rows;
  }

  #placeOf(number: number): [Float64Array, number] {
    return [this.#blocks[Math.floor((number - 1) / BLOCK)] as Float64Array, ((number - 1) % BLOCK) * this.#width];
  }

  #link(number: number): void {
    const [block, at] = this.#placeOf(number);
    const slot = (block[at] as number) % this.#slots.length;
    block[at + 1] = this.#slots[slot] as number;
    this.#slots[slot] = number;
  }

  *#placesOf(key: string): Generator<[Float64Array, number]> {
    const digest = digestOf([key]);
    for (let number = this.#slots[digest % this.#slots.length] as number; number > 0; ) {
      const [block, at] = this.#placeOf(number);
      if (block[at] === digest) yield [block, at];
      number = block[at + 1] as number;
    }
  }
}
