import pLimit from 'p-limit';
import { pipelineNamed } from '../config/patterns.js';
import type { Config } from '../config/pipeline.js';
import { goneSince, noteAbsences } from '../db/absences.js';
import { databaseNow } from '../db/database.js';
import { countUnfinished } from '../db/findings.js';
import type { Operator } from '../db/operator-actions.js';
import { isBucketDeleted } from '../db/patterns.js';
import { findPipeline, readPipeline } from '../db/pipelines.js';
import {
  type Cutoffs,
  type Deleting,
  deleteGaps,
  deletePipeline,
  deleteRows,
  forgetAbsences,
  isAtWork,
  type KeyInUse,
  notePrune,
  oldGaps,
  oldRows,
  pruneRecords,
  usesOfKeys,
} from '../db/retention.js';
import { compareWithLedger } from '../engine/compare.js';
import type { Job } from '../engine/job.js';
import { rangesOfPrefix } from '../engine/partition.js';
import { LISTING, readerOf } from '../engine/sources.js';
import { walkInMemory } from '../engine/walk.js';
import { fixedPrefix } from '../model/filter.js';
import type { KeySpan } from '../model/keys.js';
import { type ClosedGap, type LedgerRow, type LiveWrite, needlessGaps, needlessRows } from '../model/needless.js';
import type { Subject, Write } from '../model/types.js';
import { HEAD_CONCURRENCY, hasAnyVersion } from '../store/head.js';
import { onObjectsFault } from '../store/store-error.js';
import { byKey } from '../support/collections.js';
import { Failure, UsageError } from '../support/errors.js';
import { count } from '../support/text.js';

const BATCH = 5000;

