import { TableFailure } from '../db/application-table.js';
import { hasMatched, noteMatched, noteTableProblems } from '../db/table-answers.js';
import { fixedPrefix } from '../model/filter.js';
import type { Job } from '../scan/job.js';
import { Failure, UsageError } from '../support/errors.js';
import { confirmSentGaps } from './ask.js';
import { type Fit, judgeFit } from './fit.js';

// What each command makes sure of before it believes the table.

async function examine(job: Job): Promise<Fit | undefined> {
  const { db, pipeline, pipelineId, store, table } = job;
  if (!table || !pipeline.table) return undefined;
  const { query } = pipeline.table;
  const matched = await hasMatched(db, pipelineId, query);
  const fit = await judgeFit(table, store, fixedPrefix(pipeline), matched);
  if (fit.state === 'fits' && !matched && !job.isDry) await noteMatched(db, pipelineId, query);
  // The job was opened before its query was stored.
  job.fedSince = fit.state === 'fits' ? 0 : Infinity;
  return fit;
}

const held = (why: string) => new Failure(`nothing is checked or sent, because ${why}`);

/** For `watch` and a dry run. */
export async function requireFit(job: Job): Promise<void> {
  const fit = await examine(job);
  if (fit?.state === 'wrong') throw held(fit.why);
}

/** For a turn, which also puts the outcome on record, and takes note of the rows that its re-emits have led to. */
export async function openTable(job: Job): Promise<void> {
  const { db, pipelineId } = job;
  const fit = await examine(job).catch(async (error) => {
    if (error instanceof TableFailure) await noteTableProblems(db, pipelineId, { error: error.message });
    throw error;
  });
  if (!fit) return;
  await noteTableProblems(db, pipelineId, { mismatch: fit.state === 'wrong' ? fit.why : null });
  if (fit.state === 'wrong') throw held(fit.why);
  await confirmSentGaps(job);
}

export const noRows = (name: string, bucket: string) =>
  `${name} has no row for bucket ${bucket}, so every object would look unprocessed: check its conditions, and which database it is of`;

/** For a backfill, which no allowance limits. */
export async function requireMatch(job: Job): Promise<void> {
  const fit = await examine(job);
  if (fit?.state === 'wrong') throw new UsageError(fit.why);
  if (fit?.state === 'untested' && fit.hasObjects)
    throw new UsageError(`${noRows('the query', job.store.bucket)}. If none was ever processed, add --force`);
}
