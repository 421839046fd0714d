import { isPattern, membersAmong } from '../config/patterns.js';
import type { Configured, Pattern, Pipeline } from '../config/pipeline.js';
import type { Database } from '../db/database.js';
import {
  noteBucketDeleted,
  noteBuckets,
  noteBucketsError,
  registeredMembers,
  registerPattern,
} from '../db/patterns.js';
import { hasNoBucket, listBuckets } from '../store/buckets.js';
import type { Stopping } from '../store/client.js';
import { describeError, Failure, Stopped } from '../support/errors.js';
import { pause } from '../support/timing.js';

// Which pipelines the patterns stand for just now.

/** With the store's buckets in the place of each pattern. */
export async function listMembers(pipelines: readonly Configured[], stopping?: Stopping): Promise<Pipeline[]> {
  const each = pipelines.map(async (pipeline) =>
    isPattern(pipeline) ? membersAmong([pipeline], (await listBuckets(pipeline, stopping)).keys()) : pipeline,
  );
  return (await Promise.all(each)).flat();
}

const LIST_EVERY_MS = 5000;

/** Tells of the members that `find` gives, at once and then whenever they change, until the signal aborts. */
export async function followMembers(
  find: () => Promise<Pipeline[]>,
  signal: AbortSignal,
  onChange: (members: Pipeline[]) => unknown,
): Promise<void> {
  let [names, problem]: (string | undefined)[] = [];
  for (; !signal.aborted; await pause(LIST_EVERY_MS, signal)) {
    const members = await find().catch(async (error) => {
      if (!(error instanceof Failure)) throw error;
      if (!signal.aborted && error.message !== problem)
        (await import('../support/log.js')).log.warn({ error: error.message }, 'cannot look for buckets');
      problem = error.message;
    });
    if (!members) continue;
    const now = String(members.map(({ name }) => name));
    if (now !== names) await onChange(members);
    names = now;
    problem = undefined;
  }
}

interface Discovery {
  members: Pipeline[];
  /** When each was made. */
  buckets?: Awaited<ReturnType<typeof listBuckets>>;
  /** Why there may be more. */
  error?: unknown;
}

/** A pattern's members for a turn: those that the store lists, and those that it has not said are deleted. */
export async function discoverBuckets(
  db: Database,
  pattern: Pattern,
  stopping: Stopping,
  isDry: boolean,
): Promise<Discovery> {
  if (!isDry) await registerPattern(db, pattern);
  const known = (await registeredMembers(db, [pattern])).flatMap(({ pipeline, isDeleted }) =>
    isDeleted ? [] : pipeline,
  );
  const names = known.map(({ name }) => name);
  try {
    const buckets = await listBuckets(pattern, stopping);
    const listed = membersAmong([pattern], buckets.keys());
    if (listed.length === 0 && known.length > 1) {
      throw new Failure(
        `the store lists none of the ${known.length} buckets that fit ${pattern.buckets}, which is not believed: ` +
          'check S3_ENDPOINT and the access key',
      );
    }
    if (!isDry) {
      await noteBucketsError(db, [...names, ...listed.map(({ name }) => name)], null);
      await noteBuckets(
        db,
        listed.map(({ name, bucket }) => ({ name, createdAt: buckets.get(bucket) ?? null })),
      );
    }
    return { members: membersAmong([pattern], [...buckets.keys(), ...known.map(({ bucket }) => bucket)]), buckets };
  } catch (error) {
    if (!isDry && !(error instanceof Stopped)) await noteBucketsError(db, names, describeError(error));
    return { members: known, error };
  }
}

/** After a member has failed: says whether that is because its bucket was deleted, and if so notes it. */
export async function provesDeleted(db: Database, member: Pipeline, stopping: Stopping, isDry: boolean) {
  const isDeleted = await hasNoBucket(member, stopping);
  if (isDeleted && !isDry) await noteBucketDeleted(db, member.name);
  return isDeleted;
}
