import { isDeepStrictEqual } from 'node:util';
import {
  acquireLease,
  awaitLease,
  fenced,
  holding,
  keepLease,
  LEASE_POLL_MS,
  type Lease,
  plannerLease,
  runLease,
} from '../../db/leases.js';
import { endInference, readPipeline } from '../../db/pipelines.js';
import { completeFirstListing, hadFirstListing } from '../../db/preexisting.js';
import { insertRanges, rangesLeft } from '../../db/ranges.js';
import {
  completeWindow,
  finishRun,
  insertFailure,
  insertRun,
  leadRun,
  readRun,
  scheduledRuns,
  supersedeRuns,
} from '../../db/runs.js';
import { forgetAgedWrites } from '../../db/young-writes.js';
import type { Job } from '../../engine/job.js';
import { planRanges } from '../../engine/partition.js';
import { inferRemovals } from '../../engine/removals.js';
import { gapFinder, removalScope, type ScheduledRun, scopeOfRun } from '../../engine/scheduled-run.js';
import { LISTING, readerOf } from '../../engine/sources.js';
import { walkRun } from '../../engine/walk.js';
import { FeedStalled, feedWatermark, type Pull } from '../../feed/watermark.js';
import { filterOf } from '../../model/filter.js';
import { RecentKeys } from '../../model/recent-keys.js';
import { listedScopeOf } from '../../model/scope.js';
import { type Agenda, type Plan, type PlannedRun, planRuns } from '../../model/window.js';
import { endsWithin, TaskGroup } from '../../support/concurrency.js';
import { pause } from '../../support/timing.js';

export interface TurnOptions {
  forceFull: boolean;
  pull: Pull;
}

/** A turn's part in one run. */
interface Share {
  /** As it was last read. */
  run: ScheduledRun;
  /** How many gaps it had before this turn. */
  gapsBefore: number;
  isSweep: boolean;
  isListing: boolean;
  /** The error that this turn met in the run, if any. */
  error?: string | undefined;
  /** The lease of a run whose window this turn checked. The lease is kept until the turn ends the run. */
  leading?: { lease: Lease; release(): Promise<void> };
}

/**
 * The listing half of a turn, for one pipeline. It continues the runs that earlier turns left, then starts a new run
 * because their windows are old, and spends the remaining time on the sweep. If a step is stuck, the next starts beside
 * it. Concurrent processes share each run's ranges, and one process leads the run.
 */
export class Detection {
  /** In the order in which they were taken up. */
  readonly shares: Share[] = [];
  /** The recent keys that full runs listed, if the prefix has dates. A windowed run would see only keys that fit them. */
  readonly recentKeys: RecentKeys;
  /** Why this turn could start no run: the error of a stalled feed. */
  stall: string | undefined;
  #feedWatermark: number | undefined;
  readonly #job: Job;
  readonly #forceFull: boolean;
  readonly #pull: Pull;
  readonly #beganAt: number;
  readonly #onFindingsDue: (share: Share) => void;
  readonly #work: TaskGroup;

  /** `beganAt` is on the database's clock. */
  constructor(job: Job, { forceFull, pull }: TurnOptions, beganAt: number, onFindingsDue: (share: Share) => void) {
    this.recentKeys = new RecentKeys(job.pipeline, job.store.http.clock.now());
    this.#job = job;
    this.#forceFull = forceFull;
    this.#pull = pull;
    this.#beganAt = beganAt;
    this.#onFindingsDue = onFindingsDue;
    this.#work = new TaskGroup(job.abort);
  }

  run(): Promise<void> {
    this.#work.add(this.#takeSteps());
    return this.#work.ended();
  }

  /** Whether this turn has had a window of its own checked, here or by another process. */
  get hasChecked(): boolean {
    return this.shares.some(
      ({ run }) => run.windowChecked && this.#isCurrent(run) && (run.kind === 'full' || !this.#forceFull),
    );
  }

