import { ApplicationTable, QueryError, TableFailure } from '../../db/application-table.js';
import {
  answeredWrites,
  forgetAnswers,
  hasMatched,
  noteMatched,
  noteTableProblems,
  storedQuery,
} from '../../db/table-answers.js';
import { fixedPrefix } from '../../model/filter.js';
import { judgeByRows, type RowSource } from '../../model/rows.js';
import type { Write } from '../../model/types.js';
import { Failure, UsageError } from '../../support/errors.js';
import type { Job } from '../job.js';
import { confirmSentGaps } from './ask.js';
import { type Fit, findMisspelling, judgeFit } from './fit.js';

// What each command makes sure of before it believes the table.

async function examine(job: Job): Promise<Fit | undefined> {
  const { db, pipeline, pipelineId, store, table } = job;
  if (!table) return undefined;
  const matched = await hasMatched(db, pipelineId, pipeline);
  const fit = await judgeFit(table, store, fixedPrefix(pipeline), { hasMatched: matched });
  const isFed = fit.state === 'fits' && fit.isProven;
  if (isFed && !matched && !job.isDry) await noteMatched(db, pipelineId, pipeline);
  // `fedSince` is set again here, because the job was opened before the pipeline's query was stored.
  job.fedSince = isFed ? 0 : Infinity;
  return fit;
}

const held = (example: string) => new Failure({ code: 'query_mismatch', example });

/** Throws if the table's rows are not this bucket's objects. Used by `watch` and by a dry run. */
export async function requireFit(job: Job): Promise<void> {
  const fit = await examine(job);
  if (fit?.state === 'wrong') throw held(fit.why);
}

/**
 * After the query has changed, the ledger forgets the writes that only the former query reports as processed. A write
 * with no row in either query stays, since its row was cleaned up. Call this before the new query is stored.
 */
export async function reviewAnswers({ db, pipeline, pipelineId, store, table, signal }: Job): Promise<void> {
  const query = table && (await storedQuery(db, pipelineId));
  if (!table || !query || !pipeline.table || query === pipeline.table.query) return;
  const former = new ApplicationTable(pipeline, { ...pipeline.table, query }, signal);
  // If the former query no longer runs, the two cannot be compared, so the ledger keeps its answers.
  if (!(await former.details().catch((error) => (error instanceof QueryError ? undefined : Promise.reject(error)))))
    return;

  async function where(source: RowSource, isProcessed: boolean, writes: Write[]): Promise<Write[]> {
    const found = await source.rowsOf(writes.map(({ key }) => key));
    const verdictOf = (write: Write) => judgeByRows(write, found.get(write.key) ?? [], store.traits.precision);
    return writes.filter((write) => ['processed', 'unproven'].includes(verdictOf(write)) === isProcessed);
  }
  for await (const writes of answeredWrites(db, pipelineId))
    await forgetAnswers(db, pipelineId, await where(former, true, await where(table, false, writes)));
}

/**
 * Readies the table for a turn, around the step that stores the turn's settings. It puts the outcome on record, and closes
 * the gaps whose re-emits have led to a row.
 */
export async function withApplicationTable<T>(job: Job, storeSettings: () => Promise<T>): Promise<T> {
  const { db, pipelineId } = job;
  try {
    await reviewAnswers(job);
    const stored = await storeSettings();
    const fit = await examine(job);
    if (fit) await noteTableProblems(db, pipelineId, { mismatch: fit.state === 'wrong' ? fit.why : null });
    if (fit?.state === 'wrong') throw held(fit.why);
    await confirmSentGaps(job);
    return stored;
  } catch (error) {
    if (error instanceof TableFailure) await noteTableProblems(db, pipelineId, { error: error.message });
    throw error;
  }
}

/**
 * Throws if most of the writes that lack a row have one under another spelling of their key. The application may have
 * changed its spelling, which a sample of its old rows does not show.
 */
export async function refuseMisspelt({ table, store }: Job, missing: readonly Write[]): Promise<void> {
  const why = table && (await findMisspelling(table, store.bucket, missing));
  if (why) throw new Failure(why);
}

export const noRows = (name: string, bucket: string) =>
  `${name} has no row for bucket ${bucket}, so every object would look unprocessed: check its conditions, and which database it is of`;

/** Also refuses a table with no rows, because the limit on re-emits for an unfed ledger does not apply to a backfill. */
export async function requireMatch(job: Job): Promise<void> {
  const fit = await examine(job);
  if (fit?.state === 'wrong') throw new UsageError(fit.why);
  if (fit?.state === 'untested' && fit.hasObjects)
    throw new UsageError(`${noRows('the query', job.store.bucket)}. If none was ever processed, add --force`);
}
