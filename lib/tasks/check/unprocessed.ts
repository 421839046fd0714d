import pLimit from 'p-limit';
import { findFilterMismatch } from '../../engine/filter-check.js';
import { RowIndex } from '../../engine/table/row-index.js';
import { filterOf, matchesFilter } from '../../model/filter.js';
import { isCanary } from '../../model/keys.js';
import { endedVersions, isJudged, judgeByRows, type RowVerdict } from '../../model/rows.js';
import { announcedIn } from '../../model/rules.js';
import { prefixToList } from '../../model/scope.js';
import { isSameWrite, type Write } from '../../model/types.js';
import { isWithinGrace } from '../../model/window.js';
import { lookUpLimit, versionsOf } from '../../store/head.js';
import { onObjectsFault } from '../../store/store-error.js';
import { UsageError } from '../../support/errors.js';
import { keyFormOf, listWrites, type Report, readTodaysRules, type Span, type Subject } from './subject.js';

// The objects that have no row, or only that of an earlier write.

/** Without an index each query scans the whole table, so keys are looked up in a few large batches. */
const ASKED_AT_ONCE = 20_000;
/**
 * Only this many findings are checked again in the store. More cannot be due to races with uploads, and looking each one
 * up would take longer than the listing.
 */
const MOST_CONFIRMED = 1000;

export interface ObjectCounts extends Record<RowVerdict, number> {
  listed: number;
  /** Younger than the grace, or overwritten or deleted during the check. */
  young: number;
  /** The bucket's rule sends no event for them. */
  unannounced: number;
  /** Objects that were checked, although only some of the bucket's targets get their event. */
  ambiguous: number;
  /** Earlier versions that are not checked, because their object was deleted or because rows name no version. */
  outdated: number;
  /** Missing, and older than every object that has a row. */
  beforeFirstRow: number;
  /** Findings that were written after the export was. */
  afterExport: number;
}

export interface ObjectCheck {
  counts: ObjectCounts;
  to: number;
  /** The times of the oldest object with a row, and of the oldest finding. */
  oldest: { matched: number; finding: number };
  hasRule: boolean;
}

async function indexRows({ rows, prefix }: Subject): Promise<RowIndex> {
  const remedy = `${rows.isLive ? 'index its key, or ' : ''}check one --prefix at a time`;
  const index = new RowIndex(await rows.details(), (limit) => `${rows.name} has more than ${limit} rows: ${remedy}`);
  const asRowKey = keyFormOf(rows);
  for await (const page of rows.scan(prefix)) for (const row of page) index.add(asRowKey(row.key), row);
  return index;
}

