import type { Channel, ConsumeMessage } from 'amqplib';
import type { AmqpSettings } from '../../config/sinks.js';
import { batched, controllerUnder } from '../../support/concurrency.js';
import { formatDuration } from '../../support/duration.js';
import { pause } from '../../support/timing.js';
import { HANDOVER_MS, type Reader, type Reading, refusal } from '../reader.js';
import { Rejection } from '../sink.js';
import { amqpLink } from './client.js';
import { openManagement } from './management.js';
import { checkRoute } from './route-check.js';

const PREFETCH = 1000;
/** Keeps our queue from filling the broker while Postgres is down. The oldest events are dropped, and re-emitted as gaps. */
const MAX_QUEUED = 1_000_000;
const CHECK_EVERY_MS = 1000;
/** If two checks are further apart than this, as after a process pause, they prove nothing about the time between. */
const LONGEST_BLIND_MS = 5000;

/**
 * Reads an exclusive queue with the same binding as the application's. The queue exists only while every check confirms
 * a route to the application, and an event is recorded only after a later check. When a check fails, the queue is
 * dropped with the connection, and a run finds its events missing and sends them again.
 */
export async function amqpReader(settings: AmqpSettings, { name, signal }: Reading): Promise<Reader> {
  const { exchange, routingKey, managementUrl } = settings;
  if (!managementUrl)
    throw refusal("AMQP alone cannot show that the application's queue got an event, and amqpManagementUrl is not set");
  const link = await amqpLink(settings);
  const life = controllerUnder(signal);
  const management = await openManagement(settings, managementUrl, life.signal);
  const arrived: ConsumeMessage[] = [];
  /** Deliveries are tied to this channel, so a channel of the link's next connection cannot replace it. */
  let channel: Channel | undefined;
  let last: { queues: string[]; at: number } | undefined;
  let isBound = false;
  /** Messages are numbered as they enter our queue. This many have left `arrived`. */
  let taken = 0;
  /** Each check's result: the application's queues had room for the messages after number `after`, up to `upTo`. */
  const rooms: { after: number; upTo: number }[] = [];

  function end(reason?: unknown): void {
    life.abort(reason);
    life.detach();
    link.close();
    management.close();
  }

  async function ask<T>(work: (own: Channel) => Promise<T>): Promise<T> {
    life.signal.throwIfAborted();
    const asking = link.ask((connection) => {
      channel ??= connection.channel;
      return work(channel);
    }, life.signal);
    return asking.catch((error) => Promise.reject(life.signal.reason ?? error));
  }

  async function checkNow(): Promise<void> {
    const at = performance.now();
    const countReady = (queue: string) => ask(async (own) => (await own.checkQueue(queue)).messageCount);
    const received = taken + arrived.length;
    const queued = isBound ? await countReady(name) : 0;
    const { queues, room } = await checkRoute(settings, management, countReady, isBound ? name : undefined);
    // The message numbers become wrong once our own queue drops messages.
    if (queued >= MAX_QUEUED && room < Infinity) throw new Rejection('transient', `queue ${name} is full`);
    const after = received + queued;
    if (rooms.at(-1)?.after === after) rooms.pop();
    rooms.push({ after, upTo: after + room });
    const blindMs = performance.now() - (last?.at ?? at);
    if (blindMs > LONGEST_BLIND_MS)
      throw new Rejection('transient', `its bindings went unchecked for ${formatDuration(blindMs)}; check its load`);
    // Even if another queue replaced it, an event may have arrived while neither queue was bound.
    const gone = last?.queues.find((queue) => !queues.includes(queue));
    if (gone) throw new Rejection('transient', `the application's queue ${gone} has lost its binding`);
    last = { queues, at };
  }

  /** Each call gets a check that begins after it. */
  const check = batched<void, never>(async () => {
    await checkNow().catch(end);
    life.signal.throwIfAborted();
    return [];
  });

  async function keepChecking(): Promise<void> {
    while (!life.signal.aborted) {
      await pause(CHECK_EVERY_MS, life.signal);
      await check().catch(() => {});
    }
  }

  async function attach(): Promise<void> {
    // A queue left by an earlier reader holds only unchecked events, and its binding may harm the application.
    await ask((own) => own.deleteQueue(name));
    await check();
    await ask(async (own) => {
      await own.assertQueue(name, { exclusive: true, durable: false, maxLength: MAX_QUEUED });
      await own.bindQueue(name, exchange, routingKey);
      await own.prefetch(PREFETCH);
      await own.consume(name, (message) =>
        message ? arrived.push(message) : end(new Rejection('transient', `queue ${name} was deleted`)),
      );
    });
    isBound = true;
    await check();
    void keepChecking();
  }

  /**
   * Whether the application's queue had room for this message: a burst can overflow it and drain between two checks.
   * Call this with ascending numbers.
   */
  function hadRoom(number: number): boolean {
    while ((rooms[1]?.after ?? Infinity) < number) rooms.shift();
    return number <= (rooms[0]?.upTo ?? 0);
  }

  /** Binding again is harmless, and restores a binding that was lost when the exchange was recreated. */
  async function countUnread(own: Channel): Promise<number> {
    const { messageCount } = await own.checkQueue(name);
    // Deliveries that were still in flight at the time of the count arrive before the reply to this request.
    await own.bindQueue(name, exchange, routingKey);
    return messageCount + arrived.length;
  }

  return {
    async catchUp(take) {
      if (!channel) await attach();
      for (let left = Infinity; left > 0; ) {
        left = Math.min(left, await ask(countUnread));
        const messages = arrived.splice(0);
        const newest = messages.at(-1);
        const first = taken + 1;
        taken += messages.length;
        left -= messages.length;
        if (newest) {
          await check();
          await take(messages.flatMap(({ content }, index) => (hadRoom(first + index) ? [content] : [])));
          await ask(async (own) => own.ack(newest, true));
        } else if (left > 0) await pause(HANDOVER_MS, life.signal);
      }
    },
    inspect: checkNow,
    close: () => end(),
  };
}
