import { randomInt } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import type { CommonSettings } from '../config/pipeline.js';
import { compact } from '../messages/compact.js';
import { wrap } from '../messages/wrap.js';
import type { Receipt } from '../model/types.js';
import { describeError } from '../support/errors.js';
import { Backoff, pause } from '../support/timing.js';
import { type Limits, within } from './network.js';
import { type Message, Rejection, type Sink, SinkError, type Transport } from './sink.js';

/** If a destination asks for a longer wait than this, the message fails instead of waiting. */
const LONGEST_WAIT_MS = 60_000;

interface Item<Entry> {
  entry: Entry;
  bytes: number;
  /** The bucket and key. */
  object: string;
  /** The message is sent alone, because its whole batch failed, perhaps because of another message. */
  alone?: true;
  /** The message has used up its retries. */
  spent?: boolean;
  /** A request has carried it. */
  tried?: true;
  isWanted?: (() => boolean) | undefined;
  resolve(): void;
  reject(error: SinkError): void;
}

/**
 * Batching, order, retries and time limits for every destination.
 * Every message is tried: whether failures mean that the sink is down is for the caller to say.
 * An object has one message under way at a time, so its order holds whichever part of a batch fails.
 */
export class Dispatcher<Entry> implements Sink {
  /** Each object's unsettled messages. The first is ready or under way. */
  private readonly queuesByObject = new Map<string, Item<Entry>[]>();
  private ready: Item<Entry>[] = [];
  private readonly closing = new AbortController();
  private readonly sender = randomInt(1, 2 ** 31);
  private running = 0;
  private scheduled = false;
  private answers = 0;
  /** The destination accepted or refused no message during all the retries of a batch, nor since. */
  private failing = false;
  private quiet: { until: number; because: Rejection } | undefined;

  constructor(
    private readonly transport: Transport<Entry>,
    private readonly limits: Pick<Limits, 'timeoutMs' | 'retries'>,
    private readonly envelope: CommonSettings['envelope'] = 'none',
  ) {
    setMaxListeners(0, this.closing.signal);
  }

  get destination(): string {
    return this.transport.destination;
  }

  send(message: Message, isWanted?: () => boolean): Promise<Receipt> {
    const receipt = { sender: this.sender, sentAfter: performance.now() };
    return new Promise((resolve, reject) => {
      if (this.closing.signal.aborted) return reject(this.error('the sink was closed', 'untried'));
      const object = `${message.bucket}/${message.key}`;
      const { entry, bytes } = this.transport.encode(this.pack(message));
      const item = { entry, bytes, object, isWanted, resolve: () => resolve(receipt), reject };
      const queue = this.queuesByObject.get(item.object);
      if (queue) return void queue.push(item);
      this.queuesByObject.set(item.object, [item]);
      this.ready.push(item);
      this.schedule();
    });
  }

  inspect() {
    return this.transport.inspect();
  }

  close(): void {
    this.closing.abort();
    for (const item of [...this.queuesByObject.values()].flat())
      item.reject(this.error('the sink was closed before it answered', item.tried ? 'unanswered' : 'untried'));
    this.queuesByObject.clear();
    this.ready = [];
    this.transport.close();
  }

  private pack(message: Message): Message {
    const { bucket, key, sendId } = message;
    const wrapped = (body: string) => ({ body: wrap(body, this.envelope), bucket, key, sendId });
    const { fits } = this.transport;
    return wrapped(fits ? compact(message.body, (body) => fits(wrapped(body))) : message.body);
  }

  /** Waits for the end of this turn of the event loop, and no longer, so that a lone message loses no time. */
  private schedule(): void {
    if (this.scheduled || this.ready.length === 0) return;
    this.scheduled = true;
    setImmediate(() => {
      this.scheduled = false;
      while (this.running < this.transport.concurrency && this.ready.length > 0) {
        this.running++;
        void this.sendBatch(this.takeBatch()).finally(() => {
          this.running--;
          this.schedule();
        });
      }
    });
  }

  private takeBatch(): Item<Entry>[] {
    const { maxBatchEntries, maxBatchBytes } = this.transport;
    let size = 0;
    let bytes = 0;
    for (const item of this.ready) {
      bytes += item.bytes;
      if (size > 0 && (size === maxBatchEntries || bytes > maxBatchBytes || item.alone || this.ready[0]?.alone)) break;
      size++;
    }
    return this.ready.splice(0, size);
  }

