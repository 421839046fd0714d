import { isPattern, membersAmong } from '../config/patterns.js';
import type { Configured, Pattern, Pipeline } from '../config/pipeline.js';
import type { Database } from '../db/database.js';
import { liveMembers, noteBucketDeleted, noteBuckets, noteBucketsError, registerPattern } from '../db/patterns.js';
import { hasNoBucket, listBuckets } from '../store/buckets.js';
import type { Stopping } from '../store/client.js';
import { describeError, Failure, Stopped } from '../support/errors.js';
import { pause } from '../support/timing.js';

// Finds the pipelines that are currently members of the patterns.

/** The pipelines, with each pattern replaced by its members among the store's buckets. */
export async function listMembers(pipelines: readonly Configured[], stopping?: Stopping): Promise<Pipeline[]> {
  const each = pipelines.map(async (pipeline) =>
    isPattern(pipeline) ? membersAmong([pipeline], (await listBuckets(pipeline, stopping)).keys()) : pipeline,
  );
  return (await Promise.all(each)).flat();
}

const LIST_EVERY_MS = 5000;

/** Calls `onChange` with the members that `find` gives, at once and whenever they change, until the signal aborts. */
export async function followMembers(
  find: () => Promise<Pipeline[]>,
  signal: AbortSignal,
  onChange: (members: Pipeline[]) => unknown,
): Promise<void> {
  let names: string | undefined;
  let problem: string | undefined;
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
  /** The creation time of each bucket, by name. */
  buckets?: Awaited<ReturnType<typeof listBuckets>>;
  /** Set if discovery failed, in which case `members` may be incomplete. */
  error?: unknown;
}

/** A pattern's members for a turn: those that the store lists, and registered ones that are not known to be deleted. */
export async function discoverBuckets(
  db: Database,
  pattern: Pattern,
  stopping: Stopping,
  isDry: boolean,
): Promise<Discovery> {
  if (!isDry) await registerPattern(db, pattern);
  const known = await liveMembers(db, [pattern]);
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

/** Checks whether a member failed because its bucket was deleted, and if so records the deletion. */
export async function provesDeleted(db: Database, member: Pipeline, stopping: Stopping, isDry: boolean) {
  const isDeleted = await hasNoBucket(member, stopping);
  if (isDeleted && !isDry) await noteBucketDeleted(db, member.name);
  return isDeleted;
}
