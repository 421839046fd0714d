import { isAmong } from '../../config/patterns.js';
import { type Configured, labelsOf, type Pipeline } from '../../config/pipeline.js';
import { type SinkSettings, sinkIdentity } from '../../config/sinks.js';
import type { Recordable } from '../../db/ledger.js';
import { quarantineMessages, type SetAside } from '../../db/quarantined.js';
import { deleteUnsent, storeUnsent } from '../../db/unsent-events.js';
import { endsWithin } from '../../support/concurrency.js';
import { describeError, Failure } from '../../support/errors.js';
import { log } from '../../support/log.js';
import { sha256 } from '../../support/text.js';
import { openSink } from '../../transports/destinations.js';
import { type Sink, SinkError } from '../../transports/sink.js';
import type { Routed } from '../route.js';
import { forwardEvent, isDroppedForDrill, type Routing, reasonToQuarantine } from '../route.js';
import type { RelayLedger } from './relay-ledger.js';
import type { RelayMetrics } from './relay-metrics.js';
import { resendFromRelay } from './unsent.js';

/** MinIO sends a message again every 3 seconds, so this is about half a minute. */
const MAX_REFUSALS = 10;
const MESSAGES_REMEMBERED = 1000;

const isRefusal = (error: unknown) => error instanceof SinkError && error.refused;

/** Distinguishes a temporary failure from a message that the sink will never accept, which would block MinIO's queue. */
class Refusals {
  readonly #counts = new Map<string, number>();

