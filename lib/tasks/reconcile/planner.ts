import { isDeepStrictEqual } from 'node:util';
import { awaitLease, fenced, holding, type Lease, plannerLease } from '../../db/leases.js';
import { readPipeline } from '../../db/pipelines.js';
import { hadFirstListing } from '../../db/preexisting.js';
import { deferRanges, insertRanges, type Priority, rangesLeft } from '../../db/ranges.js';
import { insertRun, scheduledRuns, supersedeRuns } from '../../db/runs.js';
import type { Job } from '../../engine/job.js';
import { planRanges } from '../../engine/partition.js';
import type { ScheduledRun } from '../../engine/scheduled-run.js';
import { filterOf } from '../../model/filter.js';
import { listedScopeOf } from '../../model/scope.js';
import { type Plan, type PlannedRun, planRuns, type RunsToStart } from '../../model/window.js';

/** Decides which runs one turn needs, and queues their ranges. */
export class Planner {
  /** On the store's clock: how far the feed has been read. */
  feedWatermark: number | undefined;
  readonly #job: Job;
  readonly #forceFull: boolean;
  readonly #turnBeganAt: number;

  /** `turnBeganAt` is on the database's clock. */
  constructor(job: Job, forceFull: boolean, turnBeganAt: number) {
    this.#job = job;
    this.#forceFull = forceFull;
    this.#turnBeganAt = turnBeganAt;
  }

  /** The pipeline's runs that are unfinished, that began during this turn, or that are among `ids`. Oldest first. */
  readRuns(ids: number[] = []): Promise<ScheduledRun[]> {
    return scheduledRuns<Plan>(this.#job.db, this.#job.pipelineId, this.#turnBeganAt, ids);
  }

  /**
   * Whether a run is as good as one that this turn would start. That is so if it began during this turn. It is also so if this
   * turn took part in it, and it was never interrupted: pods that start a moment apart then share one run.
   */
  #isCurrent(run: ScheduledRun, tookPart: boolean): boolean {
    const wasShared = tookPart && run.windowChecked && !run.wasInterrupted;
    return this.#hasOurFilter(run) && run.state !== 'cancelled' && (run.startedAt >= this.#turnBeganAt || wasShared);
  }

  /** Whether a run that this turn took part in is, once its window is checked, all that the turn was asked for. */
  suffices(run: ScheduledRun): boolean {
    return this.#isCurrent(run, true) && (run.kind === 'full' || !this.#forceFull);
  }

  /** An unfinished full run becomes a sweep once windowed runs list fewer keys, as when dates were added to the prefix. */
  async deferFullRuns(runs: ScheduledRun[]): Promise<void> {
    const full = runs.filter(({ kind, state, plan }) => state === 'running' && kind === 'full' && !plan.sweep);
    if (full.length === 0 || !(await this.#runsToStart(runs)).sweepsAside) return;
    for (const { id } of full) await deferRanges(this.#job.db, id);
  }

  /**
   * Starts the run of this priority that is due, unless a current one will do. `known` are the runs that the turn has taken
   * part in. Returns that run, or undefined if there is none.
   */
  async ensureRun(priority: Priority, known: number[]): Promise<ScheduledRun | undefined> {
    const { db, pipeline, pipelineId, signal } = this.#job;
    const lease = await awaitLease(db, plannerLease(pipelineId), pipeline.lease, signal);
    if (!lease) return undefined;
    return holding(db, lease, async () => {
      const runs = await this.readRuns(known);
      const planned = (await this.#runsToStart(runs))[priority];
      const willDo = ({ kind, plan }: ScheduledRun) =>
        priority === 'sweep' ? kind === 'full' : !plan.sweep && (kind === 'full' || planned?.kind === 'window');
      const current = runs.findLast((run) => this.#isCurrent(run, known.includes(run.id)) && willDo(run));
      return current ?? (planned && this.#start(planned, priority, runs, lease));
    });
  }

  #hasOurFilter({ plan }: ScheduledRun): boolean {
    return isDeepStrictEqual(plan.filter, filterOf(this.#job.pipeline));
  }

  async #runsToStart(runs: ScheduledRun[]): Promise<RunsToStart> {
    const { db, pipeline, pipelineId, store, scope } = this.#job;
    const wasListed = await hadFirstListing(db, pipelineId, listedScopeOf(scope));
    // The first listing of a wider rule's keys does not wait for a paced sweep to end.
    const isUnderWay = (run: ScheduledRun) =>
      run.state === 'running' &&
      (wasListed || !run.plan.pace) &&
      this.#hasOurFilter(run) &&
      this.#turnBeganAt - run.startedAt < pipeline.fullEvery;
    return planRuns(pipeline, {
      state: await readPipeline(db, pipelineId),
      scope,
      hadFirstListing: wasListed,
      storeNow: store.http.clock.now(),
      feedWatermark: this.feedWatermark,
      forceFull: this.#forceFull,
      fullIsUnderWay: runs.some((run) => run.kind === 'full' && isUnderWay(run)),
    });
  }

  /**
   * At most two runs of a kind are unfinished. The first keeps its progress, however often a range of it fails. The second
   * checks all other keys afresh, and a new run replaces it once only failing ranges are left of it.
   */
  async #start(planned: PlannedRun, priority: Priority, runs: ScheduledRun[], lease: Lease) {
    const { db, pipelineId, signal } = this.#job;
    const unfinished = runs.filter(({ kind, state }) => state === 'running' && kind === planned.kind);
    const [first, second] = unfinished.filter((run) => this.#hasOurFilter(run));
    if (second) {
      const [left] = await rangesLeft(db, { runId: second.id }, this.#turnBeganAt);
      if (left && left.sound > 0) return undefined;
    }
    const spans = await planRanges(this.#job, planned);
    if (signal.aborted) return undefined;
    const replaced = unfinished.filter((run) => run !== first).map(({ id }) => id);
    return fenced(db, lease, async (tx) => {
      await supersedeRuns(tx, replaced);
      const run = await insertRun(tx, pipelineId, planned);
      await insertRanges(tx, run.id, spans, priority);
      return run;
    });
  }
}
