import { knownKeys, recordProcessed, type SentGap, unconfirmedGaps } from '../db/table-answers.js';
import { isCanary } from '../model/keys.js';
import { isJudged, judgeByRows, type RowSource, type RowVerdict } from '../model/rows.js';
import { isSameWrite, type Write } from '../model/types.js';
import type { Job } from '../scan/job.js';
import { lookUpLimit, versionsOf } from '../store/head.js';
import { isObjectsFault } from '../store/store-error.js';

// The step of a comparison that asks the application's table.

export type Asker = Pick<Job, 'db' | 'pipelineId' | 'store' | 'isDry'> & { table: RowSource };

/**
 * As a row's verdict, but `unproven` is left only for the overwrite of a key that the ledger knows. `outdated` is a version
 * that is no longer current, where rows name none.
 */
export type Answer = RowVerdict | 'outdated';

type Asked = Write & Partial<Pick<SentGap, 'state'>>;

const VERSIONS_SEARCHED = 100;

const wasSent = ({ state }: Asked) => state !== undefined && state !== 'open';

/** A gap or an event tells neither a write's size nor whether it is still current. Undefined if the store does not show it. */
async function asStored({ store }: Asker, write: Write): Promise<Write | undefined> {
  const versions = await versionsOf(store, write.key, VERSIONS_SEARCHED).catch((error) =>
    isObjectsFault(error) ? [] : Promise.reject(error),
  );
  const stored = versions.find((each) =>
    write.versionId ? each.versionId === write.versionId : isSameWrite(each, write),
  );
  return (
    stored ?? (write.versionId && versions.length === VERSIONS_SEARCHED ? { ...write, current: false } : undefined)
  );
}

/** Says of each write whether the application has processed it. Unless the work is dry, the ledger keeps each yes. */
export async function askTable(asker: Asker, writes: readonly Asked[]): Promise<Answer[]> {
  if (writes.length === 0) return [];
  const { db, pipelineId, store, table } = asker;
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
    return stored ? judge(stored) : verdict === 'missing' ? verdict : 'changed';
  }

  function answer(write: Asked): Answer | Promise<Answer> {
    // A drill's event counts as lost, although the application may have had it.
    if (isCanary(write.key) && write.kind === 'created' && !wasSent(write)) return 'missing';
    const verdict = judge(write);
    if (write.size !== undefined || verdict === 'outdated') return verdict;
    const mayBeOutdated = write.versionId !== '' && verdict !== 'processed' && !details.has('versionId');
    const needsSize = write.kind === 'created' && verdict === 'unproven' && details.has('size');
    return mayBeOutdated || needsSize ? judgeAsStored(write, verdict) : verdict;
  }

  const verdicts = await Promise.all(writes.map(answer));
  // Once it was sent, a row that fits is all the proof that there can be.
  const doubtful = writes.filter((write, index) => verdicts[index] === 'unproven' && !wasSent(write));
  const overwritten = await knownKeys(
    db,
    pipelineId,
    doubtful.map(({ key }) => key),
  );
  const answers = writes.map((write, index) =>
    verdicts[index] === 'unproven' && (wasSent(write) || !overwritten.has(write.key))
      ? 'processed'
      : (verdicts[index] as Answer),
  );
  if (!asker.isDry)
    await recordProcessed(
      db,
      pipelineId,
      writes.filter((_, index) => answers[index] === 'processed'),
    );
  return answers;
}

export const hasTable = (job: Job): job is Job & Asker => job.table !== undefined;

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
