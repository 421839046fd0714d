import { stat } from 'node:fs/promises';
import { formDecode } from '../../model/keys.js';
import { type Detail, type Row, type RowSource, rowEtag, rowVersionId } from '../../model/rows.js';
import { byKey } from '../../support/collections.js';
import { UsageError } from '../../support/errors.js';
import { withoutFormulaGuard } from '../../support/text.js';
import { inputName } from '../../support/text-file.js';
import { KEY_LIST_FORMS, type KeyListOptions, openKeyList, unquoted } from '../key-list.js';
import type { Entry } from '../key-table.js';
import { PackedRows } from './packed-rows.js';

// Reads an export of the application's table, for an application whose database is not Postgres.

const MAX_MEBIBYTES = 4096;
/** As MySQL, psql and spreadsheets write it. */
const NO_VALUE = /^(|NULL|\\N)$/;
const TIME = /^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(?:(Z|UTC)|([+-]\d\d):?(\d\d)?)?$/i;

function timeIn(text: string, place: string): number {
  const [, day, clock, utc, hours, minutes = '00'] = TIME.exec(text) ?? [];
  if (day && !utc && !hours)
    throw new UsageError(
      `${place} has the time ${text} without a zone: export it with its offset, as in ${day}T${clock}Z, or leave the column out`,
    );
  const time = Date.parse(`${day}T${clock}${utc ? 'Z' : `${hours}:${minutes}`}`);
  if (!day || Number.isNaN(time))
    throw new UsageError(
      `${place} has the time ${JSON.stringify(text.slice(0, 100))}: write it as 2026-03-10T14:00:00Z, or leave the column out`,
    );
  return time;
}

function sizeIn(text: string, place: string): number {
  const digits = /^\d{1,3}([,.'\s]\d{3})+$/.test(text) ? text.replace(/\D/g, '') : text.replace(/[.,]0{1,2}$/, '');
  if (/^\d+$/.test(digits)) return Number(digits);
  throw new UsageError(
    `${place} has the size ${JSON.stringify(text.slice(0, 100))}: give a whole number of bytes, or leave the column out`,
  );
}

/** Undefined for a row that has no key, or is not processed yet. */
function rowIn(entry: Entry, encoded: boolean | undefined) {
  const { bucket, details = {}, place } = entry;
  // A list of one column has not been through the CSV parser.
  const text = entry.details ? entry.text : unquoted(entry.text);
  const cell = (detail: Detail) => (NO_VALUE.test(details[detail] ?? '') ? null : (details[detail] as string));
  const time = cell('time');
  const size = cell('size');
  if (NO_VALUE.test(text) || ('time' in details && time === null)) return undefined;
  const [, inUri, spelt = withoutFormulaGuard(text)] = /^s3:\/\/([^/]+)\/(.+)/is.exec(text) ?? [];
  const key = encoded ? formDecode(spelt) : spelt;
  if (key === undefined) throw new UsageError(`${place} is not URL-encoded: mend it, or leave out --keys-encoded`);
  const row: Row = {
    key,
    etag: rowEtag(cell('etag')),
    size: size === null ? null : sizeIn(size, place),
    time: time === null ? null : timeIn(time, place),
    versionId: rowVersionId(cell('versionId')),
  };
  return { row, bucket: inUri ?? bucket ?? '' };
}

function sourceOf(name: string, parts: PackedRows[], details: Set<Detail>): RowSource {
  function* rows() {
    for (const part of parts) for (const page of part.pages()) yield* page;
  }
  return {
    name,
    isLive: false,
    details: async () => details,
    isIndexed: async () => false,
    async sample(size) {
      const chosen: Row[] = [];
      let seen = 0;
      for (const row of rows()) {
        const place = seen < size ? seen : Math.floor(Math.random() * (seen + 1));
        if (place < size) chosen[place] = row;
        seen++;
      }
      return chosen;
    },
    async rowsOf(keys) {
      const wanted = new Set(keys);
      const found = [] as Row[];
      for (const row of rows()) if (wanted.has(row.key)) found.push(row);
      return byKey(found);
    },
    async *scan(prefix) {
      for (const part of parts) for (const page of part.pages()) yield page.filter(({ key }) => key.startsWith(prefix));
    },
  };
}

/** Reads the file, and gives each bucket's rows. A row that names no bucket is of the only one. */
export async function readRowFile(
  path: string,
  buckets: readonly string[],
  options: KeyListOptions,
  signal: AbortSignal,
) {
  const name = inputName(path);
  const { entries, form } = await openKeyList(path, buckets[0] ?? '', options, MAX_MEBIBYTES);
  const byBucket = new Map([...buckets, ''].map((bucket) => [bucket, new PackedRows()]));
  const details = new Set<Detail>();
  let count = 0;
  for await (const entry of entries) {
    signal.throwIfAborted();
    count++;
    for (const detail in entry.details) details.add(detail as Detail);
    const read = rowIn(entry, options.encoded);
    if (read?.bucket === '' && byBucket.size > 2)
      throw new UsageError(
        `${entry.place} names no bucket, and there are several: add a column "bucket", or choose one with --pipeline`,
      );
    if (read) byBucket.get(read.bucket)?.add(read.row);
  }
  if (count === 0) throw new UsageError(`${name} holds no key: ${KEY_LIST_FORMS}`);
  const partsOf = (bucket: string) => [byBucket.get(bucket), byBucket.get('')] as PackedRows[];
  const changedAt = path === '-' ? undefined : (await stat(path)).mtimeMs;
  return { count, form, details, of: (bucket: string) => ({ ...sourceOf(name, partsOf(bucket), details), changedAt }) };
}
