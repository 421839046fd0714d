import { isDeepStrictEqual } from 'node:util';
import { hold, lockCounts, readBrakes, withholdUnfed } from '../db/brakes.js';
import { type Database, databaseNow } from '../db/database.js';
import { type Finding, type FoundGap, findingOf, openGaps } from '../db/findings.js';
import { LeaseLost } from '../db/leases.js';
import { type ListedPage, liveKeyChanges, noteLiveKeys, noteUnversionedRemovals } from '../db/live-keys.js';
import { insertNote } from '../db/preexisting.js';
import { addFoundToRun, type Found, type Run } from '../db/runs.js';
import { noteYoungWrites, silentAmong } from '../db/young-writes.js';
import { filterOf, matchesFilter } from '../model/filter.js';
import { isScheduled } from '../model/gap-states.js';
import { isCanary, type KeySpan } from '../model/keys.js';
import { fitTest, STEP_MS } from '../model/layout.js';
import { endedVersions } from '../model/rows.js';
import { announcedIn, periodsSince } from '../model/rules.js';
import { coveredSince, currentPeriods, deletionGlobs, placer, type Scope } from '../model/scope.js';
import type { Write } from '../model/types.js';
import { isWithinGrace, lastListedAt, type Plan, type PlannedRun, rulesSince } from '../model/window.js';
import { matchesGlob } from '../support/glob.js';
import type { Counter } from '../support/problem.js';
import { compareWithLedger, contradictions } from './compare.js';
import { noteOf, sortOlder } from './first-listing.js';
import type { Job } from './job.js';
import type { Visit } from './range-queue.js';
import { hasTable, unprocessed } from './table/ask.js';
import { refuseMisspelt } from './table/examine.js';

// What a scheduled run does with each page.

export type ScheduledRun = Run<Plan>;

/** A run keeps the settings that it began with. */
export function scopeOfRun({ pipeline, scope }: Job, { plan }: PlannedRun): Scope {
  return isDeepStrictEqual(plan.filter, filterOf(pipeline)) ? scope : { ...scope, filter: plan.filter };
}

/** The keys whose removals this run must detect, and since when. Undefined when there are no such keys. */
export function removalScope(job: Job, run: PlannedRun) {
  const scope = scopeOfRun(job, run);
  const { filter, coverage, rules, precision } = scope;
  const periods = periodsSince(rules.periods, rulesSince(run.plan, job.pipeline));
  const announced = deletionGlobs(scope, periods);
  const starts = coverage.filter(({ kind }) => kind === 'removed').map(({ since }) => since);
  if (announced?.length === 0 || starts.length === 0) return undefined;
  const takes = (key: string) =>
    matchesFilter(key, filter) && (announced?.some((glob) => matchesGlob(key, glob)) ?? true);
  return { filter, announced, takes, since: Math.min(...starts) - precision };
}

function scheduledFinding(job: Job, write: Write, plan: Plan, storeNow: number): Finding {
  const { key, kind, writtenAt } = write;
  const foundBy = isCanary(key) ? 'drill' : 'scheduled';
  const { coverage, precision } = job.scope;
  const coverageStart = coveredSince(key, kind, coverage);
  if (writtenAt >= Math.max(plan.checkedUntil ?? -Infinity, coverageStart - precision) && writtenAt <= storeNow)
    return findingOf(write, foundBy, storeNow - writtenAt, false);
  // The write's time does not show when it appeared, so latency is counted from the last run that would have found it.
  const stamped = writtenAt <= storeNow ? writtenAt : -Infinity;
  const after = Math.max(stamped, plan.comparedBefore ?? -Infinity, coverageStart, job.bucketCreatedAt ?? -Infinity);
  return findingOf(write, foundBy, Math.max(0, storeNow - after), true);
}

/** The writes whose key's last event contradicts the listing, each with the time at which that event was recorded. */
async function contradictedWrites(
  job: Job,
  run: PlannedRun,
  turnBeganAt: number,
  writes: readonly Write[],
  storeNow: number,
) {
  const removals = removalScope(job, run);
  if (!removals) return new Map<Write, number>();
  const current = currentPeriods(job.scope.rules);
  const mayCorrect = (write: Write) =>
    !isWithinGrace(write, run.to, storeNow) &&
    removals.takes(write.key) &&
    !isCanary(write.key) &&
    announcedIn(current, write) !== 'none';
  return contradictions(job, writes.filter(mayCorrect), turnBeganAt);
}

/**
 * Sorts a page's writes by what a run does with them.
 * - `expected`: the ledger lacks them, although their time says that an event was due. This is the ordinary loss.
 * - `older`: the ledger lacks them, and they are dated before coverage.
 * - `withinGrace`: their events may still be on the way.
 */
