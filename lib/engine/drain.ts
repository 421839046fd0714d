import pLimit from 'p-limit';
import { TableFailure } from '../db/application-table.js';
import type { Database } from '../db/database.js';
import { fenced, type Lease } from '../db/leases.js';
import { type Recordable, recordEvents } from '../db/ledger.js';
import { LANES, type Lane, type Outbox, type OutboxRow } from '../db/outbox.js';
import {
  type Closing,
  type Prepared,
  type Step,
  type StepOutcome,
  settle,
  type Withholding,
} from '../db/settlement.js';
import type { Receipt } from '../model/types.js';
import { isUnanswered, StoreError } from '../store/store-error.js';
import { abortAfter, batched, Changes, endsWithin, TaskGroup } from '../support/concurrency.js';
import { problemOf } from '../support/errors.js';
import type { Problem } from '../support/problem.js';
import { openSink } from '../transports/destinations.js';
import { type Sink, SinkError } from '../transports/sink.js';
import type { Gate } from './gate.js';
import type { Job } from './job.js';
import { KeyOrder, type Place } from './key-order.js';
import { eventOf, judgeByLedger, type Predecessor, verifier } from './prepare.js';
import { Tally } from './tally.js';
import { objectionTo } from './withhold.js';

/** The most messages that a kill can duplicate: those handed to the sink and not yet committed as sent. */
const MAX_IN_FLIGHT = 200;
/** How many writes are worked on at a time. Retries get a small limit, so that the other writes always have room. */
const MOST_IN_PROGRESS = { fresh: 1200, retries: 200 };
/** After a stop, requests already sent to the sink get this long to finish, so that they need not be repeated. */
const LAST_ANSWER_MS = 3000;

interface DrainParts {
  outbox: Outbox;
  gate: Gate;
  /** Called last in each commit in which a write was sent, refused or withheld. */
  count?(tx: Database, settled: { sent: number; refused: number }): Promise<unknown>;
  onFailure?(key: string, problem: Problem): void;
}

/** `accepted` is the event of a message that the sink took. */
type DrainStep = Step & { accepted?: Recordable };

/** Gives the message to send, for a step that prepared one. */
type Commit = (step: DrainStep) => Promise<Prepared | undefined>;

const outcomeOf = (verdict: Closing | Withholding): StepOutcome =>
  'state' in verdict ? { is: 'closed', ...verdict } : { is: 'withheld', ...verdict };

/**
 * Verifies, renders, sends and settles the writes that are due in an outbox. A write waits only for earlier writes of its
 * key, and writes at the same step share their queries. A message is committed before it is sent.
 */
export class Drain {
  readonly tally = new Tally();
  readonly #job: Job;
  readonly #parts: DrainParts;
  readonly #verify: ReturnType<typeof verifier>;
  readonly #sending = pLimit(MAX_IN_FLIGHT);
  readonly #changes = new Changes();
  /** The ids of the writes that are being worked on. */
  readonly #inProgress = new Set<number>();
  /** The ids of writes whose rows a consumer had locked, so that the outbox does not know that they were tried. */
  readonly #unsettled = new Set<number>();
  readonly #keyOrder = new KeyOrder<Predecessor>();
  /** After a first failure, a key's later writes wait for the next turn, to keep their order. */
  readonly #stalledKeys = new Set<string>();
  #sink: Promise<Sink> | undefined;
  #woken = true;
  #closed = false;
  #isSelecting = false;
  #isEmpty = false;

