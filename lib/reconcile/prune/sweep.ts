import pLimit from 'p-limit';
import type { KeySpan } from '../../events/keys.js';
import type { Subject, Write } from '../../events/types.js';
import {
  type ClosedGap,
  type Cutoffs,
  deleteGaps,
  deleteRows,
  type LedgerRow,
  oldGaps,
  oldRows,
  usesOfKeys,
} from '../../ledger/prune/by-key.js';
import { HEAD_CONCURRENCY } from '../../store/head.js';
import { hasAnyVersion } from '../../store/key-versions.js';
import { uncovered } from '../compare.js';
import type { Job } from '../job.js';
import { type LiveWrite, needlessGaps, needlessRows } from './needed.js';

const BATCH = 5000;

export interface Sweep {
  job: Job;
  cutoffs: Cutoffs;
  dryRun: boolean;
}

/** One key's share of a batch. */
interface Group<Item> {
  key: string;
  items: Item[];
  isWhole: boolean;
}

function byKey<Item extends { key: string }>(items: readonly Item[]): Map<string, Item[]> {
  const groups = new Map<string, Item[]>();
  for (const item of items) groups.get(item.key)?.push(item) ?? groups.set(item.key, [item]);
  return groups;
}

/** Batches that end with a key, unless one key fills a batch. */
async function* batches<Item extends Subject>(read: (after: Item | undefined) => Promise<Item[]>) {
  for (let after: Item | undefined; ; ) {
    const items = await read(after);
    const isLast = items.length < BATCH;
    const groups = [...byKey(items)].map(
      ([key, own]): Group<Item> => ({ key, items: own, isWhole: key !== after?.key }),
    );
    if (!isLast && groups.length > 1) groups.pop();
    else if (!isLast) for (const group of groups) group.isWhole = false;
    yield groups;
    if (isLast) return;
    after = groups.at(-1)?.items.at(-1);
  }
}

/** What `needless` finds in the groups, less what belongs to a key that is in use, or that is hidden and not gone. */
async function doomedOf<Item extends Subject>(
  { job, cutoffs }: Sweep,
  groups: Group<Item>[],
  listed: Map<string, Write[]>,
  needless: (group: Group<Item>, live: LiveWrite[]) => Item[],
): Promise<Item[]> {
  const liveOf = (key: string, lacking?: Set<Write>) =>
    (listed.get(key) ?? []).map((write) => ({ ...write, covered: !lacking?.has(write) }));
  // Most keys have only the row that covers them, and need no further question.
  const suspects = groups.filter((group) => needless(group, liveOf(group.key)).length > 0);
  if (suspects.length === 0) return [];
  const keys = suspects.map(({ key }) => key);
  const lacking = new Set(
    await uncovered(
      job,
      keys.flatMap((key) => listed.get(key) ?? []),
    ),
  );
  const uses = new Map((await usesOfKeys(job.db, cutoffs, keys)).map((use) => [use.key, use]));

  async function isFree({ key, items }: Group<Item>): Promise<boolean> {
    const use = uses.get(key);
    if (!use || use.hasUnfinishedGap) return false;
    if (listed.has(key)) return true;
    // A gone key's events go together: a creation without its removal would be taken for a lost removal.
    if (use.hasRecentEvent || use.isWatched) return false;
    return !(await hasAnyVersion(job.store, key, new Set(items.map(({ versionId }) => versionId))));
  }
  const limit = pLimit(HEAD_CONCURRENCY);
  const free = await limit.map(suspects, isFree).finally(limit.clearQueue);
  return suspects.flatMap((group, index) => (free[index] ? needless(group, liveOf(group.key, lacking)) : []));
}

/** Frees the old rows and gaps of a span whose `writes` were listed after the cutoffs, and counts them. */
export async function sweepSpan(sweep: Sweep, span: KeySpan, writes: readonly Write[]) {
  const { job, cutoffs, dryRun } = sweep;
  const { db, signal } = job;
  const store = job.store.type;
  const listed = byKey(writes);
  const freed = { ledgerRows: 0, gaps: 0 };

  for await (const groups of batches<ClosedGap>((after) => oldGaps(db, cutoffs, { span, after, limit: BATCH }))) {
    const doomed = await doomedOf(sweep, groups, listed, ({ items }, live) => needlessGaps(items, live, store));
    freed.gaps += dryRun || doomed.length === 0 ? doomed.length : await deleteGaps(db, cutoffs, doomed);
    if (signal.aborted) break;
  }
  for await (const groups of batches<LedgerRow>((after) => oldRows(db, cutoffs, { span, after, limit: BATCH }))) {
    const doomed = await doomedOf(sweep, groups, listed, ({ items, isWhole }, live) =>
      needlessRows(items, live, { store, isWhole }),
    );
    freed.ledgerRows += dryRun || doomed.length === 0 ? doomed.length : await deleteRows(db, cutoffs, doomed);
    if (signal.aborted) break;
  }
  return freed;
}
