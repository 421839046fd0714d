import type { AmqpSettings } from '../../config/sinks.js';
import { OTHER_FEEDS, refusal } from '../reader.js';
import { Rejection } from '../sink.js';
import { NO_EXCHANGE } from './client.js';
import { type Exchange, isOurs, type Management, type Policy, type Queue, TAKES_ALL } from './management.js';

// Whether an event that is published now reaches the application. Our own copy of it does not show that.

/** Twice the usual size of an event. It is used when a queue's statistics give no average size. */
const EVENT_BYTES = 2048;
const WORKING_STATES = ['running', 'live', 'idle', 'flow'];

const notShown = (why: string) => new Rejection('transient', `${why}, or ${OTHER_FEEDS}`);

function refuseUnfit({ name, type, arguments: given, policy }: Exchange, policies: Policy[]): void {
  if (!TAKES_ALL[type])
    throw refusal(`exchange ${name} is of type ${type}, so another queue may take the application's messages`);
  if (given['alternate-exchange'] ?? policies.find((each) => each.name === policy)?.definition['alternate-exchange'])
    throw refusal(`exchange ${name} has an alternate exchange, whose messages another queue would take`);
}

/** A queue reports its policy only seconds later, so policies are matched here. At equal priority, any of them may apply. */
function policiesOf({ name, type }: Queue, policies: Policy[]): Policy[] {
  const kinds = ['all', 'queues', type === 'stream' ? 'streams' : `${type}_queues`];
  const fits = ({ pattern }: Policy) => {
    try {
      return new RegExp(pattern).test(name);
    } catch {
      // The broker's regular expressions have syntax that JavaScript lacks, so assume that the policy applies.
      return true;
    }
  };
  const fitting = policies.filter((policy) => kinds.includes(policy['apply-to']) && fits(policy));
  const highest = Math.max(...fitting.map(({ priority }) => priority));
  return fitting.filter(({ priority }) => priority === highest);
}

/** How many messages the queue holds before it refuses one or drops one. A stream drops by its retention, read or not. */
function capacityOf(queue: Queue, policies: Policy[]): number {
  if (queue.type === 'stream') return Infinity;
  const limit = (key: string) =>
    Math.min(
      ...[queue.arguments[`x-${key}`], ...policies.map(({ definition }) => definition[key])].map((value) =>
        Number(value ?? Infinity),
      ),
    );
  const eventBytes = (queue.message_bytes_ready ?? 0) / (queue.messages_ready ?? 0) || EVENT_BYTES;
  return Math.min(limit('max-length'), Math.floor(limit('max-length-bytes') / eventBytes));
}

interface Route {
  /** The names of the application's queues. */
  queues: string[];
  /** How many more messages all of them are sure to take. */
  room: number;
}

/**
 * Throws unless the application has a queue that takes every event, and each such queue has room.
 * `countReady` asks the broker itself, since the management API's counts are some seconds old.
 * `ownQueue`, once it is bound, shows that the API is that of the same broker.
 */
export async function checkRoute(
  { exchange: name, routingKey }: AmqpSettings,
  management: Management,
  countReady: (queue: string) => Promise<number>,
  ownQueue: string | undefined,
): Promise<Route> {
  const [exchange, policies, operatorPolicies] = await Promise.all([
    management.exchange(name),
    management.policies('policies'),
    management.policies('operator-policies'),
  ]);
  if (!exchange) throw new Rejection('transient', NO_EXCHANGE);
  refuseUnfit(exchange, policies);
  const bound = await management.boundQueues(exchange);
  if (ownQueue && !bound.includes(ownQueue))
    throw new Rejection(
      'transient',
      "its management API does not show the reader's own binding; check that amqpManagementUrl is of the same broker",
    );
  const names = bound.filter((queue) => !isOurs(queue));
  const queues = (await Promise.all(names.map(management.queue))).filter((queue) => queue !== undefined);
  if (queues.length === 0)
    throw notShown(
      `no queue of the application takes every event with the key ${JSON.stringify(routingKey)}; bind one`,
    );
  let room = Infinity;
  for (const queue of queues) {
    if (queue.state && !WORKING_STATES.includes(queue.state))
      throw notShown(`the application's queue ${queue.name} is ${queue.state}; restore it`);
    const capacity = capacityOf(queue, [...policiesOf(queue, policies), ...policiesOf(queue, operatorPolicies)]);
    if (capacity === Infinity) continue;
    // Only its owner may ask an exclusive queue.
    const ready = queue.exclusive ? (queue.messages_ready ?? 0) : await countReady(queue.name);
    if (ready >= capacity) throw notShown(`the application's queue ${queue.name} is full; let its consumer catch up`);
    room = Math.min(room, capacity - ready);
  }
  return { queues: queues.map((queue) => queue.name), room };
}
