import { allowUnfedResends, countWithheld, readBrakes } from '../db/brakes.js';
import { cannotSeeReturns } from '../db/feeds.js';
import { countUnfinished } from '../db/findings.js';
import type { OutboxRow } from '../db/outbox.js';
import { isScheduled } from '../model/gap-states.js';
import { Outage } from '../model/outage.js';
import { awaitsRule } from '../model/scope.js';
import type { Problem } from '../support/problem.js';
import { type Pacer, pacer } from '../support/timing.js';
import type { Job } from './job.js';

/** While the consumer records nothing, a turn resends only this many messages, to learn when the consumer is back. */
const PROBES = 10;
const MAX_CHUNK = 500;

/** Why something that is due is not sent. */
interface Halt {
  /** A `pause` is a person's choice, or waits for one, and so fails no run. */
  kind: 'pause' | 'hold' | 'outage' | 'no room';
  problem: Problem;
}

/** The brake that stops all sending just now, if one does. No brake stops detection. */
export async function currentBrake({ db, pipeline, pipelineId, scope }: Job): Promise<Halt | undefined> {
  const brakes = await readBrakes(db, pipelineId);
  const { pause, flood, observes } = brakes;
  const because = flood ?? (awaitsRule(scope.rules, brakes) ? { code: 'no_rule' } : undefined);
  if (because)
    return { kind: 'hold', problem: { code: 'held', pipeline: pipeline.name, onlyRemovals: false, because } };
  if (await cannotSeeReturns(db, pipeline)) return { kind: 'hold', problem: { code: 'returns_hidden' } };
  if (pause !== null) return { kind: 'pause', problem: { code: 'paused', pipeline: pipeline.name, pause } };
  if (pipeline.mode === 'observe') return { kind: 'pause', problem: { code: 'observing' } };
  if (observes && !pipeline.isModeSet) return { kind: 'pause', problem: { code: 'job_observing' } };
  return undefined;
}

/** What keeps some gaps from being sent while the others go, if anything does. */
export async function partialHold({ db, pipeline: { name: pipeline }, pipelineId }: Job): Promise<Halt | undefined> {
  const { removals } = await readBrakes(db, pipelineId);
  if (removals) return { kind: 'hold', problem: { code: 'held', pipeline, onlyRemovals: true, because: removals } };
  const withheld = await countWithheld(db, pipelineId);
  if (withheld.ledger_unfed) return { kind: 'hold', problem: { code: 'held_unfed', pipeline } };
  return Object.keys(withheld).length > 0 ? { kind: 'pause', problem: { code: 'undecided', pipeline } } : undefined;
}

interface Allowance {
  /** Messages a second. */
  rate: number | undefined;
  /** How many of the pipeline's re-emits may wait for the consumer's record. Undefined if this gate's sends do not wait. */
  maxUnconfirmed: number | undefined;
}

/** The one place that says whether sending may go on: brakes, rate, room at the consumer, and outages. */
export class Gate {
  /** With a rate limit, a chunk is a quarter of a second's sends, so that sends are even and no verification goes stale. */
  readonly chunkSize: number;
  readonly #job: Job;
  readonly #maxUnconfirmed: number | undefined;
  readonly #pace: Pacer;
  #brake: Halt | undefined;
  /** Retries are counted apart from first attempts: a write that fails again is no sign that other writes will fail. */
  #outages = { fresh: new Outage(), retries: new Outage() };
  #lacksRoom = false;
  #probes = PROBES;
  /** How many open gaps were admitted, but are not yet counted among those that wait for the consumer. */
  #entering = 0;

  constructor(job: Job, { rate, maxUnconfirmed }: Allowance) {
    this.#job = job;
    this.#maxUnconfirmed = maxUnconfirmed;
    this.#pace = pacer(rate);
    this.chunkSize = Math.min(MAX_CHUNK, Math.ceil((rate ?? Infinity) / 4));
  }

  get halt(): Halt | undefined {
    if (this.#brake) return this.#brake;
    const { cause } = this.#outages.fresh;
    if (cause) return { kind: 'outage', problem: cause };
    if (!this.#lacksRoom) return undefined;
    return { kind: 'no room', problem: { code: 'too_many_unconfirmed', limit: this.#maxUnconfirmed ?? 0 } };
  }

  /** Call this before each pass over the outbox. It clears "no room" and reads the brakes again. */
  async look(): Promise<void> {
    this.#lacksRoom = false;
    await this.readBrake();
  }

  async readBrake(): Promise<void> {
    this.#brake = await currentBrake(this.#job);
  }

  /** Lets new findings be tried after an outage, since the failures so far may have concerned only single objects. */
  forgetOutage(): void {
    this.#outages.fresh = new Outage();
  }

  /** The drain checks this before each step, so that writes that were already admitted stop too. */
  isOpen(forRetries: boolean): boolean {
    return !this.#job.signal.aborted && !this.#brake && !this.#outages[forRetries ? 'retries' : 'fresh'].cause;
  }

  /** Waits for the rate limit, and returns the writes that may be sent. Call `leave` for each of them when it is done. */
  async admit(chunk: readonly OutboxRow[]): Promise<OutboxRow[]> {
    let room = await this.#room();
    const admitted = await this.#withinUnfedAllowance(
      chunk.filter(({ state, usesAttempt }) => {
        if (state === 'sent') return usesAttempt || this.#probes-- > 0;
        if (room <= 0) this.#lacksRoom = true;
        return room-- > 0;
      }),
    );
    if (admitted.length === 0) return [];
    await this.#pace(admitted.length, this.#job.signal);
    await this.readBrake();
    this.#entering += admitted.filter(({ state }) => state === 'open').length;
    return admitted;
  }

  leave({ state }: OutboxRow): void {
    if (state === 'open') this.#entering--;
  }

  noteAccepted(): void {
    for (const outage of Object.values(this.#outages)) outage.noteSuccess();
  }

  /** Counts a failure of the store or of the sink towards an outage. */
  noteFailure({ failedAt }: OutboxRow, problem: Problem, wasAnswered: boolean): void {
    this.#outages[failedAt === null ? 'fresh' : 'retries'].noteFailure(problem, wasAnswered);
  }

  /** Limits resends while the ledger is unfed. First sends were counted against the allowance when their gaps were found. */
  async #withinUnfedAllowance(chunk: OutboxRow[]): Promise<OutboxRow[]> {
    const { db, pipelineId, fedSince } = this.#job;
    const resends =
      fedSince < Infinity ? [] : chunk.filter(({ state, foundBy }) => state === 'sent' && isScheduled(foundBy));
    if (resends.length === 0) return chunk;
    const refused = new Set(resends.slice(Math.max(0, await allowUnfedResends(db, pipelineId, resends.length))));
    return chunk.filter((row) => !refused.has(row));
  }

  async #room(): Promise<number> {
    if (this.#maxUnconfirmed === undefined) return Infinity;
    // Read before the query, so that a gap that is sent meanwhile is counted twice rather than missed.
    const entering = this.#entering;
    const { sent } = await countUnfinished(this.#job.db, this.#job.pipelineId, ['sent']);
    return this.#maxUnconfirmed - sent - entering;
  }
}

/** A gate with the pipeline's own `emitRate` and `maxUnconfirmed`. A backfill builds a gate with other limits. */
export function scheduledGate(job: Job): Gate {
  const { emitRate, confirm, maxUnconfirmed } = job.pipeline;
  return new Gate(job, { rate: emitRate, maxUnconfirmed: confirm === 'consumer' ? maxUnconfirmed : undefined });
}
