import pLimit from 'p-limit';
import { queueReplay } from '../../db/backfills.js';
import { type Database, transaction } from '../../db/database.js';
import { findingOf, openGaps } from '../../db/findings.js';
import { awaitLease, fenced, holding, LEASE_POLL_MS, type Lease, renewLease, runLease } from '../../db/leases.js';
import { logAction, type Operator } from '../../db/operator-actions.js';
import { countUnsentOfBackfill, Outbox } from '../../db/outbox.js';
import { insertRanges } from '../../db/ranges.js';
import { retryPolicyOf } from '../../db/resends.js';
import { addToRun, finishRun, insertRun, type Run, readRun } from '../../db/runs.js';
import { Drain } from '../../engine/drain.js';
import { Gate } from '../../engine/gate.js';
import type { Job } from '../../engine/job.js';
import { type Visit, workThrough } from '../../engine/range-queue.js';
import { readerOf } from '../../engine/sources.js';
import { confirmSentGaps } from '../../engine/table/ask.js';
import type { Tally } from '../../engine/tally.js';
import type { Write } from '../../model/types.js';
import { TaskGroup } from '../../support/concurrency.js';
import { formatDuration } from '../../support/duration.js';
import { Failure, Stopped } from '../../support/errors.js';
import type { Problem } from '../../support/problem.js';
import { describeProblem } from '../../support/problem-text.js';
import { count } from '../../support/text.js';
import { pause } from '../../support/timing.js';
import { type BackfillPlan, type Preview, selectWrites } from './plan.js';

/** `expected` is the preview's count. */
export type BackfillRun = Run<BackfillPlan & { expected: number }>;

/** If another process still holds the lease this long after it would have expired, that process must be alive. */
const LEASE_SLACK_MS = 2000;
const LEAST_SLICE = 10;

export async function startBackfill(
  job: Job,
  wanted: BackfillPlan,
  { toSend: expected, partitions }: Preview,
  operator: Operator,
): Promise<BackfillRun> {
  const plan = { ...wanted, expected };
  const { from, to, force, prefix } = plan;
  return transaction(job.db, async (tx) => {
    const run = await insertRun(tx, job.pipelineId, { kind: 'backfill', from, to, plan });
    await insertRanges(tx, run.id, partitions);
    const scope = { from: from === null ? null : new Date(from), to: new Date(to), prefix };
    await logAction(tx, job.pipelineId, 'backfill', operator, { run: run.id, ...scope, force, expected });
    return run;
  });
}

export interface BackfillOutcome {
  /** Still `running` when it stopped early, and can be resumed. */
  run: Omit<Run, 'plan'>;
  /** Why it stopped early. */
  stoppedBecause?: string;
}

/** One process's work on a new or stopped backfill. It takes no lease of the scheduled job, and moves no watermark. */
export class BackfillWork {
  readonly #job: Job;
  readonly #run: BackfillRun;
  readonly #rate: number | undefined;
  /** A replay stores no gap, so this callback is the only report of a key that could not be sent. */
  readonly #onFailure: (key: string, problem: Problem) => void;
  #drain: Drain | undefined;
  waitsForConsumer = false;

  constructor(
    job: Job,
    run: BackfillRun,
    rate: number | undefined,
    onFailure: (key: string, problem: Problem) => void,
  ) {
    this.#job = job;
    this.#run = run;
    this.#rate = rate ?? run.plan.rate;
    this.#onFailure = onFailure;
  }

  /** This process's share so far. */
  get tally(): Tally | undefined {
    return this.#drain?.tally;
  }

