import { allPipelines } from '../../config/load.js';
import { isPattern, isPipeline } from '../../config/patterns.js';
import type { Config, Pattern, Pipeline } from '../../config/pipeline.js';
import { requireSink } from '../../config/sinks.js';
import { type Database, databaseNow, withDatabase } from '../../db/database.js';
import { unsentFindings } from '../../db/findings.js';
import { ensureSchema } from '../../db/migrations.js';
import { registeredMembers } from '../../db/patterns.js';
import { endMembership, findPipeline, orderOfTurn } from '../../db/pipelines.js';
import { hadFirstListing } from '../../db/preexisting.js';
import { insertFailure } from '../../db/runs.js';
import { pipelinesWithUnsent } from '../../db/unsent-events.js';
import { boundsOf, type Job, type Meter, pipelineLimit, poolSize } from '../../engine/job.js';
import { type Opening, withJob } from '../../engine/open-job.js';
import { planRanges } from '../../engine/partition.js';
import { examinePage } from '../../engine/scheduled-run.js';
import { LISTING, readerOf } from '../../engine/sources.js';
import { requireFit } from '../../engine/table/examine.js';
import { walkInMemory } from '../../engine/walk.js';
import { sendUnsentOfDeleted } from '../../feed/relay/unsent.js';
import { feedWatermark, type Pull, pullFor } from '../../feed/watermark.js';
import { compareKeys } from '../../model/keys.js';
import { announcedIn, periodsSince } from '../../model/rules.js';
import { listedScopeOf } from '../../model/scope.js';
import type { Write } from '../../model/types.js';
import { planRuns } from '../../model/window.js';
import { discoverBuckets, provesDeleted } from '../../pipelines/discover.js';
import { controllerUnder } from '../../support/concurrency.js';
import { formatDuration } from '../../support/duration.js';
import { describeError, Failure, Stopped } from '../../support/errors.js';
import { LONGEST_TIMER_MS } from '../../support/timing.js';
import {
  blankSummary,
  describeFailure,
  describeWindow,
  type RunOptions,
  type RunSummary,
  TimeIsUp,
} from './summary.js';
import { takeTurn } from './turn.js';

const SAMPLE_SIZE = 20;
const NEVER_RUN = { watermark: null, watermarkAge: null, checkedFilter: null, fullRunAge: null };

/** Finds what a turn would send, and stores nothing. Inferring a removal takes two runs, so it shows none. */
async function dryRun(job: Job, forceFull: boolean): Promise<RunSummary> {
  const { db, pipeline, pipelineId, store, scope } = job;
  await requireFit(job);
  const turnBeganAt = await databaseNow(db);
  const storeNow = store.http.clock.now();
  const { recent, sweep } = planRuns(pipeline, {
    state: (await findPipeline(db, pipeline)) ?? NEVER_RUN,
    scope,
    hadFirstListing: await hadFirstListing(db, pipelineId, listedScopeOf(scope)),
    storeNow,
    feedWatermark: await feedWatermark(job),
    forceFull,
    fullIsUnderWay: false,
  });
  // A sweep finds all that the windowed run before it would.
  const run = sweep ?? recent;
  const summary = { ...blankSummary(pipeline, true), ...describeWindow(run) };

  const isUndecided = (write: Write) =>
    announcedIn(periodsSince(scope.rules.periods, write.writtenAt), write) !== 'all';

  const failure = await walkInMemory(
    job,
    readerOf(job, LISTING, pipeline),
    await planRanges(job, run),
    async ({ writes }) => {
      const { findings, counts } = await examinePage(job, run, turnBeganAt, writes);
      const unsent = await unsentFindings(
        db,
        { pipelineId, turnBeganAt },
        findings.filter((each) => !isUndecided(each)),
      );
      summary.listed += counts.listed;
      summary.checked += counts.checked;
      summary.beforeCoverage += counts.beforeCoverage;
      for (const { key, latency, latencyIsBound } of unsent) {
        if (!latencyIsBound) summary.worstLatencySeconds = Math.max(summary.worstLatencySeconds ?? 0, latency / 1000);
        if (summary.gaps++ < SAMPLE_SIZE) summary.sampleKeys.push(key);
      }
    },
  ).catch(describeFailure);
  return { ...summary, sampleKeys: summary.sampleKeys.sort(compareKeys), ...(failure || {}) };
}

/**
 * Records a turn that failed before it had a run, so that dashboards show it. If Postgres is down and this write fails
 * too, the ageing watermark shows the problem.
 */
async function noteEarlyFailure(db: Database, pipeline: Pipeline, error: unknown): Promise<void> {
  const known = await findPipeline(db, pipeline);
  if (!known) return;
  if (!pipeline.pattern) await endMembership(db, known.id);
  await insertFailure(db, known.id, describeError(error));
}