async function sortPage(job: Job, run: PlannedRun, scope: Scope, writes: readonly Write[], storeNow: number) {
  const place = placer(scope, rulesSince(run.plan, job.pipeline), lastListedAt(run.plan, job.pipeline));
  const toCompare: Write[] = [];
  const withinGrace: Write[] = [];
  const ended = hasTable(job) ? endedVersions(writes) : undefined;
  for (const write of writes) {
    const placement = place(write);
    if (placement === 'outside' || ended?.has(write)) continue;
    if (placement === 'older' || !isWithinGrace(write, run.to, storeNow)) toCompare.push(write);
    // Only creations without a version id are tracked within their grace. A version stays, so a later run checks it.
    else if (!write.versionId && write.kind === 'created') withinGrace.push(write);
  }
  const expected: Write[] = [];
  const older: Write[] = [];
  for (const write of (await compareWithLedger(job, toCompare)).missing)
    (place(write) === 'expected' ? expected : older).push(write);
  return { compared: toCompare.length, expected, older, withinGrace };
}

/** Finds the gaps among a page's writes. */
export async function examinePage(job: Job, run: PlannedRun, turnBeganAt: number, writes: readonly Write[]) {
  const { db, pipelineId, store } = job;
  const scope = scopeOfRun(job, run);
  const storeNow = store.http.clock.now();
  const { compared, expected, older, withinGrace } = await sortPage(job, run, scope, writes, storeNow);
  // An older write is lost only if it has appeared since the first listing of its key.
  const { noted, appeared, unseen } = await sortOlder(job, scope, older);
  let young = await silentAmong(db, pipelineId, withinGrace, scope.precision);

  // Without an application's table, `unprocessed` gives all of its writes back. A table is also asked about old keys,
  // because the ledger must know a key to recognize its overwrite, and about writes within their grace, because those may
  // be replaced before the next run.
  const alsoAsked = hasTable(job)
    ? [...young.map(({ write }) => write), ...(run.kind === 'full' ? [...noted, ...unseen] : [])]
    : [];
  const stillToSend = await unprocessed(job, [...expected, ...appeared, ...alsoAsked]);
  if (hasTable(job)) young = young.filter(({ write }) => stillToSend.has(write));
  await refuseMisspelt(
    job,
    expected.filter((write) => stillToSend.get(write) === 'missing'),
  );

  const foundAt = store.http.clock.now();
  const findings = new Map<Write, Finding>();
  for (const write of [...expected, ...appeared].filter((each) => stillToSend.has(each))) {
    const finding = scheduledFinding(job, write, run.plan, foundAt);
    findings.set(write, Object.assign(finding, { isAnnouncement: stillToSend.get(write) === 'unproven' }));
  }

  // A key that has had no event for longer than the grace has lost one, even if its newest write's event still arrives.
  for (const each of young.filter(({ silentSince }) => silentSince < run.to)) {
    const finding = findingOf(each.write, 'scheduled', foundAt - each.silentSince, false);
    // If the key has a row, the row may just be one write behind each time a run looks, so this is not counted as a loss.
    findings.set(each.write, { ...finding, isAnnouncement: (stillToSend.get(each.write) ?? 'missing') !== 'missing' });
    each.silentSince = each.write.writtenAt;
  }

  // With removals on, a write is also sent again if its key's last event is false.
  const contradicted = await contradictedWrites(job, run, turnBeganAt, writes, storeNow);
  const now = contradicted.size > 0 ? await databaseNow(db) : 0;
  for (const [write, wrongSince] of contradicted) {
    const finding = findings.get(write) ?? findingOf(write, 'scheduled', now - wrongSince, true);
    findings.set(write, { ...finding, wrongSince });
  }

  // An older write that the application's table has is as delivered as one that the ledger has.
  const wasAsked = hasTable(job) && run.kind === 'full';
  const beforeCoverage = [...noted, ...unseen].filter((write) => !wasAsked || stillToSend.has(write)).length;
  const counts = { listed: writes.length, checked: compared - beforeCoverage, beforeCoverage };
  return { findings: [...findings.values()], counts, unseen, young };
}

/** Thrown when a later run has replaced the run that is being worked on. */
export class RunEnded extends LeaseLost {}

/**
 * Sets a hold if `added` takes any count in `before` past a limit. Only crossing the limit does so, or the next page
 * would undo a `resume`. Call it in the findings' transaction, so that no crash can leave a flood without a hold.
 */
export async function pullBrakes(tx: Database, job: Job, counter: Counter, before: Found[], added: FoundGap[]) {
  const { pipeline, pipelineId } = job;
  const more = countFound(added);
  const crosses = (count: (found: Found) => number, limit: number) =>
    before.some((found) => count(found) <= limit && count(found) + count(more) > limit);
  const { maxRemovals, holdAbove } = pipeline;
  if (crosses(({ removals }) => removals, maxRemovals))
    await hold(tx, pipelineId, 'inferred removals', { code: 'too_many_removals', counter, limit: maxRemovals });
  // Announcements alone never set a hold: they are not losses, and many of them only mean that the bucket is busy.
  if (
    added.some(({ isAnnouncement }) => !isAnnouncement) &&
    crosses(({ gaps, removals }) => gaps - removals, holdAbove)
  )
    await hold(tx, pipelineId, 'all', { code: 'too_many_gaps', counter, limit: holdAbove });
  const doubtful = await mayBeDuplicates(tx, job, added);
  if (doubtful.length > 0) await withholdUnfed(tx, pipelineId, doubtful);
}

