import { knownKeys, recordProcessed, type SentGap, unconfirmedGaps } from '../../db/table-answers.js';
import { isCanary } from '../../model/keys.js';
import { endedVersions, isJudged, judgeByRows, type RowSource, type RowVerdict } from '../../model/rows.js';
import { isSameWrite, type Write } from '../../model/types.js';
import { lookUpLimit, versionsOf } from '../../store/head.js';
import { onObjectsFault } from '../../store/store-error.js';
import { batched } from '../../support/concurrency.js';
import type { Job } from '../job.js';

// The step of a comparison that asks the application's table.

export type Asker = Pick<Job, 'db' | 'pipelineId' | 'predecessorIds' | 'store' | 'fedSince'> & { table: RowSource };

/**
 * Like `RowVerdict`, but only the overwrite of a key that the ledger knows stays `unproven`. `outdated` is an earlier
 * version for which no row can be expected, because rows name no version or because its object was deleted since.
 */
export type Answer = RowVerdict | 'outdated';

type Asked = Write & Partial<Pick<SentGap, 'state'>>;

const VERSIONS_SEARCHED = 100;

const wasSent = ({ state }: Asked) => state !== undefined && state !== 'open';

/**
 * Looks the write up in the store, since a gap or an event has neither its size nor whether it is still current.
 * Undefined if the store does not show the write.
 */
async function asStored({ store }: Asker, write: Write): Promise<Write | 'outdated' | undefined> {
  const versions = await versionsOf(store, write.key, VERSIONS_SEARCHED).catch(onObjectsFault<Write[]>([]));
  const stored = versions.find((each) =>
    write.versionId ? each.versionId === write.versionId : isSameWrite(each, write),
  );
  if (stored) return endedVersions(versions).has(stored) ? 'outdated' : stored;
  return write.versionId && versions.length === VERSIONS_SEARCHED ? { ...write, current: false } : undefined;
}

/** Says of each write whether the application has processed it. It stores nothing. */
export async function answersOf(asker: Asker, writes: readonly Asked[]): Promise<Answer[]> {
  if (writes.length === 0) return [];
  const { db, pipelineId, predecessorIds, store, table, fedSince } = asker;
  const details = await table.details();
  const found = await table.rowsOf([
    ...new Set(writes.flatMap((write) => (isJudged(write, details) ? write.key : []))),
  ]);
  const limit = lookUpLimit();

  function judge(write: Write): Answer {
    if (!isJudged(write, details)) return 'outdated';
    return judgeByRows(write, found.get(write.key) ?? [], store.traits.precision);
  }

  async function judgeAsStored(write: Write, verdict: Answer): Promise<Answer> {
    const stored = await limit(() => asStored(asker, write));
    if (stored) return stored === 'outdated' ? stored : judge(stored);
    return verdict === 'missing' ? verdict : 'changed';
  }

  function answer(write: Asked): Answer | Promise<Answer> {
    // A drill's event counts as lost, although the application may have had it.
    if (isCanary(write.key) && write.kind === 'created' && !wasSent(write)) return 'missing';
    // A missing row does not prove that a removal was processed until the table has had some row.
    if (write.kind === 'removed' && write.current && fedSince === Infinity) return 'missing';
    const verdict = judge(write);
    if (write.size !== undefined || verdict === 'outdated') return verdict;
    const mayBeOutdated = write.versionId !== '' && verdict !== 'processed';
    const needsSize = write.kind === 'created' && verdict === 'unproven' && details.has('size');
    return mayBeOutdated || needsSize ? judgeAsStored(write, verdict) : verdict;
  }

  const verdicts = await Promise.all(writes.map(answer));
  // Once a write has been re-emitted, a matching row counts as processed, since no better proof can follow.
  const doubtful = writes.filter((write, index) => verdicts[index] === 'unproven' && !wasSent(write));
  const overwritten = await knownKeys(
    db,
    [pipelineId, ...predecessorIds],
    doubtful.map(({ key }) => key),
  );
  return writes.map((write, index) =>
    verdicts[index] === 'unproven' && (wasSent(write) || !overwritten.has(write.key))
      ? 'processed'
      : (verdicts[index] as Answer),
  );
}

export const hasTable = (job: Job): job is Job & Asker => job.table !== undefined;

const sharedQuestions = new WeakMap<Job, (writes: readonly Asked[]) => Promise<Answer[]>>();

/** The pages of all ranges share their queries: most have only a few new writes. */
function questionsOf(job: Job & Asker) {
  return batched(async (questions: (readonly Asked[])[]) => {
    const writes = questions.flat();
    const answers = await answersOf(job, writes);
    const processed = writes.filter((_, index) => answers[index] === 'processed');
    if (!job.isDry) await recordProcessed(job.db, job.pipelineId, job.pipeline, processed);
    return questions.map(({ length }) => answers.splice(0, length));
  });
}

/** Like `answersOf`, but also records each processed write in the ledger, unless the job is a dry run. */
export async function askTable(job: Job & Asker, writes: readonly Asked[]): Promise<Answer[]> {
  const ask = sharedQuestions.get(job) ?? questionsOf(job);
  sharedQuestions.set(job, ask);
  return writes.length === 0 ? [] : ask(writes);
}

/** Those of the writes that are still to be sent, each with the reason. Without a table that is all of them. */
export async function unprocessed<Own extends Write>(job: Job, writes: readonly Own[]): Promise<Map<Own, Answer>> {
  const answers = hasTable(job) ? await askTable(job, writes) : [];
  const left = new Map<Own, Answer>();
  for (const [index, write] of writes.entries()) {
    const answer = answers[index] ?? 'missing';
    if (answer !== 'processed' && answer !== 'outdated') left.set(write, answer);
  }
  return left;
}

/** Closes the sent gaps whose rows have appeared. */
export async function confirmSentGaps(job: Job): Promise<void> {
  if (!hasTable(job)) return;
  for await (const gaps of unconfirmedGaps(job.db, job.pipelineId)) await askTable(job, gaps);
}