  /** Notes one failed attempt. An outage never makes a message hopeless, however long it lasts. */
  isHopeless(body: Buffer, failures: readonly unknown[]): boolean {
    if (!failures.every(isRefusal)) return false;
    const id = sha256(body);
    const refusals = (this.#counts.get(id) ?? 0) + 1;
    this.#counts.delete(id);
    if (refusals >= MAX_REFUSALS) return true;
    if (this.#counts.size >= MESSAGES_REMEMBERED) this.#counts.clear();
    this.#counts.set(id, refusals);
    return false;
  }
}

/** Once one sink has a message, the others are waited for this long. Their sends then go on in the background. */
const STRAGGLER_MS = 1000;
/** Once a sink has failed for this long, its events no longer block the events for other sinks in MinIO's queue. */
const HEAD_OF_LINE_MS = 10_000;
const MOST_IN_BACKGROUND = 1000;
/** How much one send counts in the moving share of failed ones. One failure alone stays under `MOST_FAILING`. */
const SEND_WEIGHT = 0.08;
/** These two are the limits of the relay's alerts. */
export const MOST_FAILING = 0.1;
export const MOST_OF_DELIVERY_AGE = 0.8;

interface SinkState {
  sink: Sink;
  /** Undefined unless its last send failed. */
  failingSince?: number | undefined;
  /** Why the last failed send failed, and what share of the recent sends did. */
  lastError?: string;
  failingShare: number;
  inBackground: number;
  isResending?: boolean;
}

/** One event on its way to one pipeline's sink. */
interface Delivery extends Routed {
  outlet: SinkState;
  ended: Promise<void>;
  result: 'pending' | 'accepted' | { error: unknown };
}

interface Forwarded {
  forwarded: number;
  /** Why the message must be set aside, if it must. */
  quarantined: string | undefined;
}

/**
 * Sends each event to the sinks of its pipelines. MinIO can only retry a whole message, and sends nothing else
 * meanwhile. So when a retry would affect another sink, the failing sink's event is stored and sent later.
 */
export class Forwarder {
  readonly #outlets = new Map<Pipeline, SinkState>();
  readonly #ledger: RelayLedger;
  readonly #metrics: RelayMetrics;
  readonly #refusals = new Refusals();
  readonly #background = new Set<Promise<void>>();

  constructor(ledger: RelayLedger, metrics: RelayMetrics) {
    this.#ledger = ledger;
    this.#metrics = metrics;
  }

  /** Opens a new pipeline's sink. A pipeline that only observes may have no sink; its events are then not recorded. */
  async admit(pipeline: Pipeline): Promise<void> {
    this.#metrics.add(pipeline);
    if (this.#outlets.has(pipeline) || (pipeline.mode === 'observe' && !pipeline.sink)) return;
    const sink = await openSink(pipeline);
    if (this.#outlets.has(pipeline)) sink.close();
    else this.#outlets.set(pipeline, { sink, failingShare: 0, inBackground: 0 });
  }

  /** The pipelines that have a sink. */
  get pipelines(): Pipeline[] {
    return [...this.#outlets.keys()];
  }

  /** What is going wrong with a pipeline's events, if anything, in words that follow "the relay". */
  troubleOf(pipeline: Pipeline): string | undefined {
    const { failingSince, failingShare = 0, lastError } = this.#outlets.get(pipeline) ?? {};
    if (failingSince !== undefined) return `is failing: ${lastError}`;
    if (failingShare > MOST_FAILING) return `has failed in many of its last sends: ${lastError}`;
    if (this.#metrics.worstAge(pipeline) > MOST_OF_DELIVERY_AGE * pipeline.maxDeliveryAge)
      return 'forwards events that are nearly as old as maxDeliveryAge, or older';
    return undefined;
  }

  /** `fed` are the pipelines that the same MinIO target feeds. A failure is thrown, so that MinIO keeps the message. */
  async forward(routing: Routing, body: Buffer, fed: readonly Configured[]): Promise<Forwarded> {
    for (const { pipeline } of routing.routed) if (pipeline.pattern) await this.admit(pipeline);
    const deliveries = routing.routed.flatMap((routed) => this.#begin(routed) ?? []);
    const mayDefer = (delivery: Delivery) => this.#mayDefer(delivery, deliveries, fed);
    const pending = () => deliveries.filter(({ result }) => result === 'pending');
    while (!pending().every(mayDefer)) await Promise.race(pending().map(({ ended }) => ended));
    const promising = pending().filter(({ outlet }) => outlet.failingSince === undefined && outlet.inBackground === 0);
    if (promising.length > 0) await endsWithin(STRAGGLER_MS, Promise.all(promising.map(({ ended }) => ended)));

    const unsent = deliveries.filter(({ result }) => result !== 'accepted');
    const failures = unsent.flatMap((each) =>
      typeof each.result === 'string' || mayDefer(each) ? [] : [each.result.error],
    );
    if (failures.length > 0 && !this.#refusals.isHopeless(body, failures)) throw failures[0];
    if (failures.length === 0) await Promise.all(unsent.map((delivery) => this.#defer(delivery)));
    return {
      forwarded: deliveries.length - unsent.length,
      quarantined: failures.length > 0 ? describeError(failures[0]) : reasonToQuarantine(routing),
    };
  }

  async close(): Promise<void> {
    await endsWithin(STRAGGLER_MS, Promise.all(this.#background));
    for (const { sink } of this.#outlets.values()) sink.close();
    await Promise.all(this.#background);
  }

  #begin(routed: Routed): Delivery | undefined {
    const { pipeline, event } = routed;
    const outlet = this.#outlets.get(pipeline);
    if (isDroppedForDrill(routed)) log.info({ pipeline: pipeline.name, key: event.key }, "dropped a drill's event");
    if (!outlet || isDroppedForDrill(routed)) return undefined;
    const delivery: Delivery = {
      ...routed,
      outlet,
      result: 'pending',
      ended: this.#send(routed, outlet).then(
        () => {
          delivery.result = 'accepted';
        },
        (error) => {
          delivery.result = { error };
        },
      ),
    };
    return delivery;
  }

  async #send(routed: Routed, outlet: SinkState): Promise<void> {
    const { pipeline, event } = routed;
    const labels = labelsOf(pipeline);
    const began = performance.now();
    let forwarded: Recordable;
    try {
      if (outlet.inBackground >= MOST_IN_BACKGROUND)
        throw new SinkError(outlet.sink.destination, `${MOST_IN_BACKGROUND} events wait for it`, 'untried');
      forwarded = await forwardEvent(outlet.sink, routed);
    } catch (error) {
      this.#metrics.failed.inc(labels);
      outlet.lastError = describeError(error);
      outlet.failingShare += (1 - outlet.failingShare) * SEND_WEIGHT;
      if (!isRefusal(error)) outlet.failingSince ??= began;
      throw error;
    }
    outlet.failingSince = undefined;
    outlet.failingShare *= 1 - SEND_WEIGHT;
    this.#metrics.forwarded.inc(labels);
    // An event without a time has no age.
    if (event.eventTime !== 0) this.#metrics.observeAge(pipeline, Date.now() - event.eventTime);
    if (pipeline.confirm === 'sink' && event.kind !== null) await this.#ledger.record(pipeline, forwarded);
  }

  #mayDefer({ pipeline, outlet }: Delivery, all: Delivery[], fed: readonly Configured[]): boolean {
    if (all.some((other) => other.pipeline !== pipeline && other.result === 'accepted')) return true;
    if (performance.now() - (outlet.failingSince ?? Infinity) < HEAD_OF_LINE_MS) return false;
    return [...this.#outlets].some(
      ([other, { failingSince }]) =>
        isAmong(other, fed) &&
        failingSince === undefined &&
        sinkIdentity(other.sink as SinkSettings) !== sinkIdentity(pipeline.sink as SinkSettings),
    );
  }

  /** Stores the event for that pipeline alone. If that fails, MinIO must keep the message. */
  async #defer(delivery: Delivery): Promise<void> {
    const { pipeline, event, outlet } = delivery;
    const record = JSON.stringify(event.record);
    const id = await this.#ledger.store((db) => storeUnsent(db, pipeline, event, record));
    const reason = () =>
      typeof delivery.result === 'string'
        ? `${outlet.sink.destination} was slow to answer`
        : describeError(delivery.result.error);
    const settle = async () => {
      if (id === undefined) return;
      if (delivery.result === 'accepted') await this.#ledger.store((db) => deleteUnsent(db, [{ id, record }]));
      else log.warn({ pipeline: pipeline.name, key: event.key, reason: reason() }, 'stored an event, to send it later');
    };
    if (delivery.result === 'pending') {
      outlet.inBackground++;
      this.#inBackground(
        delivery.ended.then(settle).finally(() => {
          outlet.inBackground--;
        }),
      );
    } else await settle();
    if (id === undefined && delivery.result !== 'accepted')
      throw new Failure(`${reason()}, and Postgres cannot keep the event`);
  }

  #inBackground(work: Promise<void>): void {
    const rest = work.finally(() => this.#background.delete(rest));
    this.#background.add(rest);
  }

  /** Starts sending the events stored for these pipelines. A sink that still has sends in progress is skipped. */
  resend(names: ReadonlySet<string>, signal: AbortSignal): void {
    for (const [pipeline, outlet] of this.#outlets) {
      if (!names.has(pipeline.name) || outlet.isResending || outlet.inBackground > 0) continue;
      outlet.isResending = true;
      const resending = this.#ledger.use((db) => resendFromRelay({ db, pipeline, sink: outlet.sink, signal }));
      this.#inBackground(
        resending
          .catch((error) =>
            log.warn({ pipeline: pipeline.name, error: describeError(error) }, 'cannot send stored events'),
          )
          .finally(() => {
            outlet.isResending = false;
          }),
      );
    }
  }

  /** Returns whether the message was stored. */
  async quarantine(message: SetAside): Promise<boolean> {
    const isStored = await this.#ledger.store((db) => quarantineMessages(db, [message]).then(() => true));
    if (isStored) {
      this.#metrics.quarantined.inc();
      log.warn({ reason: message.reason }, 'quarantined a message');
    }
    return isStored ?? false;
  }
}
