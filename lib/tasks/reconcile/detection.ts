import { acquireLease, holding, keepLease, type Lease, runLease } from '../../db/leases.js';
import { readPipeline } from '../../db/pipelines.js';
import { hasListedItsShare, type Priority, type Queue, type RangesLeft, rangesLeft } from '../../db/ranges.js';
import { finishRun, interruptIdleRuns, logFailedAttempt, readRun } from '../../db/runs.js';
import type { Job } from '../../engine/job.js';
import { workOnLastRange } from '../../engine/last-range.js';
import { type LeasedRange, type Visit, workThrough } from '../../engine/range-queue.js';
import { gapFinder, type ScheduledRun } from '../../engine/scheduled-run.js';
import { listingOf, readerOf } from '../../engine/sources.js';
import { FeedStalled, feedWatermark, type Pull } from '../../feed/watermark.js';
import { RecentKeys } from '../../model/recent-keys.js';
import type { Plan } from '../../model/window.js';
import { endsWithin, TaskGroup } from '../../support/concurrency.js';
import { problemOf } from '../../support/errors.js';
import type { Problem } from '../../support/problem.js';
import { Planner } from './planner.js';

export interface TurnOptions {
  forceFull: boolean;
  pull: Pull;
}

/** A run that this turn has worked on, or waited for. */
export interface RunOfTurn {
  /** As it was last read. */
  run: ScheduledRun;
  isSweep: boolean;
  /** How many gaps it had before this turn. */
  gapsBefore: number;
  /** What failed in it during this turn. */
  problem?: Problem | undefined;
  /** Set if this process closed its window, and so must end it after sending. */
  closed?: { lease: Lease; release(): Promise<void> };
}

/** The listing half of a turn, for one pipeline. It queues the runs that are due, and works through the queue of ranges. */
export class Detection {
  /** The recent keys that full runs listed, if the prefix has a time. A windowed run would see only keys that fit them. */
  readonly recentKeys: RecentKeys;
  readonly #runs = new Map<number, RunOfTurn>();
  readonly #job: Job;
  readonly #pull: Pull;
  readonly #turnBeganAt: number;
  readonly #planner: Planner;
  readonly #onFindingsDue: () => void;
  readonly #tasks: TaskGroup;
  #feedStall: Problem | undefined;

  /** `turnBeganAt` is on the database's clock. `onFindingsDue` is called when a run's gaps no longer wait for its listing. */
  constructor(job: Job, { forceFull, pull }: TurnOptions, turnBeganAt: number, onFindingsDue: () => void) {
    this.recentKeys = new RecentKeys(job.pipeline, job.store.http.clock.now());
    this.#job = job;
    this.#pull = pull;
    this.#turnBeganAt = turnBeganAt;
    this.#planner = new Planner(job, forceFull, turnBeganAt);
    this.#onFindingsDue = onFindingsDue;
    this.#tasks = new TaskGroup(job.abort);
  }

