import { checkDeployment } from '../db/deployments.js';
import { endDismissals, type Finding, gapStatesOf } from '../db/findings.js';
import { historiesOf } from '../db/key-history.js';
import { forgetHeadErrors, type HeadResult, noteHeadResults, type UnlistedKey, unlistedKeys } from '../db/live-keys.js';
import { isUnfinished } from '../model/gap-states.js';
import { canBeKey, encodingsOf, formDecode, isCanary } from '../model/keys.js';
import { unendedCreation } from '../model/last-event.js';
import { Outage } from '../model/outage.js';
import { announcedIn, announcedSince } from '../model/rules.js';
import { coveredSince, type Scope } from '../model/scope.js';
import { HEAD_REPEATS, isGone, lookUpLimit } from '../store/head.js';
import type { Store } from '../store/store.js';
import { isUnanswered, StoreError, UNREACHABLE } from '../store/store-error.js';
import { endsWithin } from '../support/concurrency.js';
import { formatDuration } from '../support/duration.js';
import { Failure, problemOf } from '../support/errors.js';
import type { Problem } from '../support/problem.js';
import type { Job } from './job.js';
import type { LeasedRange } from './range-queue.js';
import { commitFindings, removalScope, type ScheduledRun } from './scheduled-run.js';
import { unprocessed } from './table/ask.js';

const BATCH = 500;

/**
 * Since when both the settings and the bucket's rules have covered a key's removal, without a break up to the last rule
 * that covered it.
 */
function removalsCoveredSince(key: string, { coverage, rules, precision }: Scope): number {
  const announces = rules.periods.map(
    (period) => announcedIn([period], { key, kind: 'removed', etag: '', inferred: true }) !== 'none',
  );
  const first = announces.lastIndexOf(false, announces.lastIndexOf(true)) + 1;
  return Math.max(coveredSince(key, 'removed', coverage), rules.periods[first]?.from ?? -Infinity) - precision;
}

/** The removals that would explain these keys' absence, and the keys that need no explaining. */
async function suspectRemovals(job: Job, run: ScheduledRun, unlisted: UnlistedKey[]) {
  const { db, pipelineId, store, scope } = job;
  const histories = await historiesOf(
    db,
    pipelineId,
    unlisted.map(({ key }) => key),
  );
  const ours = removalScope(job, run);
  const settled: string[] = [];
  const suspects: (Finding & Pick<UnlistedKey, 'absentSince' | 'error'> & { wasListed: boolean })[] = [];
  for (const [index, { key, etag, writtenAt, liveAt, absentSince, error }] of unlisted.entries()) {
    const listed = etag === null || writtenAt === null ? undefined : { etag, writtenAt };
    const history = histories[index] ?? [];
    const creation = unendedCreation(listed, history, store.type);
    const since = removalsCoveredSince(key, scope);
    const wasReemitted = history.some(
      ({ fromListing, sequencer, recordedAt }) => fromListing && sequencer && recordedAt >= since,
    );
    const seenLive = creation && (listed || wasReemitted || creation.writtenAt >= since);
    if (!creation || !seenLive || isCanary(key) || !ours?.takes(key)) {
      settled.push(key);
      continue;
    }
    // An absence from before the key was written again says nothing of this creation.
    const writtenAgain = creation !== listed && creation.writtenAt > (absentSince ?? Infinity);
    const now = store.http.clock.now();
    // A creation that is dated in the future says nothing of when its key was live.
    const wasLiveAt = Math.max(creation.writtenAt <= now ? creation.writtenAt : since, liveAt ?? -Infinity);
    const removal = { ...creation, key, versionId: '', kind: 'removed', current: true, inferred: true } as const;
    if (announcedSince(scope.rules, removal, wasLiveAt) === 'none') {
      settled.push(key);
      continue;
    }
    suspects.push({
      ...removal,
      foundBy: 'scheduled',
      latency: now - wasLiveAt,
      latencyIsBound: true,
      error,
      wasListed: listed !== undefined,
      absentSince: writtenAgain ? null : absentSince,
    });
  }
  // A dismissal under a former name holds too.
  const givenUp = new Set<Finding>();
  for (const id of job.predecessorIds) {
    const former = await gapStatesOf(db, id, suspects);
    for (const [index, suspect] of suspects.entries()) if (former[index] === 'dismissed') givenUp.add(suspect);
  }
  settled.push(...[...givenUp].map(({ key }) => key));
  const states = await gapStatesOf(db, pipelineId, suspects);
  const dismissed = new Set(suspects.filter((_, index) => states[index] === 'dismissed'));
  // A dismissal ends when the key is seen again. Only HEAD can see an unlisted key return, so a full run still asks.
  const seenSince = [...dismissed].filter(({ absentSince }) => absentSince === null);
  const needsAsking = (suspect: (typeof suspects)[number], index: number) =>
    dismissed.has(suspect) ? run.kind === 'full' || suspect.absentSince === null : !isUnfinished(states[index]);
  return {
    settled,
    seenSince,
    suspects: suspects.filter((each, index) => !givenUp.has(each) && needsAsking(each, index)),
  };
}

type Suspect = Awaited<ReturnType<typeof suspectRemovals>>['suspects'][number];

