import { eventKeysOf, readOrigin, recallRawKeys } from '../db/origins.js';
import { type Origin, type Rendering, sentKeys } from '../messages/render.js';
import { announcedTo } from '../model/rules.js';
import { currentRules } from '../model/scope.js';
import { readDeploymentId } from '../store/minio/admin.js';
import { readNamedRules } from '../store/notification-rules.js';
import { ignoreStoreError } from '../store/store-error.js';
import { endsWithin } from '../support/concurrency.js';
import type { Job } from './job.js';

// Finds out what the store's own event would have said, beyond what the object shows.

const LONGEST_ASKING_MS = 2000;

/** These details are not worth holding up a repair. */
async function ifAnswered<T>(asking: Promise<T>): Promise<T | undefined> {
  const answer = asking.catch(ignoreStoreError);
  return (await endsWithin(LONGEST_ASKING_MS, answer)) ? answer : undefined;
}

/** The region of the store's own events, or of the bucket. The relay puts the configured one in events that it converts. */
async function regionOf({ pipeline, store }: Job, dialect: string, origin: Origin): Promise<string> {
  if (pipeline.dialect === 'aws' && pipeline.region) return pipeline.region;
  if (dialect === 'ceph' && origin.eventSource === 'ceph:s3') return origin.awsRegion ?? '';
  return (await store.region()) || (dialect !== 'minio' && pipeline.region) || '';
}

/** Gives a function that says how to render the event of this name for a key. */
export async function readRendering(job: Job): Promise<(key: string, eventName: string) => Rendering> {
  const { db, pipeline, pipelineId, predecessorIds, store, scope } = job;
  const dialect = pipeline.dialect ?? store.traits.dialect;
  await recallRawKeys(db, [pipeline]);
  const origin = await readOrigin(db, [pipelineId, ...predecessorIds]);
  if (dialect === 'minio') {
    origin.originEndpoint ??= store.http.endpoint;
    origin.deploymentId ??= await ifAnswered(readDeploymentId(store));
  }
  const targets = new Set(currentRules(scope.rules).map(({ target }) => target));
  // MinIO gives every event the same configuration id.
  const rules = targets.size > 0 && store.type !== 'minio' ? await ifAnswered(readNamedRules(store)) : [];
  const rendering = {
    dialect,
    region: await regionOf(job, dialect, origin),
    versioningSuspended: store.versioning === 'suspended',
    keys: sentKeys(pipeline, eventKeysOf(pipeline)),
  };
  return (key, eventName) => {
    const own = rules?.find(
      ({ rule }) => targets.has(rule.target) && announcedTo([[rule]], key, [eventName]) === 'all',
    );
    return { ...rendering, origin: own?.id ? { ...origin, configurationId: own.id } : origin };
  };
}
