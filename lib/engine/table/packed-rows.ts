import { deflateRawSync, inflateRawSync } from 'node:zlib';
import type { Row } from '../../model/rows.js';

const PAGE = 1000;

/** Keeps rows compressed, in about a tenth of the memory, to be read again in order. */
export class PackedRows {
  readonly #packed: Buffer[] = [];
  #open: Row[] = [];

  add(row: Row): void {
    if (this.#open.push(row) < PAGE) return;
    // The copy lets go of the larger buffer that zlib has written to.
    this.#packed.push(Buffer.from(deflateRawSync(JSON.stringify(this.#open), { level: 1 })));
    this.#open = [];
  }

  *pages(): Generator<Row[]> {
    for (const page of this.#packed) yield JSON.parse(inflateRawSync(page).toString());
    if (this.#open.length > 0) yield this.#open;
  }
}
