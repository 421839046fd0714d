import { bareEtag, isSealedEtag, realVersionId, type Write } from './types.js';

// Decides from the rows of an application's table whether a write was processed.

/** One upload that the application has processed. A null field is unknown. */
export interface Row {
  key: string;
  etag: string | null;
  size: number | null;
  /** When it was processed. */
  time: number | null;
  versionId: string | null;
}

export const DETAILS = ['etag', 'size', 'time', 'versionId'] as const;
export type Detail = (typeof DETAILS)[number];

/** The detail that a column of this name holds, if any. */
export function detailNamed(name: string): Detail | undefined {
  const folded = name.toLowerCase().replace(/[ _-]/g, '');
  return DETAILS.find((detail) => detail.toLowerCase() === folded);
}

/** Normalises a row's etag, which may be quoted or in capitals. An empty or sealed one is unknown. */
export function rowEtag(text: string | null): string | null {
  const etag = bareEtag(text?.trim() ?? '').toLowerCase();
  return etag === '' || isSealedEtag(etag) ? null : etag;
}

export const rowVersionId = (text: string | null) => (text ? realVersionId(text) : null);

/** The application's rows for one bucket: its table, or an export of it. */
export interface RowSource {
  /** For messages, such as "the query". */
  readonly name: string;
  /** Whether the rows can change while they are being read. */
  readonly isLive: boolean;
  /** When an export was last changed. */
  readonly changedAt?: number | undefined;
  details(): Promise<ReadonlySet<Detail>>;
  /** The first rows are quick to get, and random ones cost a pass over all. */
  sample(size: number, which: 'first' | 'random'): Promise<Row[]>;
  rowsOf(keys: readonly string[]): Promise<Map<string, Row[]>>;
  /** All rows whose keys start with the prefix, a page at a time. */
  scan(prefix: string): AsyncIterable<Row[]>;
  /** Whether `rowsOf` gets by without a pass over all rows. */
  isIndexed(): Promise<boolean>;
}

/**
 * Whether a row matches a write in one detail. Undefined if either lacks that detail. `precision` is that of the
 * store's times.
 */
export function agrees(detail: Detail, row: Row, write: Write, precision: number): boolean | undefined {
  if (row[detail] === null) return undefined;
  if (detail === 'etag') return row.etag === write.etag || row.etag === write.etag.toLowerCase();
  if (detail === 'versionId') return row.versionId === write.versionId;
  if (detail === 'size') return write.size === undefined ? undefined : row.size === write.size;
  const time = row.time as number;
  // Many tables keep only whole seconds, so such a time is read as the end of its second.
  return time + (time % 1000 === 0 ? 999 : 0) + precision >= write.writtenAt;
}

/**
 * - `processed`: a row has the write's etag or version id.
 * - `unproven`: a row fits, but could equally belong to an earlier write of the key.
 * - `changed`: all of the key's rows belong to other writes.
 */
export type RowVerdict = 'processed' | 'unproven' | 'changed' | 'missing';

/** Rows without a version id can only be used to judge a key's current version. */
export const isJudged = (write: Write, details: ReadonlySet<Detail>) => write.current || details.has('versionId');

/** The versions on a listing page that a later delete marker follows. The application may have deleted their rows. */
export function endedVersions(newestFirst: readonly Write[]): Set<Write> {
  let deletedKey: string | undefined;
  return new Set(
    newestFirst.filter(({ key, kind }) => {
      if (kind === 'removed') deletedKey = key;
      return kind === 'created' && key === deletedKey;
    }),
  );
}

/** `rows` are those of the write's key. A removal is processed once its rows are gone. */
export function judgeByRows(write: Write, rows: readonly Row[], precision: number): RowVerdict {
  if (write.kind === 'removed')
    return rows.some(({ versionId }) => write.current || versionId === write.versionId) ? 'missing' : 'processed';
  let verdict: RowVerdict = rows.length > 0 && write.current ? 'changed' : 'missing';
  for (const row of rows) {
    if (DETAILS.some((detail) => agrees(detail, row, write, precision) === false)) continue;
    if (row.etag !== null || row.versionId) return 'processed';
    if (write.current) verdict = 'unproven';
  }
  return verdict;
}