/**
 * Whether a key that only events have named is an object's key in another spelling. Its removal would be spelt back the
 * same way, and so name that object. The spelling of MinIO's and Ceph's events is certain.
 */
async function isMisread(store: Store, key: string): Promise<boolean> {
  if (store.type === 'minio' || store.type === 'ceph') return false;
  for (const other of [...encodingsOf(key), formDecode(key) ?? key])
    if (other !== key && canBeKey(other) && !(await isGone(store, other))) return true;
  return false;
}

/**
 * A delete that MinIO refused can leave a key on half of its drives, where HEAD finds it only by chance. So if an absent
 * key reappears, or its last HEAD failed, the answer is believed only when repeated HEADs agree.
 */
async function isSteadilyGone(store: Store, { key, absentSince, error, wasListed }: Suspect): Promise<boolean> {
  if (!wasListed && (await isMisread(store, key))) return false;
  const gone = await isGone(store, key);
  for (let asked = 0; asked < HEAD_REPEATS && (error || (!gone && absentSince !== null)); asked++) {
    if ((await isGone(store, key)) !== gone)
      throw new StoreError(
        `the store does not list ${JSON.stringify(key)}, and its HEAD finds it only at times: delete it again, or write it anew`,
        { key },
      );
  }
  return gone;
}

type Answer = HeadResult & { problem?: Problem };

/** Checks the suspects in order. After a stop or an outage, the results end before the first unchecked suspect. */
async function askStore(job: Job, suspects: Suspect[], at: number, outage: Outage): Promise<Answer[]> {
  const { store, signal, patienceMs } = job;
  async function ask(suspect: Suspect): Promise<Answer | undefined> {
    const { key, absentSince } = suspect;
    if (outage.cause) return undefined;
    try {
      const asking = isSteadilyGone(store, suspect);
      // The wait is limited, because the run's other findings are not sent until these checks end.
      if (!(await endsWithin(patienceMs, asking))) {
        const message = `the store gave no answer about ${JSON.stringify(key)} in ${formatDuration(patienceMs)}`;
        throw new StoreError(message, { code: UNREACHABLE });
      }
      const present = !(await asking);
      outage.noteSuccess();
      return { key, present, absentSince: present ? null : (absentSince ?? at), error: null };
    } catch (error) {
      if (signal.aborted && error === signal.reason) return undefined;
      if (!(error instanceof StoreError)) throw error;
      outage.noteFailure(problemOf(error), !isUnanswered(error));
      return { key, present: null, absentSince, error: error.message, problem: problemOf(error) };
    }
  }
  const limit = lookUpLimit();
  const results = await Promise.all(suspects.map((suspect) => limit(() => ask(suspect))));
  const firstUnasked = results.indexOf(undefined);
  return results.slice(0, firstUnasked < 0 ? undefined : firstUnasked) as Answer[];
}

/**
 * The work of a run's last range: it turns the keys that the listing lacked into gaps. A false removal can destroy a
 * consumer's data, and MinIO does not list `a/b` while `a` exists. So HEAD must find the key absent, in two runs one grace
 * apart. If HEAD fails for a key, the error is stored with that key, and the other keys go on. Returns the first such
 * problem, and throws if it could not go through all keys.
 */
export async function inferRemovals(
  job: Job,
  run: ScheduledRun,
  range: LeasedRange,
  turnBeganAt: number,
): Promise<Problem | undefined> {
  const { db, pipelineId, store } = job;
  if (!job.infersRemovals || !removalScope(job, run)) {
    if (run.kind === 'full' || !job.infersRemovals) await forgetHeadErrors(db, pipelineId);
    return undefined;
  }
  const outage = new Outage();
  let problem: Problem | undefined;
  for (let rest = range.partition; ; ) {
    const after = rest.after ?? '';
    const unlisted = await unlistedKeys(db, pipelineId, run, after, BATCH);
    if (unlisted.length === 0) return problem;
    if (problem && (job.signal.aborted || outage.cause)) throw new Failure(problem);
    job.signal.throwIfAborted();
    const { settled, seenSince, suspects } = await suspectRemovals(job, run, unlisted);
    const at = store.http.clock.now();
    const results = await askStore(job, suspects, at, outage);
    // The window ends `grace` before the run began.
    const absentBy = run.to + job.pipeline.grace - job.pipeline.removalGrace;
    const gone = suspects.filter((_, index) => results[index]?.present === false);
    const left = await unprocessed(job, gone);
    settled.push(...gone.flatMap((suspect) => (left.has(suspect) ? [] : suspect.key)));
    const confirmed = [...left.keys()].filter(({ absentSince }) => absentSince !== null && absentSince <= absentBy);
    problem ??= results.find((result) => result.problem)?.problem;
    const through = (results.length < suspects.length ? results : unlisted).at(-1)?.key ?? after;
    rest = { ...rest, after: through, position: rest.position + unlisted.length };
    await range.save({ listed: 0, checked: 0, beforeCoverage: 0, rest }, async (tx) => {
      await noteHeadResults(tx, pipelineId, { at, results, settled });
      await endDismissals(tx, pipelineId, seenSince);
      if (confirmed.some(({ wasListed }) => !wasListed)) await checkDeployment(tx, pipelineId);
      await commitFindings(tx, job, { run, turnBeganAt }, confirmed);
    });
  }
}
