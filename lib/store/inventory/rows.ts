import { createHash } from 'node:crypto';
import { pipeline } from 'node:stream';
import { parse } from 'csv-parse';
import { formDecode, isStorable } from '../../model/keys.js';
import { bareEtag, realVersionId, type Write } from '../../model/types.js';
import { describeError, Failure } from '../../support/errors.js';
import { gunzipped } from '../../support/text-file.js';
import { PAGE_SIZE } from '../listing-page.js';
import type { Store } from '../store.js';
import { bytesOf, type Inventory } from './manifest.js';

const MAX_ROW_BYTES = 2 ** 20;
const TIME = /^(\d{4}-\d\d-\d\d)[T ]([\d:.]+) ?(?:Z|UTC|([+-]\d\d):?(\d\d)?)?$/;

/** Parses a time as S3, Postgres or Athena writes it. A time without an offset is in UTC. */
function timeOf(text: string): number {
  const [, day, clock, hours = '+00', minutes = '00'] = TIME.exec(text) ?? [];
  const time = day ? Date.parse(`${day}T${clock}${hours}:${minutes}`) : Number.NaN;
  if (Number.isNaN(time)) throw new Error('it has no valid LastModifiedDate');
  return time;
}

/** Refuses unknown values, because a delete marker that was mistaken for an object would be announced as an upload. */
function flagOf(text: string, name: string): boolean {
  if (/^(t|true|1|y|yes)$/i.test(text)) return true;
  if (/^(f|false|0|n|no)$/i.test(text)) return false;
  throw new Error(`its ${name} is ${JSON.stringify(text.slice(0, 20))}, which is neither true nor false`);
}

function writeOf(columns: string[], row: string[]): Write {
  if (row.length !== columns.length)
    throw new Error(`it has ${row.length} cells, not the manifest's ${columns.length}`);
  if (!row.every(isStorable)) throw new Error('it holds a NUL');
  const cell = (name: string) => row[columns.indexOf(name)] ?? '';
  const key = formDecode(cell('Key'));
  if (!key || !isStorable(key)) throw new Error('its key is not URL-encoded text');
  const flag = (name: string) => (columns.includes(name) ? flagOf(cell(name), name) : undefined);
  const isMarker = flag('IsDeleteMarker');
  return {
    key,
    versionId: realVersionId(cell('VersionId')),
    kind: isMarker ? 'removed' : 'created',
    etag: isMarker ? '' : bareEtag(cell('ETag')),
    writtenAt: timeOf(cell('LastModifiedDate')),
    current: flag('IsLatest') ?? true,
  };
}

/** The checksum is verified only at the end of the file. That is safe, since a backfill reads all files before it sends. */
async function* writesOf(store: Store, columns: string[], { location, md5 }: Inventory['files'][number]) {
  async function* verified(): AsyncGenerator<Buffer> {
    const hash = createHash('md5');
    for await (const part of bytesOf(store, location)) {
      hash.update(part);
      yield part;
    }
    if (hash.digest('hex') !== md5)
      throw new Failure(`${location} does not match the manifest's checksum: fetch it again`);
  }
  const parser = parse({
    bom: true,
    record_delimiter: ['\r\n', '\n', '\r'],
    skip_empty_lines: true,
    relax_column_count: true,
    max_record_size: MAX_ROW_BYTES,
  });
  let number = 0;
  try {
    // The callback can ignore errors, because a failure of any stage is also thrown by the last stream.
    for await (const row of pipeline(gunzipped(verified()), parser, () => {})) {
      yield writeOf(columns, row);
      number++;
    }
  } catch (error) {
    if (error instanceof Failure) throw error;
    throw new Failure(
      `cannot use row ${number + 1} of ${location} (${describeError(error)}): give the CSV as the store wrote it`,
    );
  }
}

/**
 * The writes in one file of an inventory, after `rowsToSkip` rows, a page at a time. They are in no order, and may be
 * days old. The last page has no `rowsDone`.
 */
export async function* readInventoryFile(
  store: Store,
  { columns, files }: Inventory,
  index: number,
  rowsToSkip: number,
): AsyncGenerator<{ writes: Write[]; rowsDone?: number }> {
  const writes: Write[] = [];
  let rowsDone = 0;
  for await (const write of writesOf(store, columns, files[index] as Inventory['files'][number])) {
    if (++rowsDone > rowsToSkip) writes.push(write);
    if (writes.length === PAGE_SIZE) yield { writes: writes.splice(0), rowsDone };
  }
  yield { writes };
}
