import { isDeepStrictEqual } from 'node:util';
import { fenced, type Lease } from '../db/leases.js';
import { endInference } from '../db/pipelines.js';
import { completeFirstListing } from '../db/preexisting.js';
import { closeWindow } from '../db/runs.js';
import { forgetAgedWrites } from '../db/young-writes.js';
import { listedScopeOf } from '../model/scope.js';
import type { Problem } from '../support/problem.js';
import type { Job } from './job.js';
import type { LeasedRange } from './range-queue.js';
import { inferRemovals } from './removals.js';
import { removalScope, type ScheduledRun, scopeOfRun } from './scheduled-run.js';

interface CheckedRun {
  /** The run is ended under this lease, once its gaps are sent. Undefined if a later run has taken its place. */
  runLease: Lease | undefined;
  /** Why the store would not say whether some key is gone. That fails the run, but does not hold back the watermark. */
  problem: Problem | undefined;
}

/** Works on a run's last range: it infers removals from what the other ranges did not list, raises the watermark, and releases the run's gaps. */
export async function workOnLastRange(
  job: Job,
  run: ScheduledRun,
  range: LeasedRange,
  turnBeganAt: number,
): Promise<CheckedRun> {
  const { db, pipeline, pipelineId, store } = job;
  const problem = await inferRemovals(job, run, range, turnBeganAt);
  // If the rules changed during the run, its pages noted different scopes, so the first listing stays incomplete.
  const listed = listedScopeOf(scopeOfRun(job, run));
  if (isDeepStrictEqual(run.plan.firstListing, listed))
    await fenced(db, range.lease, (tx) => completeFirstListing(tx, pipelineId, listed));
  await forgetAgedWrites(db, pipelineId, run);
  const listedAll = run.kind === 'full' || !pipeline.layout;
  if (listedAll && job.infersRemovals && store.versioning !== 'off' && removalScope(job, run))
    await endInference(db, pipelineId);
  return { runLease: await closeWindow(db, range.lease, pipelineId, run), problem };
}
