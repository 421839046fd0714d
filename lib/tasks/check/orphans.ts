import { isDeepStrictEqual } from 'node:util';
import { readingsOf } from '../../engine/key-list.js';
import { respellingsOf, versionsNamed } from '../../engine/table/fit.js';
import { PackedRows } from '../../engine/table/packed-rows.js';
import { RowIndex } from '../../engine/table/row-index.js';
import { matchesFilter } from '../../model/filter.js';
import { foldersOf } from '../../model/keys.js';
import type { Row } from '../../model/rows.js';
import { lookUpLimit } from '../../store/head.js';
import { isObjectsFault } from '../../store/store-error.js';
import { UsageError } from '../../support/errors.js';
import { keyFormOf, listWrites, type Report, type Span, type Subject } from './subject.js';

// The rows that have no object. People delete what is on this list, so in doubt a row is left off it.

export interface OrphanCounts {
  listed: number;
  rows: number;
  orphans: number;
  /** Processed within the grace. */
  young: number;
  /** Their key is an object's in another spelling, such as with a leading slash. */
  misspelt: number;
  /** The store would not say whether their object exists. */
  unknown: number;
}

/** A row may lack its key's leading folder. Up to this many folders of the top two levels are tried in front of it. */
const MOST_FOLDERS = 100;

/** A row that names a version needs that version to exist. Any other row needs a current object under its key. */
const nameOf = (key: string, versionId: string | null) => (versionId ? `${versionId}\0${key}` : key);

export async function findOrphans(subject: Subject, span: Span, report: Report): Promise<OrphanCounts> {
  const { pipeline, store, rows, prefix, signal } = subject;
  const details = await rows.details();
  if ((span.from ?? span.to) !== undefined && !details.has('time'))
    throw new UsageError(
      `--from and --to choose rows by their time, which ${rows.name} lacks: add the column, or leave them out`,
    );
  const asRowKey = keyFormOf(rows);
  const counts: OrphanCounts = { listed: 0, rows: 0, orphans: 0, young: 0, misspelt: 0, unknown: 0 };
  const graceEnd = store.http.clock.now() - pipeline.grace;

  const seen = new RowIndex([], (limit) => `the bucket has more than ${limit} objects: check one --prefix at a time`);
  const folders = new Set<string>();
  function noteFolders(key: string): void {
    // A parsed key is a view of its page's XML, which it would keep in memory.
    for (const folder of foldersOf(key).slice(0, 2)) if (!folders.has(folder)) folders.add(structuredClone(folder));
  }
  // The key of each row that this listing lacks is looked up again.
  await listWrites(subject, { prefix, isFinal: false }, (writes) => {
    counts.listed += writes.length;
    for (const { key, kind, versionId, current } of writes) {
      if (kind === 'created' && current) seen.add(asRowKey(key), {});
      if (folders.size < MOST_FOLDERS) noteFolders(key);
      if (kind === 'created' && versionId && details.has('versionId')) seen.add(nameOf(asRowKey(key), versionId), {});
    }
  });

  // All are gathered first, so that no transaction stays open on the application's database while the store is asked.
  const suspects = new PackedRows();
  for await (const page of rows.scan(prefix)) {
    for (const row of page) {
      const { key, time } = row;
      const isInSpan = time === null || (time >= (span.from ?? -Infinity) && time < (span.to ?? Infinity));
      if (!isInSpan || !matchesFilter(key, pipeline)) continue;
      counts.rows++;
      const name = nameOf(asRowKey(key), row.versionId);
      if (seen.has(name)) continue;
      seen.add(name, {});
      if (time !== null && time >= graceEnd) counts.young++;
      else if ([...folders].some((folder) => seen.has(folder + asRowKey(key)))) counts.misspelt++;
      else suspects.add(row);
    }
  }

  async function exists(key: string, versionId: string | null): Promise<boolean> {
    const versions = await versionsNamed(store, key, versionId ? Infinity : 1);
    return versions.some((each) => each.kind === 'created' && (!versionId || each.versionId === versionId));
  }

  async function isOrphan({ key, versionId }: Row): Promise<boolean> {
    try {
      if (await exists(key, versionId)) return false;
      // MySQL doubles a backslash in what it prints.
      const others = [
        key.replaceAll('\\\\', '\\'),
        ...readingsOf(key),
        ...respellingsOf(key, store.bucket).map((each) => each.key),
      ];
      for (const other of new Set(others.filter((each) => each !== key))) {
        if (!(await exists(other, versionId))) continue;
        counts.misspelt++;
        return false;
      }
      return true;
    } catch (error) {
      if (!isObjectsFault(error)) throw error;
      counts.unknown++;
      return false;
    }
  }

  const lookUp = lookUpLimit();
  for (const page of suspects.pages()) {
    signal.throwIfAborted();
    const absent = await Promise.all(page.map((row) => lookUp(() => isOrphan(row))));
    const gone = page.filter((_, at) => absent[at]);
    if (!gone[0]) continue;
    await store.requireHealthy(gone[0].key);
    const now = rows.isLive ? await rows.rowsOf(gone.map(({ key }) => key)) : undefined;
    // A row that has changed since the scan indicates a new upload, so it is not reported.
    const orphans = gone.filter((row) => !now || now.get(row.key)?.some((each) => isDeepStrictEqual(each, row)));
    counts.orphans += orphans.length;
    await report(orphans.map((row) => ({ finding: 'orphan', ...row })));
  }
  return counts;
}