  async run(): Promise<BackfillOutcome> {
    const { db, pipeline, signal } = this.#job;
    const { id } = this.#run;
    try {
      const patience = AbortSignal.timeout(pipeline.lease + LEASE_SLACK_MS);
      const lease = await awaitLease(db, runLease(id), pipeline.lease, signal, patience);
      signal.throwIfAborted();
      if (!lease) throw new Failure('another process is working on it');
      await holding(db, lease, () => this.#listAndSend(lease));
      return { run: await readRun(db, id) };
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      return {
        run: await readRun(db, id),
        stoppedBecause: error instanceof Stopped ? 'it got a signal' : error.message,
      };
    }
  }

  async #listAndSend(lease: Lease): Promise<void> {
    const job = this.#job;
    const { db, pipeline, pipelineId } = job;
    const { id, plan } = this.#run;
    // It may have been cancelled, or finished by the process that we waited for.
    if ((await readRun(db, id)).state !== 'running') return;
    const policy = await retryPolicyOf(db, pipelineId, pipeline);
    // Half of maxUnconfirmed is left to the scheduled repairs.
    const waitsForRecord = pipeline.confirm === 'consumer' && !plan.force;
    const gate = new Gate(job, {
      rate: this.#rate,
      maxUnconfirmed: waitsForRecord ? Math.ceil(pipeline.maxUnconfirmed / 2) : undefined,
    });
    const drain = new Drain(job, {
      outbox: new Outbox(db, policy, { role: plan.force ? 'replay' : 'backfill', runId: id }),
      gate,
      count: (tx, { sent, refused }) => addToRun(tx, id, { sent, givenUp: plan.force ? refused : 0 }),
      ...(plan.force && { onFailure: this.#onFailure }),
    });
    this.#drain = drain;

    const both = new TaskGroup(job.abort);
    const read = readerOf(job, plan.source, plan.filter, { isFinal: true });
    const { turnBeganAt } = policy;
    const visit = this.#feeder(lease, drain, turnBeganAt);
    const walking = workThrough(job, { runId: id }, { turnBeganAt, processRange: (range) => range.list(read, visit) });
    both.add(walking.finally(() => drain.close()));
    both.add(drain.run((work) => this.#sendOrHalt(lease, gate, work)));
    await both.ended();
    job.signal.throwIfAborted();
    const [left] = await walking;
    if (left?.problem) throw new Failure(left.problem);
    await finishRun(db, lease, id, await this.#shortfall(drain.tally));
  }

  /**
   * Opens gaps no faster than the drain sends them, a minute's worth at a time, since gaps that wait long make the
   * pipeline unhealthy.
   */
  #feeder(lease: Lease, drain: Drain, turnBeganAt: number): Visit {
    const { db, pipelineId, store, signal } = this.#job;
    const { id: runId, plan } = this.#run;
    const sliceSize = Math.max(LEAST_SLICE, Math.ceil((this.#rate ?? Infinity) * 60));
    const inTurn = pLimit(1);
    const feed = (commit: () => Promise<unknown>) =>
      inTurn(async () => {
        await drain.caughtUp();
        signal.throwIfAborted();
        await commit();
        drain.wake();
      });
    async function commitGaps(tx: Database, writes: Write[], unproven: Set<Write>, givenUp = 0): Promise<void> {
      const now = store.http.clock.now();
      const findings = writes.map((write) =>
        Object.assign(findingOf(write, 'backfill', now - write.writtenAt, false), {
          isAnnouncement: unproven.has(write),
        }),
      );
      const added = await openGaps(tx, { pipelineId, runId, turnBeganAt }, findings);
      if (added.length + givenUp > 0) await addToRun(tx, runId, { gaps: added.length, givenUp });
    }

    return async ({ writes, unusable = [] }, save) => {
      const { checked, due, unproven } = await selectWrites(this.#job, plan, writes);
      const counts = { listed: writes.length, checked, beforeCoverage: 0 };
      const givenUp = unusable.filter(({ why }) => why === 'cannot be read').length;
      if (due.length + givenUp === 0) return save(counts);
      while (!plan.force && due.length > sliceSize) {
        const slice = due.splice(0, sliceSize);
        await feed(() => fenced(db, lease, (tx) => commitGaps(tx, slice, unproven)));
      }
      // This commit uses the range's lease. Under the run's lease it would block the drain's commits.
      await feed(() =>
        save(counts, async (tx) => {
          if (plan.force) await queueReplay(tx, pipelineId, runId, due);
          await commitGaps(tx, plan.force ? [] : due, unproven, givenUp);
        }),
      );
    };
  }

  /** A backfill waits for the consumer to make room. Whatever else halts the sending stops it. */
  async #sendOrHalt(lease: Lease, gate: Gate, work: (lease: Lease) => Promise<void>): Promise<void> {
    const { db, pipeline, signal } = this.#job;
    let progress = { sent: -1, at: 0 };
    for (await work(lease); gate.halt && !signal.aborted; await work(lease)) {
      if (gate.halt.kind !== 'no room') throw new Failure(gate.halt.problem);
      const { sent } = this.tally as Tally;
      if (sent > progress.sent) progress = { sent, at: performance.now() };
      if (performance.now() - progress.at > pipeline.confirmTimeout) {
        const waited = `re-emits waited ${formatDuration(pipeline.confirmTimeout)} for the consumer's record`;
        throw new Failure(`${waited}, and a backfill keeps to half of maxUnconfirmed: check the consumer`);
      }
      this.waitsForConsumer = true;
      await pause(LEASE_POLL_MS, signal);
      // Renewing fails once the backfill is cancelled, which ends this wait.
      await renewLease(db, lease);
      await confirmSentGaps(this.#job);
    }
    this.waitsForConsumer = false;
  }

  /** What is left undone at the end, if anything. It throws when resuming is the way to get that done. */
  async #shortfall({ sent, failed, transient, withheld, problem }: Tally): Promise<Problem | undefined> {
    const { db, pipelineId } = this.#job;
    const { id, plan } = this.#run;
    const unsent = await countUnsentOfBackfill(db, pipelineId, id);
    const why = problem ? ` (${describeProblem(problem)})` : '';
    // The scheduled job retries a few leftover gaps. But it cannot retry a replay, and should not inherit all the gaps of
    // an outage, so in those cases the backfill must be resumed.
    if (unsent > 0 && (plan.force || (sent === 0 && transient > 0)))
      throw new Failure(`${count(unsent, 'write')} could not be sent${why}`);
    const { givenUp } = await readRun(db, id);
    if (givenUp > 0)
      return {
        code: 'error',
        text: `${count(givenUp, 'write')} could not be ${plan.force ? 'replayed' : 'read'}${why}`,
      };
    if (withheld > 0) return { code: 'gaps_undecided', amount: withheld };
    const left = Math.max(unsent, failed);
    return left > 0 ? { code: 'error', text: `${count(left, 'gap')} could not be sent${why}` } : undefined;
  }
}
