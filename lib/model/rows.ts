import { bareEtag, realVersionId, type Write } from './types.js';

// What the rows of an application's table say of a write.

/** One upload that the application has processed. Null is unknown. */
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

/** As rows spell them: an etag may be quoted or in capitals, and an empty value is unknown. */
export const rowEtag = (text: string | null) => (text && bareEtag(text.trim()).toLowerCase()) || null;
export const rowVersionId = (text: string | null) => (text ? realVersionId(text) : null);

/** The application's rows for one bucket: its table, or an export of it. */
export interface RowSource {
  /** For messages, such as "the query". */
  readonly name: string;
  /** Its rows can change while they are read. */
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

/** Undefined where either side does not know. `precision` is that of the store's times. */
export function agrees(detail: Detail, row: Row, write: Write, precision: number): boolean | undefined {
  if (row[detail] === null) return undefined;
  if (detail === 'etag') return row.etag === write.etag || row.etag === write.etag.toLowerCase();
  if (detail === 'versionId') return row.versionId === write.versionId;
  if (detail === 'size') return write.size === undefined ? undefined : row.size === write.size;
  const time = row.time as number;
  // Many tables keep whole seconds.
  return time + (time % 1000 === 0 ? 999 : 0) + precision >= write.writtenAt;
}

/**
 * - `processed`: a row has its etag or version.
 * - `unproven`: a row fits, but might as well be of an earlier write of the key.
 * - `changed`: the key's rows are all of other writes.
 */
export type RowVerdict = 'processed' | 'unproven' | 'changed' | 'missing';

/** Rows that do not name their version can speak only for a key's current one. */
export const isJudged = (write: Write, details: ReadonlySet<Detail>) => write.current || details.has('versionId');

/** The versions of a listing's page that a later delete marker has ended. Their rows may rightly be gone. */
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