  /** Ends the runs that this turn leads and that had only sending left. If `problem` is given, they end as failed. */
  async finish(problem: string | undefined): Promise<void> {
    for (const { run, error, leading } of this.shares)
      if (leading) await finishRun(this.#job.db, leading.lease, run.id, error ?? problem);
  }

  async release(): Promise<void> {
    await Promise.all(this.shares.map(({ leading }) => leading?.release()));
  }

  async #takeSteps(): Promise<void> {
    const runs = await this.#readRuns();
    for (const run of runs) if (run.state === 'sending') await this.#failIfAbandoned(run);
    const unfinished = runs.filter(({ state }) => state === 'running');
    const hasFull = unfinished.some(({ kind }) => kind === 'full');
    const isSweep =
      hasFull && (await this.#plan(runs)).sweepsAside ? ({ kind }: ScheduledRun) => kind === 'full' : () => false;

    await this.#step(
      unfinished.filter((run) => !isSweep(run)),
      false,
    );
    await this.#awaitFeed();
    await this.#step(await this.#ownRun('recent'), false);
    if (!this.#job.pipeline.datePrefix) return;
    await this.#step(unfinished.filter(isSweep), true);
    await this.#step(await this.#ownRun('sweep'), true);
  }

  /** A stalled feed only prevents new runs. Sending goes on, and so do earlier runs, whose windows the feed had read. */
  async #awaitFeed(): Promise<void> {
    try {
      this.#feedWatermark = await feedWatermark(this.#job, this.#pull);
    } catch (error) {
      if (!(error instanceof FeedStalled)) throw error;
      this.stall = error.message;
      await insertFailure(this.#job.db, this.#job.pipelineId, error.message);
    }
  }

  /** Works on the runs, and returns once they have ended or have made no progress for a while. */
  async #step(runs: ScheduledRun[], isSweep: boolean): Promise<void> {
    const { db, signal, patienceMs } = this.#job;
    if (signal.aborted) return;
    const fresh = runs.filter(({ id }) => !this.shares.some(({ run }) => run.id === id));
    const all = Promise.all(fresh.map((run) => this.#work.add(this.#seeThrough(run, isSweep))));
    const markOf = (now: ScheduledRun[]) => now.map(({ listed, removalsAfter }) => [listed, removalsAfter]);
    for (let before = fresh; !(await endsWithin(patienceMs, all)); ) {
      const now = await Promise.all(fresh.map(({ id }) => readRun<Plan>(db, id)));
      if (isDeepStrictEqual(markOf(now), markOf(before))) return;
      before = now;
    }
  }

  #readRuns(): Promise<ScheduledRun[]> {
    return scheduledRuns<Plan>(this.#job.db, this.#job.pipelineId, this.#beganAt);
  }

  #hasOurFilter({ plan }: ScheduledRun): boolean {
    return isDeepStrictEqual(plan.filter, filterOf(this.#job.pipeline));
  }

  /** Whether another process has just started or finished an equivalent run, so that this turn needs no new one. */
  #isCurrent(run: ScheduledRun): boolean {
    const wasShared = run.windowChecked && !run.inherited && this.shares.some((share) => share.run.id === run.id);
    return this.#hasOurFilter(run) && run.state !== 'cancelled' && (run.startedAt >= this.#beganAt || wasShared);
  }

  async #plan(runs: ScheduledRun[]): Promise<Agenda> {
    const { db, pipeline, pipelineId, store, scope } = this.#job;
    const isUnderWay = (run: ScheduledRun) =>
      run.state === 'running' && this.#hasOurFilter(run) && this.#beganAt - run.startedAt < pipeline.fullEvery;
    return planRuns(pipeline, {
      state: await readPipeline(db, pipelineId),
      scope,
      hadFirstListing: await hadFirstListing(db, pipelineId, listedScopeOf(scope)),
      storeNow: store.http.clock.now(),
      feedWatermark: this.#feedWatermark,
      forceFull: this.#forceFull,
      fullIsUnderWay: runs.some((run) => run.kind === 'full' && isUnderWay(run)),
    });
  }

  /** Starts the run that is due, unless another process has just started one that will do. */
  async #ownRun(which: 'recent' | 'sweep'): Promise<ScheduledRun[]> {
    const { db, pipeline, pipelineId, signal } = this.#job;
    const lease = !this.stall && (await awaitLease(db, plannerLease(pipelineId), pipeline.lease, signal));
    if (!lease) return [];
    return holding(db, lease, async () => {
      const runs = await this.#readRuns();
      const planned = (await this.#plan(runs))[which];
      const willDo = ({ kind, plan }: ScheduledRun) =>
        which === 'sweep' ? kind === 'full' : !plan.sweep && (kind === 'full' || planned?.kind === 'window');
      const known = [...this.shares.map(({ run }) => run), ...runs];
      const current = known.findLast((run) => this.#isCurrent(run) && willDo(run));
      if (current) return [current];
      return planned ? this.#start(planned, runs, lease) : [];
    });
  }

  /**
   * Two runs of a kind may be unfinished. The older run keeps its progress, however often it fails. The younger run
   * checks everything else afresh, and is replaced by a new run once only failing ranges are left of it.
   */
  async #start(planned: PlannedRun, runs: ScheduledRun[], lease: Lease): Promise<ScheduledRun[]> {
    const { db, pipelineId, signal } = this.#job;
    const stuck = runs.filter(({ kind, state }) => state === 'running' && kind === planned.kind);
    const [kept, younger] = stuck.filter((run) => this.#hasOurFilter(run));
    if (younger && (await rangesLeft(db, younger.id, this.#beganAt)).sound > 0) return [];
    const spans = await planRanges(this.#job, planned);
    if (signal.aborted) return [];
    return fenced(db, lease, async (tx) => {
      await supersedeRuns(
        tx,
        stuck.flatMap(({ id }) => (id === kept?.id ? [] : id)),
      );
      const run = await insertRun(tx, pipelineId, planned);
      await insertRanges(tx, run.id, spans);
      return [run];
    });
  }

  /** If a run is in the state `sending` and nobody holds its lease, its process was killed, so the run is marked failed. */
  async #failIfAbandoned({ id }: ScheduledRun): Promise<void> {
    const { db, pipeline } = this.#job;
    const lease = await acquireLease(db, runLease(id), pipeline.lease);
    if (lease)
      await holding(db, lease, () => finishRun(db, lease, id, 'it did not finish sending; a later run took over'));
  }

  /** Leads the run if nobody does, and otherwise lists some of its ranges until its leader ends or dies. */
  async #seeThrough(run: ScheduledRun, isSweep: boolean): Promise<void> {
    const job = this.#job;
    const { db, pipeline, signal } = job;
    const gapsBefore = run.startedAt >= this.#beganAt ? 0 : run.gaps;
    const share: Share = { run, gapsBefore, isSweep, isListing: true };
    this.shares.push(share);
    const findGaps = gapFinder(job, run, this.#beganAt);
    const list = (onlyHelps: boolean) =>
      walkRun(
        job,
        readerOf(job, LISTING, run.plan.filter),
        { runId: run.id, turnBeganAt: this.#beganAt, onlyHelps },
        (page, save) => {
          if (pipeline.datePrefix && run.kind === 'full') this.recentKeys.add(page.writes);
          return findGaps(page, save);
        },
      );

    while (share.run.state === 'running' && !signal.aborted) {
      const lease = await leadRun(db, run.id, this.#beganAt, pipeline.lease);
      if (lease) {
        // The turn that led this run has ended or was killed, so the run's earlier findings are now due.
        if (run.startedAt < this.#beganAt) this.#onFindingsDue(share);
        await this.#lead(share, lease, list);
        break;
      }
      share.error = (await list(true)).error ?? undefined;
      await pause(LEASE_POLL_MS, signal);
      share.run = await readRun(db, run.id);
    }
    share.isListing = false;
    this.#onFindingsDue(share);
  }

  /** Completes a run that has listed all its ranges and checked the unlisted keys for removals. */
  async #complete(run: ScheduledRun, lease: Lease): Promise<void> {
    const job = this.#job;
    const { db, pipeline, pipelineId, store } = job;
    // If the rules changed during the run, its pages noted different scopes, so the first listing stays incomplete.
    const listed = listedScopeOf(scopeOfRun(job, run));
    if (isDeepStrictEqual(run.plan.firstListing, listed))
      await fenced(db, lease, (tx) => completeFirstListing(tx, pipelineId, listed));
    await forgetAgedWrites(db, pipelineId, run);
    const listedAll = run.kind === 'full' || !pipeline.datePrefix;
    if (listedAll && job.infersRemovals && store.versioning !== 'off' && removalScope(job, run))
      await endInference(db, pipelineId);
    await completeWindow(db, lease, pipelineId, run);
  }

  async #lead(share: Share, lease: Lease, list: (onlyHelps: boolean) => ReturnType<typeof walkRun>): Promise<void> {
    const { db, pipelineId } = this.#job;
    const { id } = share.run;
    const release = keepLease(db, lease);
    try {
      share.run = await readRun(db, id);
      if (share.run.state !== 'running') return;
      const listing = await list(false);
      // A run that was cancelled meanwhile also has no ranges left, so its state is checked too.
      const isListed = listing.isWhole && (await readRun(db, id)).state === 'running';
      const { isWhole, error } = isListed ? await inferRemovals(this.#job, share.run, lease, this.#beganAt) : listing;
      if (isWhole) await this.#complete(share.run, lease);
      const run = await readRun<Plan>(db, id);
      share.run = run;
      share.error = run.state === 'cancelled' ? undefined : (error ?? undefined);
      if (run.state === 'sending') share.leading = { lease, release };
      else if (error && run.state === 'running')
        await fenced(db, lease, (tx) => insertFailure(tx, pipelineId, error, run));
    } finally {
      if (!share.leading) await release();
    }
  }
}
