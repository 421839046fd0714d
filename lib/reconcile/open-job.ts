import type { Pipeline } from '../config/settings.js';
import { alignCoverage } from '../ledger/coverage.js';
import type { Database } from '../ledger/database.js';
import { findPipeline, registerPipeline } from '../ledger/pipelines.js';
import { StoreError } from '../store/errors.js';
import { openStore } from '../store/store.js';
import type { Job } from './job.js';

/** The id of a pipeline that only a dry run has seen. No row has it. */
const UNREGISTERED = 0;

export interface Opening {
  signal: AbortSignal;
  /** Registers nothing. */
  dryRun?: boolean | undefined;
}

/** Runs `work` with the pipeline's store open and the pipeline registered. */
export async function withJob<T>(
  db: Database,
  pipeline: Pipeline,
  { signal, dryRun }: Opening,
  work: (job: Job) => Promise<T>,
): Promise<T> {
  const known = await findPipeline(db, pipeline);
  const store = await openStore(pipeline).catch(async (error) => {
    // Coverage starts even while the store is down. A mistyped bucket must not leave a pipeline that is never healthy.
    if (!dryRun && error instanceof StoreError && error.code !== 'NoSuchBucket') await registerPipeline(db, pipeline);
    throw error;
  });
  try {
    const pipelineId = dryRun ? (known?.id ?? UNREGISTERED) : await registerPipeline(db, pipeline);
    if (!dryRun) await alignCoverage(db, pipelineId, store.http.clock.now());
    return await work({ db, pipeline, pipelineId, store, signal });
  } finally {
    store.close();
  }
}
