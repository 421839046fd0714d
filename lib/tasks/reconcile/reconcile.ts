import { allPipelines } from '../../config/load.js';
import { isMemberOf, isPattern, isPipeline } from '../../config/patterns.js';
import type { Config, Pattern, Pipeline } from '../../config/pipeline.js';
import { requireSink } from '../../config/sinks.js';
import { type Database, withDatabase } from '../../db/database.js';
import { ensureSchema } from '../../db/migrations.js';
import { registeredMembers } from '../../db/patterns.js';
import { endMembership, findPipeline, orderOfTurn } from '../../db/pipelines.js';
import { logFailedAttempt } from '../../db/runs.js';
import { pipelinesWithUnsent } from '../../db/unsent-events.js';
import { type Bounds, boundsOf, type Meter, pipelineLimit, poolSize } from '../../engine/job.js';
import { type Opening, withJob } from '../../engine/open-job.js';
import { sendUnsentOfDeleted } from '../../feed/relay/unsent.js';
import { type Pull, pullFor } from '../../feed/watermark.js';
import { discoverBuckets, provesDeleted } from '../../pipelines/discover.js';
import { controllerUnder } from '../../support/concurrency.js';
import { formatDuration } from '../../support/duration.js';
import { Failure, problemOf, Stopped } from '../../support/errors.js';
import { LONGEST_TIMER_MS } from '../../support/timing.js';
import { dryRun } from './dry-run.js';
import { blankOutcome, failureOf, type Outcome, type RunOptions, TimeIsUp } from './summary.js';
import { takeTurn } from './turn.js';

/**
 * Records a turn that failed before it had a run, so that dashboards show it. If Postgres is down and this write fails
 * too, the ageing watermark shows the problem.
 */
async function noteEarlyFailure(db: Database, pipeline: Pipeline, error: unknown): Promise<void> {
  const known = await findPipeline(db, pipeline);
  if (!known) return;
  if (!pipeline.pattern) await endMembership(db, known.id);
  await logFailedAttempt(db, known.id, problemOf(error));
}

async function reconcilePipeline(
  db: Database,
  pipeline: Pipeline,
  { full = false, dryRun: isDry = false }: RunOptions,
  bounds: Omit<Opening, 'register'>,
  pull: Pull,
): Promise<Outcome> {
  try {
    bounds.signal.throwIfAborted();
    if (pipeline.feed === 'sink' || (!isDry && pipeline.mode === 'repair')) requireSink(pipeline.name, pipeline.sink);
    return await withJob(db, pipeline, { ...bounds, register: !isDry }, (job) =>
      isDry ? dryRun(job, full) : takeTurn(job, { forceFull: full, pull }),
    );
  } catch (error) {
    if (!isDry && !(error instanceof Stopped)) await noteEarlyFailure(db, pipeline, error).catch(() => {});
    return { ...blankOutcome(pipeline, isDry), ...failureOf(error) };
  }
}

/** Runs `work` with a signal that aborts when the caller asks, or at the time limit. */
export async function withTimeLimit<T>(
  { timeLimit }: Config,
  { signal, dryRun: isDry }: RunOptions,
  work: (end: AbortSignal) => Promise<T>,
): Promise<T> {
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
  try {
    return await work(end.signal);
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener('abort', stop);
  }
}

/** What a process is working on. When its turns overlap, a later turn skips what an earlier one has not finished. */
export class Busy {
  readonly #names = new Set<string | symbol>();