  /** A batch keeps its concurrency slot during its retries, so that waiting for a slot never adds to its total time. */
  private async sendBatch(taken: Item<Entry>[]): Promise<void> {
    const { answers } = this;
    let batch = taken.filter((item) => item.isWanted?.() ?? true);
    for (const item of taken) if (!batch.includes(item)) this.fail(item, WITHDRAWN);
    const backoff = new Backoff();
    while (batch.length > 0 && !this.closing.signal.aborted) {
      const reply = await this.request(batch);
      // While the destination is failing, skip retries so that the waiting messages each get one try.
      const isLast =
        backoff.retries >= this.limits.retries || batch[0]?.spent || (this.failing && this.ready.length > 0);
      if (isLast && this.answers === answers) this.failing = true;
      if (reply instanceof Rejection && batch.length > 1) {
        const spent = reply.kind === 'transient' && isLast;
        if (spent || reply.kind === 'refused')
          return void this.ready.unshift(...batch.map((item) => Object.assign(item, { alone: true, spent })));
      }
      let throttled = false;
      batch = batch.filter((item, index) => {
        const outcome = reply instanceof Rejection ? reply : (reply[index] ?? UNNAMED);
        if (outcome === 'accepted') this.accept(item);
        else if (isLast || !worthRetrying(outcome)) this.fail(item, outcome);
        else {
          throttled ||= outcome.kind === 'throttled';
          return true;
        }
        return false;
      });
      if (batch.length > 0) await backoff.wait(this.closing.signal, throttled);
    }
  }

  private async request(batch: Item<Entry>[]): Promise<Rejection | ('accepted' | Rejection)[]> {
    const entries = batch.map(({ entry }) => entry);
    const { signal } = this.closing;
    const quietFor = (this.quiet?.until ?? 0) - performance.now();
    if (this.quiet && quietFor > LONGEST_WAIT_MS) return this.quiet.because;
    try {
      if (quietFor > 0) await pause(quietFor, signal);
      await this.transport.pace?.(entries, signal);
      for (const item of batch) item.tried = true;
      const reply = await within(this.limits.timeoutMs, (limit) => this.transport.deliver(entries, limit), signal);
      if (reply.some((outcome) => outcome === 'accepted' || outcome.kind === 'refused')) this.noteAnswer();
      return reply;
    } catch (error) {
      const rejection = error instanceof Rejection ? error : new Rejection('unanswered', describeError(error));
      if (rejection.kind === 'refused') this.noteAnswer();
      const until = performance.now() + rejection.retryAfterMs;
      if (rejection.retryAfterMs > 0 && until > (this.quiet?.until ?? 0)) this.quiet = { until, because: rejection };
      return rejection;
    }
  }

  private noteAnswer(): void {
    this.answers++;
    this.failing = false;
  }

  private accept(item: Item<Entry>): void {
    item.resolve();
    const queue = this.queuesByObject.get(item.object);
    queue?.shift();
    if (queue?.[0]) this.ready.push(queue[0]);
    else this.queuesByObject.delete(item.object);
    this.schedule();
  }

  /** The object's later messages fail too: they must not overtake this one. */
  private fail(item: Item<Entry>, { kind, message }: Pick<SinkError, 'kind' | 'message'>): void {
    item.reject(this.error(message, item.tried ? kind : 'untried'));
    for (const later of this.queuesByObject.get(item.object)?.slice(1) ?? []) {
      later.reject(this.error(`an earlier message of the same key failed: ${message}`, 'untried'));
    }
    this.queuesByObject.delete(item.object);
  }

  private error(cause: string, kind: SinkError['kind']): SinkError {
    return new SinkError(this.destination, cause, kind);
  }
}

const WITHDRAWN = { kind: 'untried', message: 'the message was withdrawn before its turn' } as const;
const UNNAMED = new Rejection('transient', 'its reply did not name the message as accepted; check the endpoint');

function worthRetrying({ kind, retryAfterMs }: Rejection): boolean {
  return kind !== 'broken' && kind !== 'refused' && retryAfterMs <= LONGEST_WAIT_MS;
}
