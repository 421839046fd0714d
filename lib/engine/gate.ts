import { allowUnfedResends, countWithheld, readBrakes } from '../db/brakes.js';
import { cannotSeeReturns } from '../db/feeds.js';
import { countUnfinished } from '../db/gap-outbox.js';
import type { Due } from '../db/outbox.js';
import { Outage } from '../model/outage.js';
import { type Pacer, pacer } from '../support/timing.js';
import type { Job } from './job.js';

/** While the consumer records nothing, a turn resends only this many messages, to learn when the consumer is back. */
const PROBES = 10;
const MAX_CHUNK = 500;

/** Why something that is due is not sent. */
interface Halt {
  /** A `pause` is a person's choice, or waits for one, and so fails no run. */
  kind: 'pause' | 'hold' | 'outage' | 'no room';
  /** The cause, and what the operator can do about it. */
  reason: string;
}

const commandFor = ({ pipeline }: Job, command: string) => `"bucket-reconciler ${command} --pipeline ${pipeline.name}"`;

function heldBecause(job: Job, subject: string, why: string): Halt {
  const reason = `${subject} held because ${why}: look at "bucket-reconciler gaps", then run ${commandFor(job, 'resume')}`;
  return { kind: 'hold', reason };
}

/** The brake that stops all sending just now, if one does. No brake stops detection. */
export async function currentBrake(job: Job): Promise<Halt | undefined> {
  const { db, pipeline, pipelineId, scope } = job;
  const { pause, flood, sendsUnsubscribed } = await readBrakes(db, pipelineId);
  if (flood !== null) return heldBecause(job, 'the pipeline is', flood);
  if (scope.rules.state === 'unsubscribed' && !sendsUnsubscribed)
    return heldBecause(job, 'the pipeline is', 'the bucket has no notification rule for this pipeline');
  if (await cannotSeeReturns(db, pipeline))
    return {
      kind: 'hold',
      reason:
        "the feed's own queue would hide that no queue of the application takes a re-emit: set amqpManagementUrl here too",
    };
  if (pause !== null)
    return { kind: 'pause', reason: `the pipeline is paused (${pause}): run ${commandFor(job, 'resume')} to send` };
  if (pipeline.mode === 'observe') return { kind: 'pause', reason: 'mode is observe: set it to repair to send' };
  return undefined;
}

/** What keeps some gaps from being sent while the others go, if anything does. */
export async function partialHold(job: Job): Promise<Halt | undefined> {
  const { db, pipelineId } = job;
  const { removals } = await readBrakes(db, pipelineId);
  if (removals !== null) return heldBecause(job, 'inferred removals are', removals);
  const withheld = await countWithheld(db, pipelineId);
  const status = commandFor(job, 'status');
  if (withheld.ledger_unfed)
    return {
      kind: 'hold',
      reason: `the pipeline is held because gaps were found before the ledger had any event: run ${status}`,
    };
  if (Object.keys(withheld).length === 0) return undefined;
  return { kind: 'pause', reason: `a setting has to say what becomes of them: run ${status}` };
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
    if (cause) return { kind: 'outage', reason: cause };
    if (!this.#lacksRoom) return undefined;
    const reason = `${this.#maxUnconfirmed} re-emits wait for the consumer's record (maxUnconfirmed): check the consumer`;
    return { kind: 'no room', reason };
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
  async admit(chunk: readonly Due[]): Promise<Due[]> {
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

  leave({ state }: Due): void {
    if (state === 'open') this.#entering--;
  }

  noteAccepted(): void {
    for (const outage of Object.values(this.#outages)) outage.noteSuccess();
  }

  /** Counts a failure of the store or of the sink towards an outage. */
  noteFailure({ failedAt }: Due, error: string, wasAnswered: boolean): void {
    this.#outages[failedAt === null ? 'fresh' : 'retries'].noteFailure(error, wasAnswered);
  }

  /** Limits resends while the ledger is unfed. First sends were counted against the allowance when their gaps were found. */
  async #withinUnfedAllowance(chunk: Due[]): Promise<Due[]> {
    const { db, pipelineId, fedSince } = this.#job;
    const resends =
      fedSince < Infinity ? [] : chunk.filter(({ state, origin }) => state === 'sent' && origin === 'scheduled');
    if (resends.length === 0) return chunk;
    const refused = new Set(resends.slice(Math.max(0, await allowUnfedResends(db, pipelineId, resends.length))));
    return chunk.filter((due) => !refused.has(due));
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