export async function findUnprocessed(subject: Subject, span: Span, report: Report): Promise<ObjectCheck> {
  const { pipeline, store, rows } = subject;
  const rules = await readTodaysRules(subject);
  const filter = { ...filterOf(pipeline), events: ['created' as const] };
  const mismatch = await findFilterMismatch(pipeline, store, rules);
  if (mismatch) throw new UsageError(`the filter is not what was meant, because ${mismatch}`);
  // The time is taken before the rows are read, so that every object that is judged was past its grace by then.
  const storeNow = store.http.clock.now();
  const graceEnd = storeNow - pipeline.grace;
  const details = await rows.details();
  const index = (await rows.isIndexed()) ? undefined : await indexRows(subject);
  const asRowKey = keyFormOf(rows);
  const { precision } = store.traits;

  const counts: ObjectCounts = {
    listed: 0,
    processed: 0,
    unproven: 0,
    missing: 0,
    changed: 0,
    young: 0,
    unannounced: 0,
    ambiguous: 0,
    outdated: 0,
    beforeFirstRow: 0,
    afterExport: 0,
  };
  const oldest = { matched: Infinity, finding: Infinity };
  const missingTimes: number[] = [];

  const isInSpan = ({ writtenAt }: Write) => writtenAt >= (span.from ?? -Infinity) && writtenAt < (span.to ?? Infinity);

  function isDue(write: Write, ended: Set<Write>): boolean {
    const { key, kind, writtenAt } = write;
    if (kind !== 'created' || !matchesFilter(key, filter) || isCanary(key)) return false;
    // A write outside the span matters only if it may be the oldest object that has a row.
    if (!isInSpan(write)) return writtenAt < oldest.matched;
    const announced = announcedIn(rules.periods, write);
    if (announced === 'none') counts.unannounced++;
    else if (!isJudged(write, details) || ended.has(write)) counts.outdated++;
    else if (isWithinGrace(write, graceEnd, store.http.clock.now())) counts.young++;
    else {
      if (announced === 'some') counts.ambiguous++;
      return true;
    }
    return false;
  }

  /** Counts a write that has its row, and says whether it has. */
  function passes(write: Write, verdict: RowVerdict): boolean {
    if (verdict !== 'missing') oldest.matched = Math.min(oldest.matched, write.writtenAt);
    if (!isInSpan(write)) return true;
    if (verdict !== 'processed' && verdict !== 'unproven') return false;
    counts[verdict]++;
    return true;
  }

  const lookUp = lookUpLimit();
  let confirmed = 0;
  /** Whether the write still exists. If it was overwritten or deleted since the listing, its row has rightly changed. */
  async function stillExists(write: Write): Promise<boolean> {
    const needsVersion = write.versionId !== '' && details.has('versionId');
    const versions = await lookUp(() => versionsOf(store, write.key, needsVersion ? Infinity : 1)).catch(
      onObjectsFault([write]),
    );
    if (versions.length === 0) await store.requireHealthy(write.key);
    return versions.some((each) => isSameWrite(each, write));
  }

  async function decide(writes: Write[]): Promise<void> {
    const found = rows.isLive ? await rows.rowsOf(writes.map(({ key }) => key)) : undefined;
    const rowsOf = (write: Write) => (found ? found.get(write.key) : index?.rowsFor(asRowKey(write.key), write)) ?? [];
    const suspects = writes.flatMap((write) => {
      const verdict = judgeByRows(write, rowsOf(write), precision);
      return passes(write, verdict) ? [] : { write, finding: verdict as 'missing' | 'changed' };
    });
    const stand = await Promise.all(suspects.map(({ write }) => confirmed++ >= MOST_CONFIRMED || stillExists(write)));
    const findings = suspects.filter((_, at) => stand[at]);
    counts.young += suspects.length - findings.length;
    for (const { write, finding } of findings) {
      counts[finding]++;
      oldest.finding = Math.min(oldest.finding, write.writtenAt);
      if (write.writtenAt > (rows.changedAt ?? Infinity)) counts.afterExport++;
      if (finding === 'missing') missingTimes.push(write.writtenAt);
    }
    await report(
      findings.map(({ finding, write: { key, versionId, etag, size = null, writtenAt } }) => ({
        finding,
        key,
        versionId,
        etag,
        size,
        time: writtenAt,
      })),
    );
  }

  const waiting: Write[] = [];
  const inTurn = pLimit(1);
  const ruled = prefixToList({ filter, coverage: [], rules, precision }, rules.periods);
  const prefix = ruled.startsWith(subject.prefix) ? ruled : subject.prefix;
  await listWrites(subject, { prefix, isFinal: true }, async (writes) => {
    counts.listed += writes.length;
    const ended = endedVersions(writes);
    const due = writes.filter((write) => isDue(write, ended));
    if (!index) return decide(due);
    const unmatched = due.filter(
      (write) => !passes(write, judgeByRows(write, index.rowsFor(asRowKey(write.key), write), precision)),
    );
    // A parsed key is a view of its page's XML, which it would keep in memory.
    waiting.push(...structuredClone(unmatched));
    if (waiting.length >= ASKED_AT_ONCE) await inTurn(decide, waiting.splice(0));
  });
  await decide(waiting);

  if (oldest.matched < Infinity) counts.beforeFirstRow = missingTimes.filter((time) => time < oldest.matched).length;
  return { counts, oldest, to: Math.min(span.to ?? Infinity, graceEnd), hasRule: rules.state !== 'unsubscribed' };
}