  /** In the order in which they were taken up. */
  get runs(): RunOfTurn[] {
    return [...this.#runs.values()];
  }

  /** The first thing that kept this turn from listing all that it should. */
  get problem(): Problem | undefined {
    return this.runs.find(({ problem }) => problem)?.problem ?? this.#feedStall;
  }

  /** Whether a window that is as recent as this turn has been checked, here or by another process. */
  get hasChecked(): boolean {
    return this.runs.some(({ run }) => run.windowChecked && this.#planner.suffices(run));
  }

  async run(): Promise<void> {
    this.#tasks.add(this.#takeSteps());
    try {
      await this.#tasks.ended();
    } catch (error) {
      // If this fails too, a later turn finds that nobody works on the runs.
      await interruptIdleRuns(this.#job.db, [...this.#runs.keys()]).catch(() => {});
      throw error;
    }
  }

  /** Ends the runs whose windows this process closed. With `sendingProblem` they end as failed. */
  async finish(sendingProblem: Problem | undefined): Promise<void> {
    for (const { run, problem, closed } of this.runs)
      if (closed) await finishRun(this.#job.db, closed.lease, run.id, problem ?? sendingProblem);
  }

  async release(): Promise<void> {
    await Promise.all(this.runs.map(({ closed }) => closed?.release()));
  }

  /** What earlier turns left goes first, so that a new run's window ends as late as it can. */
  async #takeSteps(): Promise<void> {
    const earlier = await this.#planner.readRuns();
    for (const run of earlier) if (run.state === 'sending') await this.#failIfAbandoned(run);
    await this.#planner.deferFullRuns(earlier);
    const unfinished = earlier.filter(({ state }) => state === 'running');
    await this.#interruptAbandoned(unfinished);

    if (unfinished.length > 0) await this.#workOnLeftovers('recent');
    await this.#readFeed();
    await this.#workOnNewRun('recent');
    if (unfinished.some(({ kind }) => kind === 'full')) await this.#workOnLeftovers('sweep');
    if (this.#job.pipeline.layout) await this.#workOnNewRun('sweep');
  }

  /** A run that is `sending` while nobody holds its lease was left by a process that was killed. */
  async #failIfAbandoned({ id }: ScheduledRun): Promise<void> {
    const { db, pipeline } = this.#job;
    const lease = await acquireLease(db, runLease(id), pipeline.lease);
    const problem = { code: 'error', text: 'it did not finish sending; a later run took over' } as const;
    if (lease) await holding(db, lease, () => finishRun(db, lease, id, problem));
  }

  /** A process that was killed between two ranges leaves no lease to expire. A young run may just not have been taken up yet. */
  async #interruptAbandoned(unfinished: ScheduledRun[]): Promise<void> {
    const { db, pipeline } = this.#job;
    const old = unfinished
      .filter(({ startedAt }) => startedAt < this.#turnBeganAt - pipeline.lease)
      .map(({ id }) => id);
    if (await interruptIdleRuns(db, old, this.#turnBeganAt)) this.#onFindingsDue();
  }

  /** A stalled feed only prevents new runs. Sending goes on, and so do earlier runs, whose windows the feed had read. */
  async #readFeed(): Promise<void> {
    try {
      this.#planner.feedWatermark = await feedWatermark(this.#job, this.#pull);
    } catch (error) {
      if (!(error instanceof FeedStalled)) throw error;
      this.#feedStall = problemOf(error);
      await logFailedAttempt(this.#job.db, this.#job.pipelineId, this.#feedStall);
    }
  }

  async #workOnLeftovers(priority: Priority): Promise<void> {
    const { db, pipelineId } = this.#job;
    const left = await rangesLeft(db, { pipelineId, downTo: priority }, this.#turnBeganAt);
    const untouched = left.filter(({ runId }) => !this.#runs.has(runId));
    for (const { runId, isSweep } of untouched) this.#takeUp(await readRun(db, runId), isSweep);
    if (untouched.length > 0) await this.#workWhileItAdvances(priority);
  }

  async #workOnNewRun(priority: Priority): Promise<void> {
    const run = !this.#feedStall && (await this.#planner.ensureRun(priority, [...this.#runs.keys()]));
    if (!run || this.#runs.has(run.id)) return;
    this.#takeUp(run, priority === 'sweep');
    await this.#workWhileItAdvances(priority, run.id);
  }

  #takeUp(run: ScheduledRun, isSweep: boolean): RunOfTurn {
    const gapsBefore = run.startedAt >= this.#turnBeganAt ? 0 : run.gaps;
    const taken = this.#runs.get(run.id) ?? { run, isSweep, gapsBefore };
    this.#runs.set(run.id, taken);
    return taken;
  }

  /** If no range makes progress for a while, it returns and leaves the workers running, so that the next step can begin. */
  async #workWhileItAdvances(priority: Priority, first?: number): Promise<void> {
    const { db, pipelineId, signal, patienceMs } = this.#job;
    if (signal.aborted) return;
    const queue = { pipelineId, downTo: priority, first };
    const readProgress = async () =>
      (await rangesLeft(db, queue, this.#turnBeganAt)).map(({ runId, progress }) => `${runId} ${progress}`).join();
    let before = await readProgress();
    const working = this.#tasks.add(this.#workThrough(queue));
    while (!(await endsWithin(patienceMs, working))) {
      const now = await readProgress();
      if (now === before) return;
      before = now;
    }
  }

  async #workThrough(queue: Queue): Promise<void> {
    await workThrough(this.#job, queue, {
      turnBeganAt: this.#turnBeganAt,
      processRange: (range) => this.#processRange(range),
      onRescue: this.#onFindingsDue,
      onLeave: (left) => this.#leave(left),
    });
    for (const run of await this.#planner.readRuns([...this.#runs.keys()])) {
      const taken = this.#runs.get(run.id);
      if (taken) taken.run = run;
      if (await this.#mustRest(run)) await this.#leave({ runId: run.id, problem: null });
    }
  }

  async #processRange(range: LeasedRange): Promise<void> {
    const job = this.#job;
    // Another process may have queued this run a moment ago.
    const taken = this.#runs.get(range.runId) ?? (await this.#takeUpQueued(range.runId));
    const { run } = taken;
    if (range.isLast) {
      const { runLease: lease, problem } = await workOnLastRange(job, run, range, this.#turnBeganAt);
      if (!lease) return;
      taken.closed = { lease, release: keepLease(job.db, lease) };
      taken.problem ??= problem;
      return this.#noteFindingsDue(taken);
    }
    const findGaps = gapFinder(job, await this.#upToWatermark(run), this.#turnBeganAt);
    const visit: Visit = (page, save) => {
      if (job.pipeline.layout && run.kind === 'full') this.recentKeys.add(page.writes);
      return findGaps(page, save);
    };
    await range.list(readerOf(job, listingOf(run.plan), run.plan.filter), visit, () => this.#mustRest(run));
  }

  async #mustRest({ id, plan, state }: ScheduledRun): Promise<boolean> {
    return plan.pace !== undefined && state === 'running' && hasListedItsShare(this.#job.db, id, this.#turnBeganAt);
  }

  /** A paced sweep reaches a key hours after it began. If it passed over what was written meanwhile, that would wait a day more. */
  async #upToWatermark(run: ScheduledRun): Promise<ScheduledRun> {
    if (!run.plan.pace) return run;
    const { db, pipeline, pipelineId, store } = this.#job;
    const { watermark } = await readPipeline(db, pipelineId);
    return { ...run, to: Math.max(run.to, Math.min(watermark ?? run.to, store.http.clock.now() - pipeline.grace)) };
  }

  async #takeUpQueued(runId: number): Promise<RunOfTurn> {
    const run = await readRun<Plan>(this.#job.db, runId);
    return this.#takeUp(run, run.plan.sweep === true);
  }

  /** Leaves an unfinished run to a later turn. */
  async #leave({ runId, problem }: Pick<RangesLeft, 'runId' | 'problem'>): Promise<void> {
    const { db, pipelineId } = this.#job;
    const taken = this.#runs.get(runId);
    if (!taken) return;
    await interruptIdleRuns(db, [runId]);
    this.#noteFindingsDue(taken);
    if (!problem || taken.problem) return;
    taken.problem = problem;
    await logFailedAttempt(db, pipelineId, problem, taken.run);
  }

  /** If the turn is ending, a sweep's findings are left for the next turn to send. */
  #noteFindingsDue({ isSweep }: RunOfTurn): void {
    if (!(isSweep && this.#job.signal.aborted)) this.#onFindingsDue();
  }
}