interface Pruning {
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

/** Reads batches that end at a key boundary, unless a single key fills a whole batch. */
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

/** What is needed, besides the rows themselves, to decide whether a key's rows can be deleted. */
interface KeyState {
  live: LiveWrite[];
  use: KeyInUse | undefined;
}

/**
 * Returns a function that finds the `needless` items of a batch. It spares keys that are in use, or that are unlisted but
 * still exist. A key's history may fill many batches, but the key's state is loaded only once.
 */
function judgeOf<Item extends Subject>(
  pruning: Pruning,
  listed: Map<string, Write[]>,
  needless: (group: Group<Item>, live: LiveWrite[]) => Item[],
  isDoubtful: (item: Item, use: KeyInUse | undefined) => boolean,
): (groups: Group<Item>[]) => Promise<Item[]> {
  const { job, cutoffs } = pruning;
  const liveOf = (key: string, lacking?: Set<Write>) =>
    (listed.get(key) ?? []).map((write) => ({ ...write, covered: !lacking?.has(write) }));
  let states = new Map<string, KeyState>();

  async function loadStates(keys: string[]): Promise<void> {
    const unknown = keys.filter((key) => !states.has(key));
    const lacking = new Set(
      (
        await compareWithLedger(
          job,
          unknown.flatMap((key) => listed.get(key) ?? []),
        )
      ).missing,
    );
    const uses = new Map((await usesOfKeys(job.db, cutoffs, unknown)).map((use) => [use.key, use]));
    states = new Map(keys.map((key) => [key, states.get(key) ?? { live: liveOf(key, lacking), use: uses.get(key) }]));
  }

  async function doomedOf(group: Group<Item>): Promise<Item[]> {
    const { key, items } = group;
    const { live, use } = states.get(key) as KeyState;
    if (!use || use.hasUnfinishedGap) return [];
    if (listed.has(key)) return needless(group, live);
    // A deleted key's events are pruned together: a creation left without its removal would look like a lost removal.
    if (use.hasRecentEvent || use.isWatched) return [];
    // If HEAD fails for a key, that key keeps its rows.
    const versionIds = new Set(items.map(({ versionId }) => versionId));
    return (await hasAnyVersion(job.store, key, versionIds).catch(onObjectsFault(true))) ? [] : needless(group, live);
  }

  return async (groups) => {
    // Most keys have only the row that covers them, and need no further question.
    const suspects = groups.filter((group) => needless(group, liveOf(group.key)).length > 0);
    if (suspects.length === 0) return [];
    await loadStates(suspects.map(({ key }) => key));
    const limit = pLimit(HEAD_CONCURRENCY);
    const doomed = (await limit.map(suspects, doomedOf).finally(limit.clearQueue)).flat();
    return withoutDoubtful(pruning, doomed, (item) => isDoubtful(item, states.get(item.key)?.use));
  };
}

const nameOf = ({ key, versionId }: Subject) => `${versionId}\n${key}`;

/**
 * Spares items that are needless only because the store does not show their version, until that has lasted `keepLedger`.
 * A degraded MinIO can deny live objects while it reports itself healthy, and without their rows they would be sent again.
 */
async function withoutDoubtful<Item extends Subject>(
  { job, cutoffs, dryRun }: Pruning,
  doomed: Item[],
  isDoubtful: (item: Item) => boolean,
): Promise<Item[]> {
  const doubtful = new Set(doomed.filter(isDoubtful));
  if (doubtful.size === 0) return doomed;
  const believed = new Set(await goneSince(job.db, job.pipelineId, [...doubtful], cutoffs.absence));
  // If the store reports that it is degraded, this throws, and no absence is believed.
  await job.store.requireHealthy([...doubtful][0]?.key ?? '');
  if (!dryRun)
    await noteAbsences(
      job.db,
      job.pipelineId,
      [...doubtful].filter((item) => !believed.has(item)),
    );
  return doomed.filter((item) => !doubtful.has(item) || believed.has(item));
}

/** Frees the old rows and gaps of a span whose `writes` were listed after the cutoffs, and counts them. */
async function pruneSpan(pruning: Pruning, span: KeySpan, writes: readonly Write[]) {
  const { job, cutoffs, dryRun } = pruning;
  const { db, signal } = job;
  const store = job.store.type;
  const listed = byKey(writes);
  const listedVersions = new Set(writes.map(nameOf));
  const freed = { ledgerRows: 0, gaps: 0 };
  const judgeGaps = judgeOf<ClosedGap>(
    pruning,
    listed,
    ({ items }, live) => needlessGaps(items, live, store),
    // A dismissed gap is all that keeps its write from being sent.
    (gap) => gap.state === 'dismissed' && !listedVersions.has(nameOf(gap)),
  );
  const judgeRows = judgeOf<LedgerRow>(
    pruning,
    listed,
    ({ items, isWhole }, live) => needlessRows(items, live, { store, isWhole }),
    (row, use) => !listedVersions.has(nameOf(row)) && !use?.endedVersions.has(row.versionId),
  );

  for await (const groups of batches<ClosedGap>((after) => oldGaps(db, cutoffs, { span, after, limit: BATCH }))) {
    const doomed = await judgeGaps(groups);
    freed.gaps += dryRun || doomed.length === 0 ? doomed.length : await deleteGaps(db, cutoffs, doomed);
    if (signal.aborted) break;
  }
  for await (const groups of batches<LedgerRow>((after) => oldRows(db, cutoffs, { span, after, limit: BATCH }))) {
    const doomed = await judgeRows(groups);
    freed.ledgerRows += dryRun || doomed.length === 0 ? doomed.length : await deleteRows(db, cutoffs, doomed);
    if (signal.aborted) break;
  }
  return freed;
}

type Retention = Pick<Config, 'keepLedger' | 'keepEvidence'>;

async function cutoffsOf(
  { db, pipelineId, scope, infersRemovals }: Job,
  { keepLedger, keepEvidence }: Retention,
): Promise<Cutoffs> {
  const now = await databaseNow(db);
  const { fullRunAge } = await readPipeline(db, pipelineId);
  const mayInfer = infersRemovals && scope.coverage.some(({ kind }) => kind === 'removed');
  // Until a full run has seen them, the rows of a key that was never listed are the only trace of its removal.
  const unseen = mayInfer ? (fullRunAge ?? now) : 0;
  return {
    pipelineId,
    now,
    absence: now - keepLedger,
    ledger: now - Math.max(keepLedger, unseen),
    evidence: now - keepEvidence,
  };
}

/** Frees what is past its retention and needed by no run. Keys outside the pipeline's prefix are left alone. */
export async function prunePipeline(job: Job, retention: Retention, dryRun: boolean) {
  const cutoffs = await cutoffsOf(job, retention);
  const freed = { ledgerRows: 0, gaps: 0 };
  /** A key with very many versions comes over several pages, and belongs to the span of the last. */
  const carried = new Map<string | undefined, Write[]>();
  const ranges = await rangesOfPrefix(job, fixedPrefix(job.pipeline));
  if (!dryRun) await notePrune(job.db, cutoffs);

  await walkInMemory(job, readerOf(job, LISTING, job.pipeline), ranges, async (page) => {
    const span = page.span as KeySpan;
    const writes = [...(carried.get(span.after) ?? []), ...page.writes];
    carried.delete(span.after);
    if (page.rest) carried.set(span.until, writes.splice(writes.findLastIndex(({ key }) => key === span.until) + 1));
    const { ledgerRows, gaps } = await pruneSpan({ job, cutoffs, dryRun }, span, writes);
    freed.ledgerRows += ledgerRows;
    freed.gaps += gaps;
  });
  if (!dryRun) await forgetAbsences({ ...job, dryRun }, cutoffs);
  return { ...freed, ...(await pruneRecords({ ...job, dryRun }, job.pipelineId, cutoffs.evidence)) };
}

/** Refuses a pipeline that is still in use. If it were forgotten, it would restart its coverage, and skip its losses. */
export async function requireRetired(deleting: Deleting, config: Config, name: string) {
  const known = await findPipeline(deleting.db, { name });
  if (!known) throw new UsageError(`no pipeline is named ${name}: "bucket-reconciler status" lists them`);
  if (pipelineNamed(config.pipelines, name) && !(await isBucketDeleted(deleting.db, name)))
    throw new UsageError(`pipeline ${name} is still configured: take it out of the settings (S3_BUCKET, or the file)`);
  if (await isAtWork(deleting, known.id)) throw new Failure(`pipeline ${name} is running: stop its jobs first`);
  const { open, sent, exhausted } = await countUnfinished(deleting.db, known.id);
  if (open + sent + exhausted > 0) {
    throw new Failure(
      `pipeline ${name} has ${count(open + sent + exhausted, 'unfinished gap')}: let a run send them, ` +
        `or give them up with "bucket-reconciler gaps dismiss --pipeline ${name}"`,
    );
  }
  return known;
}

export async function forgetPipeline(deleting: Deleting, config: Config, name: string, operator: Operator) {
  return deletePipeline(deleting, await requireRetired(deleting, config, name), operator);
}