  constructor(job: Job, parts: DrainParts) {
    this.#job = job;
    this.#parts = parts;
    this.#verify = verifier(job);
    job.signal.addEventListener('abort', () => this.#changes.notify());
  }

  /** Tells the drain that more writes are due. */
  wake(): void {
    this.#woken = true;
    this.#changes.notify();
  }

  /** Tells the drain that no more writes will become due. */
  close(): void {
    this.#closed = true;
    this.#changes.notify();
  }

  /** Whether the drain has worked through all that was due. False if a stop interrupted it. */
  get hasFinished(): boolean {
    return this.#isEmpty && !this.#woken;
  }

  /** Resolves once all that is due has been taken up, or the job is stopped. */
  caughtUp(): Promise<void> {
    const { signal } = this.#job;
    return this.#changes.until(() => signal.aborted || !(this.#woken || this.#isSelecting || this.#parts.gate.halt));
  }

  /** Works until it is closed or the job is stopped. Each time there is work, `withLease` runs it under a lease, or skips it. */
  async run(withLease: (work: (lease: Lease) => Promise<void>) => Promise<void>): Promise<void> {
    const { signal } = this.#job;
    const closeSink = () => this.#sink?.then((sink) => sink.close()).catch(() => {});
    abortAfter(signal, LAST_ANSWER_MS).addEventListener('abort', closeSink);
    try {
      for (;;) {
        await this.#changes.until(() => this.#woken || this.#closed || signal.aborted);
        if (signal.aborted || !this.#woken) return;
        this.#woken = false;
        this.#isEmpty = false;
        await withLease((lease) => this.#sendAllDue(lease));
        this.#isEmpty = !signal.aborted;
        this.#changes.notify();
      }
    } finally {
      await closeSink();
    }
  }

  /**
   * Reviews gaps without sending them: closes those that are no longer needed, and decides again whether each of the
   * others is withheld.
   */
  async review(lease: Lease, which: 'held back' | 'all'): Promise<void> {
    for await (const gaps of this.#parts.outbox.toReview(which)) {
      if (this.#job.signal.aborted) return;
      const judged = await judgeByLedger(this.#job, gaps);
      const steps = gaps.flatMap((row, index): Step[] => {
        const state = judged[index]?.closing;
        const verdict = state ? { state } : (objectionTo(this.#job, row) ?? { withheld: null });
        const changesNothing =
          'withheld' in verdict && (verdict.withheld === row.withheld || row.state === 'exhausted');
        return changesNothing ? [] : [{ row, outcome: outcomeOf(verdict) }];
      });
      if (steps.length > 0) await this.#commit(lease, steps);
    }
  }

  async #sendAllDue(lease: Lease): Promise<void> {
    const { gate } = this.#parts;
    const { signal, abort } = this.#job;
    const work = new TaskGroup(abort);
    const commit = batched((steps: DrainStep[]) => this.#commit(lease, steps));
    const passes = async () => {
      for (let again = true; again && !signal.aborted; ) {
        const wasBusy = this.#inProgress.size > 0;
        this.#woken = false;
        this.#isSelecting = true;
        const taken = await this.#pass((row) => work.add(this.#repairInOrder(row, commit)));
        this.#isSelecting = false;
        this.#changes.notify();
        await this.#changes.until(() => this.#inProgress.size === 0 || this.#woken || signal.aborted);
        // After "no room", try again: the consumer may have made room, and admitted writes that were not sent use none.
        again = this.#woken || (gate.halt?.kind === 'no room' && (wasBusy || taken > 0));
      }
    };
    work.add(passes());
    await work.ended();
  }

  /** Starts the due writes, lane by lane, and counts them. `wake` ends it early, since new writes may have priority. */
  async #pass(take: (row: OutboxRow) => void): Promise<number> {
    const { gate, outbox } = this.#parts;
    const { signal } = this.#job;
    const mayGoOn = (lane: Lane) => !this.#woken && gate.isOpen(lane === 'retries');
    let taken = 0;
    await gate.look();
    for (const lane of LANES) {
      const most = MOST_IN_PROGRESS[lane === 'retries' ? 'retries' : 'fresh'];
      const limit = Math.min(gate.chunkSize, most / 2);
      for (let after: OutboxRow | undefined; mayGoOn(lane); ) {
        const except = [...this.#inProgress, ...this.#unsettled];
        const rows = await outbox.due(lane, { after, except, limit });
        if (rows.length === 0) break;
        // Room is awaited only now, so that an empty lane does not keep a backfill from queueing its next page.
        await this.#changes.until(() => this.#inProgress.size <= most - limit || this.#woken || signal.aborted);
        if (!mayGoOn(lane)) break;
        after = rows.at(-1);
        if (lane !== 'retries') rows.sort((a, b) => a.writtenAt - b.writtenAt);
        for (let at = 0; at < rows.length && gate.isOpen(lane === 'retries'); at += gate.chunkSize) {
          const admitted = await gate.admit(rows.slice(at, at + gate.chunkSize).filter((each) => this.#isWanted(each)));
          admitted.forEach(take);
          taken += admitted.length;
        }
        // Resends do not count against `maxUnconfirmed`, and the retries lane may contain resends, so both lanes go on.
        if (gate.halt?.kind === 'no room' && lane !== 'resends' && lane !== 'retries') break;
      }
    }
    return taken;
  }

  /**
   * Repairs one write. A key's writes are verified concurrently, but handed to the sink in order, and the sink keeps that
   * order. So each write waits for the previous one of its key, and then releases the next.
   */
  async #repairInOrder(row: OutboxRow, commit: Commit): Promise<void> {
    const { id, key, failedAt } = row;
    const place = this.#keyOrder.join(key);
    this.#inProgress.add(id);
    try {
      const repairing = this.#repair(row, place, commit);
      // A retry that hangs must not block its key's later writes for ever, so they wait only for `patienceMs`.
      if (failedAt !== null && !(await endsWithin(this.#job.patienceMs, repairing))) place.releaseNext();
      await repairing;
    } finally {
      place.leave();
      this.#inProgress.delete(id);
      this.#parts.gate.leave(row);
      this.#changes.notify();
    }
  }

  /** Verifies a write, and then either closes or withholds it, or stores its message and sends that. */
  async #repair(row: OutboxRow, place: Place<Predecessor>, commit: Commit): Promise<void> {
    const verdict = await this.#verdictOn(row, commit);
    const predecessor = await place.previous;
    if (!verdict) return;
    if (!('render' in verdict)) {
      if ('withheld' in verdict)
        this.#parts.onFailure?.(row.key, { code: 'error', text: `it waits for a setting (${verdict.withheld})` });
      await commit({ row, outcome: outcomeOf(verdict) });
      return;
    }
    const prepared = verdict.render(predecessor);
    const committing = commit({ row, outcome: { is: 'prepared', ...prepared } });
    place.passOn({ sequencer: prepared.sequencer, writtenAt: row.writtenAt });
    // When a message fails, the sink also fails its key's later messages. So those wait if this write has failed before.
    if (row.failedAt === null) place.releaseNext();
    const stored = await committing;
    if (stored) await this.#sending(() => this.#send(verdict.row, stored, commit));
  }

  #isWanted({ key, failedAt }: OutboxRow): boolean {
    return this.#parts.gate.isOpen(failedAt !== null) && !this.#stalledKeys.has(key);
  }

  /** Undefined when it is not to be sent or closed in this turn. */
  async #verdictOn(row: OutboxRow, commit: Commit) {
    const { signal } = this.#job;
    try {
      return await this.#verify(row, () => this.#isWanted(row));
    } catch (error) {
      if (signal.aborted && error === signal.reason) return undefined;
      if (!(error instanceof StoreError || error instanceof TableFailure)) throw error;
      await this.#fail(row, error, error instanceof StoreError && !isUnanswered(error), commit);
      return undefined;
    }
  }

  async #send(row: OutboxRow, { message: body, sequencer }: Prepared, commit: Commit): Promise<void> {
    const { id, key, sends } = row;
    const message = { body, bucket: this.#job.store.bucket, key, sendId: `${id}/${sends}` };
    if (!this.#isWanted(row)) return;
    let receipt: Receipt;
    try {
      this.#sink ??= openSink(this.#job.pipeline);
      receipt = await (await this.#sink).send(message, () => this.#isWanted(row));
    } catch (error) {
      const kind = error instanceof SinkError ? error.kind : 'broken';
      if (kind !== 'untried') await this.#fail(row, error, kind !== 'unanswered' && kind !== 'throttled', commit);
      return;
    }
    this.#parts.gate.noteAccepted();
    await commit({ row, outcome: { is: 'sent' }, accepted: eventOf(row, sequencer, receipt) });
  }

  async #fail(row: OutboxRow, cause: unknown, wasAnswered: boolean, commit: Commit): Promise<void> {
    const { key } = row;
    const problem = problemOf(cause);
    const refused = cause instanceof SinkError && cause.refused;
    this.#parts.gate.noteFailure(row, problem, wasAnswered);
    if (row.failedAt === null) this.#stalledKeys.add(key);
    this.#parts.onFailure?.(key, problem);
    await commit({ row, outcome: { is: 'failed', problem, refused } });
  }

  /** One fenced transaction for all steps that are ready. Gives the message to send for each that was prepared. */
  async #commit(lease: Lease, steps: DrainStep[]): Promise<(Prepared | undefined)[]> {
    const { db, pipeline, pipelineId, meter } = this.#job;
    const { outbox, count } = this.#parts;
    const outcomes = steps.map(({ outcome }) => outcome);
    const sent = outcomes.filter(({ is }) => is === 'sent').length;
    const refused = outcomes.filter((each) => each.is === 'withheld' || (each.is === 'failed' && each.refused)).length;
    const changed = await fenced(db, lease, async (tx) => {
      const settled = await settle(tx, steps, outbox.policy);
      // A gap that was not updated is locked by a consumer that is recording it. Waiting could deadlock that consumer.
      const events = steps.flatMap(({ row, accepted }) => (accepted && settled.has(row.id) ? accepted : []));
      if (events.length > 0 && pipeline.confirm === 'sink') await recordEvents(tx, pipelineId, 'sink', events);
      if (sent + refused > 0) await count?.(tx, { sent, refused });
      return settled;
    });

    meter.sent += sent;
    return steps.map(({ row, outcome }) => {
      this.tally.add(outcome);
      if (!changed.has(row.id)) this.#unsettled.add(row.id);
      return changed.has(row.id) && outcome.is === 'prepared' ? (changed.get(row.id) ?? outcome) : undefined;
    });
  }
}
