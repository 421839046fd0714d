import type { Configured, Pipeline } from '../config/pipeline.js';
import { sinkName } from '../config/sinks.js';
import { ApplicationTable } from '../db/application-table.js';
import { alignCoverage } from '../db/coverage.js';
import type { Database } from '../db/database.js';
import { noteBucketCreated } from '../db/patterns.js';
import { findPipeline, noteStoreType, readPipeline, registerPipeline } from '../db/pipelines.js';
import { takeBack, takeOver } from '../db/succession.js';
import { openStore } from '../store/open-store.js';
import type { Store } from '../store/store.js';
import { StoreError } from '../store/store-error.js';
import { controllerUnder } from '../support/concurrency.js';
import type { Bounds, Job } from './job.js';
import { askForRules, openScope } from './open-scope.js';

/** The id of a pipeline that is only looked at, and was never registered. No row has it. */
const UNREGISTERED = 0;

export interface Opening extends Bounds {
  /** Starts the pipeline's coverage, and puts the bucket's rules on record. */
  register: boolean;
  /** All pipelines of the settings. A new pipeline takes over from those that are no longer among them. */
  configured?: readonly Configured[];
  bucketCreatedAt?: number | undefined;
}

/** Runs `work` with the pipeline's store open, and the bucket's rules read. */
export async function withJob<T>(
  db: Database,
  pipeline: Pipeline,
  { register, configured, bucketCreatedAt, ...bounds }: Opening,
  work: (job: Job) => Promise<T>,
): Promise<T> {
  const known = await findPipeline(db, pipeline);
  const stop = controllerUnder(bounds.signal);
  const { signal } = stop;
  let store: Store | undefined;
  bounds.meter.atWork.add(pipeline.name);
  try {
    store = await openStore(pipeline, known?.storeType, { signal, patienceMs: bounds.patienceMs }).catch(
      async (error) => {
        // Coverage starts even while the store is down. A mistyped bucket must not leave a pipeline that is never healthy.
        if (register && error instanceof StoreError && error.code !== 'NoSuchBucket')
          await registerPipeline(db, pipeline);
        throw error;
      },
    );
    const asking = askForRules(store, pipeline);
    // `asking` is awaited only after registration, so an earlier failure must not become an unhandled rejection.
    asking.catch(() => {});
    const pipelineId = register ? await registerPipeline(db, pipeline) : (known?.id ?? UNREGISTERED);
    const isNew = register && configured && !known?.watermark;
    if (isNew) await takeOver(db, { pipeline, id: pipelineId, sink: sinkName(pipeline.sink), configured });
    if (register && known?.hasSuccessor) await takeBack(db, pipelineId);
    const state = isNew ? await readPipeline(db, pipelineId) : known;
    if (register) await alignCoverage(db, pipelineId, store.http.clock.now());
    if (isNew && bucketCreatedAt) await noteBucketCreated(db, pipelineId, bucketCreatedAt, store.type !== 'aws');
    if (register && !known?.storeType) await noteStoreType(db, pipelineId, store.type);
    const opened = { ...bounds, db, pipeline, pipelineId, store, signal, predecessorIds: state?.predecessorIds ?? [] };
    return await work({
      ...opened,
      table: pipeline.table && new ApplicationTable(pipeline, pipeline.table, signal),
      isDry: !register,
      ...(await openScope(opened, register, asking)),
      // Only MinIO's creation date is trusted. On AWS, the date also changes when the bucket's policy does.
      bucketCreatedAt: store.type === 'minio' ? bucketCreatedAt : undefined,
      infersRemovals: store.versioning === 'off' || (state?.infersRemovals ?? true),
      abort: (reason) => stop.abort(reason),
    });
  } finally {
    bounds.meter.atWork.delete(pipeline.name);
    store?.close();
    stop.detach();
  }
}