/** The ids of the gaps that predate the ledger's first event. Their events may have reached the consumer unrecorded. */
async function mayBeDuplicates(tx: Database, { pipelineId, fedSince, unfedFrom, scope }: Job, added: FoundGap[]) {
  const { state } = scope.rules;
  const early = added.filter(
    ({ foundBy, writtenAt }) => isScheduled(foundBy) && writtenAt < fedSince && writtenAt >= unfedFrom,
  );
  if (early.length > 0 && state === 'unsubscribed' && !(await readBrakes(tx, pipelineId)).sendsUnsubscribed) return [];
  return early.map(({ id }) => id);
}

/** A drill's gap is no loss, and must never pull a brake. */
export function countFound(added: readonly FoundGap[]): Found {
  const losses = added.filter(({ foundBy }) => foundBy !== 'drill');
  return { gaps: losses.length, removals: losses.filter(({ inferred }) => inferred).length };
}

/**
 * Marks the findings that only a sweep could have listed, for which the promise allows more time. The removal of such a key
 * is confirmed by whichever run comes next.
 */
function markMisfits({ pipeline, store }: Job, { plan }: ScheduledRun, findings: readonly Finding[]): void {
  if (!pipeline.layout) return;
  const fits = fitTest(pipeline.layout, pipeline.timeZone, pipeline.overlap, STEP_MS);
  const now = store.http.clock.now();
  for (const each of findings.filter(({ foundBy, inferred }) => foundBy === 'scheduled' && (plan.sweep || inferred)))
    each.missesLayout = !fits(each.key, now - each.latency);
}

/** Commits a scheduled run's findings and counts. */
export async function commitFindings(
  tx: Database,
  job: Job,
  { run, turnBeganAt }: { run: ScheduledRun; turnBeganAt: number },
  findings: readonly Finding[],
): Promise<void> {
  const { pipelineId } = job;
  const runId = run.id;
  markMisfits(job, run, findings);
  const added = await openGaps(tx, { pipelineId, runId, turnBeganAt }, findings);
  const exact = added.filter(({ foundBy, latencyIsBound }) => isScheduled(foundBy) && !latencyIsBound);
  const worstLatency = exact.length > 0 ? Math.max(...exact.map(({ latency }) => latency)) : null;
  const more = countFound(added);
  if (more.gaps > 0) await lockCounts(tx, pipelineId);
  const own = await addFoundToRun(tx, runId, { ...more, worstLatency });
  if (own.state !== 'running') throw new RunEnded(`run ${runId} has ended`);
  const ownBefore = { gaps: own.gaps - more.gaps, removals: own.removals - more.removals };
  // Overlapping runs may each find only part of a flood, so their combined count is checked against the limits too.
  if (more.gaps > 0) await pullBrakes(tx, job, { runId }, [ownBefore, own.togetherBefore], added);
}

type Work = (tx: Database) => Promise<void>;

/** What a page adds to the record of live keys, from which removals are inferred, if anything. */
async function watchLiveKeys(job: Job, run: ScheduledRun, span: KeySpan, writes: Write[]): Promise<Work | undefined> {
  const { db, pipelineId, store } = job;
  const removals = job.infersRemovals && removalScope(job, run);
  if (!removals) return undefined;
  const listed = writes.filter(({ key }) => removals.takes(key));
  const page: ListedPage = { ...removals, span, listed, listedBefore: run.plan.listedBefore };
  if (store.versioning !== 'off') return (tx) => noteUnversionedRemovals(tx, pipelineId, page);
  const changes = await liveKeyChanges(db, pipelineId, page);
  return changes && ((tx) => noteLiveKeys(tx, pipelineId, page, changes));
}

/** Each page's gaps are committed with its last key, so a run that is cut short loses only the page in flight. */
export function gapFinder(job: Job, run: ScheduledRun, turnBeganAt: number): Visit {
  const { pipelineId } = job;
  return async ({ writes, span, splitPoints }, save) => {
    const { findings, counts, unseen, young } = await examinePage(job, run, turnBeganAt, writes);
    const noteLive = span && (await watchLiveKeys(job, run, span, writes));
    const note = span && run.plan.firstListing && noteOf(job, scopeOfRun(job, run), span, unseen);
    if (findings.length + young.length === 0 && !noteLive && !note) return save({ ...counts, splitPoints });
    await save({ ...counts, splitPoints }, async (tx) => {
      if (note) await insertNote(tx, pipelineId, note);
      await noteYoungWrites(tx, pipelineId, young);
      await noteLive?.(tx);
      if (findings.length > 0) await commitFindings(tx, job, { run, turnBeganAt }, findings);
    });
  };
}