  /** Gives undefined, and does nothing, while earlier work of this name goes on. */
  async unlessBusy<T>(name: string | symbol, work: () => Promise<T>): Promise<T | undefined> {
    if (this.#names.has(name)) return undefined;
    this.#names.add(name);
    return work().finally(() => this.#names.delete(name));
  }
}

const PREPARING = Symbol();
const SENDING_OF_DELETED = Symbol();

/** Sends what the relay has stored for the buckets that were deleted, and gives the failures. */
async function finishDeleted(db: Database, config: Config, signal: AbortSignal): Promise<Outcome[]> {
  const deleted = (await registeredMembers(db, allPipelines(config))).filter(({ isDeleted }) => isDeleted);
  const waiting = deleted.length > 0 ? await pipelinesWithUnsent(db) : undefined;
  const failures: Outcome[] = [];
  for (const { pipeline } of deleted.filter((member) => waiting?.has(member.pipeline.name))) {
    const problem = await sendUnsentOfDeleted(db, pipeline, signal);
    if (problem) failures.push({ ...blankOutcome(pipeline, false), ...failureOf(new Failure(problem)) });
  }
  return failures;
}

type Shared = Pick<Bounds, 'signal'> & { busy: Busy; meter: Meter | undefined; spareListers?: Bounds['spareListers'] };

/**
 * One turn of every pipeline that is not busy. One that fails or hangs delays no other: its outcome says so. Undefined if
 * all were busy.
 */
export async function takeTurns(
  db: Database,
  config: Config,
  options: RunOptions,
  { signal, meter, busy, spareListers }: Shared,
): Promise<Outcome[] | undefined> {
  const configured = allPipelines(config);
  const usual = boundsOf(configured, signal, meter);
  // A short time limit shortens the wait for a stuck step, so that each of the turn's steps still gets to start.
  const patienceMs = Math.min(usual.patienceMs, (config.timeLimit ?? Infinity) / 8);
  const bounds = { ...usual, patienceMs, spareListers: spareListers ?? usual.spareListers };
  const isDry = options.dryRun ?? false;

  const order = await busy.unlessBusy(PREPARING, () => ensureSchema(db, config, isDry).then(() => orderOfTurn(db)));
  if (!order) return undefined;
  const places = new Map(order.map((name, place) => [name, place]));
  const placeOf = ({ name }: Pipeline) => places.get(name) ?? -1;
  const pull = pullFor(db, config, bounds);
  const failures: Outcome[] = [];
  const unlisted = new Set<Pattern>();
  const createdAt = new Map<Pipeline, number | undefined>();

  async function membersOf(pattern: Pattern): Promise<Pipeline[]> {
    const { members, buckets, error } = await discoverBuckets(db, pattern, bounds, isDry);
    for (const member of members) createdAt.set(member, buckets?.get(member.bucket) ?? undefined);
    if (error) {
      failures.push({ ...blankOutcome(pattern, isDry), ...failureOf(error) });
      unlisted.add(pattern);
    }
    return members;
  }

  /** A member whose bucket was deleted has no outcome. */
  async function reconcileOne(pipeline: Pipeline): Promise<Outcome[]> {
    const opening = { ...bounds, configured: config.configured, bucketCreatedAt: createdAt.get(pipeline) };
    const outcome = await reconcilePipeline(db, pipeline, options, opening, pull);
    const pattern = outcome.ok ? undefined : configured.filter(isPattern).find((each) => isMemberOf(pipeline, each));
    if (!pattern || unlisted.has(pattern)) return [outcome];
    return (await provesDeleted(db, pipeline, bounds, isDry)) ? [] : [outcome];
  }

  /** In the order of `pipelines`, with undefined for each that was busy. */
  function reconcileEach(pipelines: Pipeline[]): Promise<(Outcome[] | undefined)[]> {
    const limit = pipelineLimit(pipelines.length, config.timeLimit);
    const start = (pipeline: Pipeline) => busy.unlessBusy(pipeline.name, () => limit(() => reconcileOne(pipeline)));
    const started = new Map(pipelines.toSorted((a, b) => placeOf(a) - placeOf(b)).map((each) => [each, start(each)]));
    return Promise.all(pipelines.map((pipeline) => started.get(pipeline)));
  }

  async function reconcileMembers(pattern: Pattern): Promise<(Outcome[] | undefined)[]> {
    const members = await busy.unlessBusy(pattern.name, () => membersOf(pattern));
    return members ? reconcileEach(members) : [undefined];
  }

  // A store that is slow to list its buckets delays no other pipeline.
  const groups = [reconcileEach(configured.filter(isPipeline)), ...configured.filter(isPattern).map(reconcileMembers)];
  const results = (await Promise.all(groups)).flat();
  const ofDeleted = isDry ? [] : await busy.unlessBusy(SENDING_OF_DELETED, () => finishDeleted(db, config, signal));
  const outcomes = [...results.flatMap((result) => result ?? []), ...failures, ...(ofDeleted ?? [])];
  return outcomes.length === 0 && results.includes(undefined) ? undefined : outcomes;
}

/** One turn of every configured pipeline, with a pool of its own. */
export async function reconcileAll(config: Config, options: RunOptions, meter?: Meter): Promise<Outcome[]> {
  const size = poolSize(allPipelines(config));
  const outcomes = await withTimeLimit(config, options, (signal) =>
    withDatabase(config, (db) => takeTurns(db, config, options, { signal, meter, busy: new Busy() }), { size, signal }),
  );
  return outcomes ?? [];
}
