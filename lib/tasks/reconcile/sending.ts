import type { Database } from '../../db/database.js';
import { countUnfinished } from '../../db/findings.js';
import { awaitLease, holding, type Lease, senderLease } from '../../db/leases.js';
import { Outbox } from '../../db/outbox.js';
import { exhaustUnconfirmed, type RetryPolicy } from '../../db/resends.js';
import { Drain } from '../../engine/drain.js';
import { type Gate, partialHold, scheduledGate } from '../../engine/gate.js';
import type { Job } from '../../engine/job.js';
import type { Tally } from '../../engine/tally.js';
import { sendUnsent } from '../../feed/relay/unsent.js';
import { problemOf } from '../../support/errors.js';
import type { Problem } from '../../support/problem.js';
import { type Outcome, TimeIsUp } from './summary.js';

interface SendingOptions {
  policy: RetryPolicy;
  /** The settings have changed, so every unfinished gap is judged by them again. */
  settingsAreNew: boolean;
  /** Is called in each transaction that stores sends. */
  countSends(tx: Database, sent: number): Promise<void>;
}

/** The sending half of a turn, for one pipeline. It drains the outbox at once, and again whenever it is woken. */
export class Sending {
  readonly #job: Job;
  readonly #options: SendingOptions;
  readonly #gate: Gate;
  readonly #drain: Drain;
  #hasReviewed = false;
  #isClosed = false;
  #problemOfOriginals: Problem | undefined;

  constructor(job: Job, options: SendingOptions) {
    this.#job = job;
    this.#options = options;
    this.#gate = scheduledGate(job);
    this.#drain = new Drain(job, {
      outbox: new Outbox(job.db, options.policy, { role: 'turn' }),
      gate: this.#gate,
      count: (tx, { sent }) => options.countSends(tx, sent),
    });
  }

  get tally(): Tally {
    return this.#drain.tally;
  }

  /** Works until it is closed. The relay's originals go first, since they make re-emits of their writes needless. */
  async run(): Promise<void> {
    this.#problemOfOriginals = await sendUnsent(this.#job);
    await this.#drain.run((work) => this.#withSenderLease(work));
  }

  /** Call this when new gaps are due. */
  wake(): void {
    this.#gate.forgetOutage();
    this.#drain.wake();
  }

  /** Call this when no more gaps will become due. It drains the outbox once more. */
  close(): void {
    this.#isClosed = true;
    if (!this.#job.signal.aborted) this.#drain.wake();
    this.#drain.close();
  }

  /** What is left unsent, and why. Call it after `run` has ended. */
  async result(): Promise<Pick<Outcome, 'unfinished' | 'problem' | 'withholding'>> {
    const { db, pipelineId } = this.#job;
    await this.#gate.readBrake();
    const unfinished = await countUnfinished(db, pipelineId);
    const partial = unfinished.open + unfinished.sent > 0 ? await partialHold(this.#job) : undefined;
    const halts = [this.#gate.halt, partial].filter((halt) => halt !== undefined);
    const problem =
      this.#problemOfOriginals ??
      this.#problemOfDrain(unfinished.open) ??
      halts.find(({ kind }) => kind !== 'pause')?.problem;
    return { unfinished, problem, withholding: halts.find(({ kind }) => kind === 'pause')?.problem };
  }

  #problemOfDrain(open: number): Problem | undefined {
    const { signal } = this.#job;
    const { tally, hasFinished } = this.#drain;
    if (tally.problem) return { code: 'gaps_unsent', amount: Math.max(tally.failed, open), because: tally.problem };
    // A stop fails the turn, unless it is the time limit and all was sent. Only a sweep may be left unfinished.
    return signal.aborted && !(signal.reason instanceof TimeIsUp && hasFinished) ? problemOf(signal.reason) : undefined;
  }

  /** A pipeline has one sender at a time. */
  async #withSenderLease(work: (lease: Lease) => Promise<void>): Promise<void> {
    const { db, pipeline, pipelineId, signal } = this.#job;
    const { open, sent, exhausted } = await countUnfinished(db, pipelineId);
    const reviewsAll = this.#options.settingsAreNew && !this.#hasReviewed;
    const hasWork = open + sent > 0 || (exhausted > 0 && reviewsAll);
    const lease = hasWork && (await awaitLease(db, senderLease(pipelineId), pipeline.lease, signal));
    if (!lease) return;
    await holding(db, lease, async () => {
      // The review comes first, so that gaps that no longer have to wait are sent in this turn.
      if (!this.#hasReviewed) await this.#drain.review(lease, reviewsAll ? 'all' : 'held back');
      this.#hasReviewed = true;
      await work(lease);
      const isBraked = this.#gate.halt?.kind === 'pause' || this.#gate.halt?.kind === 'hold';
      if (!isBraked) await exhaustUnconfirmed(db, lease, this.#options.policy);
      if (this.#isClosed) await this.#drain.review(lease, isBraked ? 'all' : 'held back');
    });
  }
}