async function reconcilePipeline(
  db: Database,
  pipeline: Pipeline,
  { full = false, dryRun: isDry = false }: RunOptions,
  bounds: Omit<Opening, 'register'>,
  pull: Pull,
): Promise<RunSummary> {
  try {
    bounds.signal.throwIfAborted();
    if (pipeline.feed === 'sink' || (!isDry && pipeline.mode === 'repair')) requireSink(pipeline.name, pipeline.sink);
    return await withJob(db, pipeline, { ...bounds, register: !isDry }, (job) =>
      isDry ? dryRun(job, full) : takeTurn(job, { forceFull: full, pull }),
    );
  } catch (error) {
    if (!isDry && !(error instanceof Stopped)) await noteEarlyFailure(db, pipeline, error).catch(() => {});
    return { ...blankSummary(pipeline, isDry), ...describeFailure(error) };
  }
}

/** Aborts when the caller asks, or at the time limit. */
function endOfTurn({ timeLimit }: Config, { signal, dryRun: isDry }: RunOptions) {
  const end = controllerUnder();
  const next = isDry ? 'nothing was stored' : 'the next run goes on from here';
  const stop = () => end.abort(new Stopped(`stopped by a signal; ${next}`));
  const timer =
    timeLimit &&
    setTimeout(
      () => end.abort(new TimeIsUp(`stopped at the time limit of ${formatDuration(timeLimit)}; ${next}`)),
      Math.min(timeLimit, LONGEST_TIMER_MS),
    );
  if (signal?.aborted) stop();
  signal?.addEventListener('abort', stop);
  return {
    signal: end.signal,
    forget() {
      clearTimeout(timer);
      signal?.removeEventListener('abort', stop);
    },
  };
}

/** One turn of every configured pipeline. One that fails or hangs delays no other: its summary says so. */
export async function reconcileAll(config: Config, options: RunOptions, meter?: Meter): Promise<RunSummary[]> {
  const configured = allPipelines(config);
  const { signal, forget } = endOfTurn(config, options);
  const usual = boundsOf(configured, signal, meter);
  // A short time limit shortens the wait for a stuck step, so that each of the turn's steps still gets to start.
  const bounds = { ...usual, patienceMs: Math.min(usual.patienceMs, (config.timeLimit ?? Infinity) / 8) };

  const isDry = options.dryRun ?? false;
  const failures = [] as RunSummary[];
  const doubted = new Set<Pattern>();

  const createdAt = new Map<Pipeline, number | undefined>();

  async function membersOf(db: Database, pattern: Pattern): Promise<Pipeline[]> {
    const { members, buckets, error } = await discoverBuckets(db, pattern, bounds, isDry);
    for (const member of members) createdAt.set(member, buckets?.get(member.bucket) ?? undefined);
    if (error) {
      failures.push({ ...blankSummary(pattern, isDry), ...describeFailure(error) });
      doubted.add(pattern);
    }
    return members;
  }

  /** A member whose bucket was deleted has no summary. */
  async function reconcileOne(db: Database, pipeline: Pipeline, pull: Pull): Promise<RunSummary[]> {
    const opening = { ...bounds, configured: config.configured, bucketCreatedAt: createdAt.get(pipeline) };
    const summary = await reconcilePipeline(db, pipeline, options, opening, pull);
    if (summary.ok || !pipeline.pattern || !configured.includes(pipeline.pattern) || doubted.has(pipeline.pattern))
      return [summary];
    return (await provesDeleted(db, pipeline, bounds, isDry)) ? [] : [summary];
  }

  async function finishDeleted(db: Database): Promise<void> {
    const deleted = (await registeredMembers(db, configured)).filter(({ isDeleted }) => isDeleted);
    const waiting = deleted.length > 0 ? await pipelinesWithUnsent(db) : undefined;
    for (const { pipeline } of deleted.filter((member) => waiting?.has(member.pipeline.name))) {
      const problem = await sendUnsentOfDeleted(db, pipeline, signal);
      if (problem) failures.push({ ...blankSummary(pipeline, false), ...describeFailure(new Failure(problem)) });
    }
  }

  async function turn(db: Database): Promise<RunSummary[]> {
    await ensureSchema(db, config, isDry);
    const pull = pullFor(db, config, bounds);
    const places = new Map((await orderOfTurn(db)).map((name, place) => [name, place]));
    const placeOf = ({ name }: Pipeline) => places.get(name) ?? -1;
    async function reconcileEach(pipelines: Pipeline[]): Promise<RunSummary[]> {
      const limit = pipelineLimit(pipelines.length, config.timeLimit);
      const inTurn = pipelines.toSorted((a, b) => placeOf(a) - placeOf(b));
      const summaries = new Map(inTurn.map((pipeline) => [pipeline, limit(() => reconcileOne(db, pipeline, pull))]));
      return (await Promise.all(pipelines.map((pipeline) => summaries.get(pipeline) ?? []))).flat();
    }
    // A store that is slow to list its buckets delays no other pipeline.
    const groups = await Promise.all([
      reconcileEach(configured.filter(isPipeline)),
      ...configured.filter(isPattern).map((pattern) => membersOf(db, pattern).then(reconcileEach)),
    ]);
    if (!isDry) await finishDeleted(db);
    return [...groups.flat(), ...failures];
  }
  return withDatabase(config, turn, { size: poolSize(configured), signal }).finally(forget);
}
