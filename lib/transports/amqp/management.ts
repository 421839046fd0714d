import type { AmqpSettings } from '../../config/sinks.js';
import { httpClient } from '../../support/http-client.js';
import { tryParseJson } from '../../support/json.js';
import { readCaFile } from '../../support/text-file.js';
import { limitsOf, networkRejection, within } from '../network.js';
import { READER_PREFIX } from '../reader.js';
import { Rejection } from '../sink.js';

// What RabbitMQ's management API shows and AMQP cannot: where an exchange's messages go.

type Arguments = Record<string, unknown>;

interface Binding {
  destination: string;
  destination_type: 'queue' | 'exchange';
  routing_key: string;
  arguments: Arguments;
}

export interface Exchange {
  name: string;
  type: string;
  arguments: Arguments;
  policy?: string;
}

export interface Queue {
  name: string;
  type: string;
  arguments: Arguments;
  exclusive: boolean;
  /** These are statistics, so they are some seconds old, and absent at first. */
  state?: string;
  messages_ready?: number;
  message_bytes_ready?: number;
}

export interface Policy {
  name: string;
  pattern: string;
  'apply-to': string;
  priority: number;
  definition: Arguments;
}

function matchesTopic(pattern: readonly string[], words: readonly string[]): boolean {
  // The numbers of words that the parts so far can have taken.
  let reached = [0];
  for (const part of pattern) {
    const [least = Infinity] = reached;
    reached =
      part === '#'
        ? [...words.keys(), words.length].filter((taken) => taken >= least)
        : reached.filter((at) => at < words.length && (part === '*' || part === words[at])).map((at) => at + 1);
  }
  return reached.includes(words.length);
}

const wordsOf = (key: string) => (key ? key.split('.') : []);

/** Whether a binding takes every event. The types are those that give each matching queue a copy. */
export const TAKES_ALL: Record<string, (binding: Binding, routingKey: string) => boolean> = {
  direct: (binding, routingKey) => binding.routing_key === routingKey,
  fanout: () => true,
  topic: (binding, routingKey) => matchesTopic(wordsOf(binding.routing_key), wordsOf(routingKey)),
  headers: ({ arguments: { 'x-match': mode = 'all', ...wanted } }) =>
    mode === 'all' && Object.keys(wanted).length === 0,
};

export const isOurs = (queue: string) => queue.startsWith(READER_PREFIX);

export type Management = Awaited<ReturnType<typeof openManagement>>;

/** Opening the client makes no request. */
export async function openManagement(settings: AmqpSettings, managementUrl: string, stop?: AbortSignal) {
  const url = new URL(managementUrl);
  const broker = new URL(settings.url);
  if (!url.username)
    [url.username, url.password] = broker.username ? [broker.username, broker.password] : ['guest', 'guest'];
  const client = httpClient(url, await readCaFile(settings.sinkCaFile, 'sinkCaFile'));
  const base = url.pathname.replace(/(\/api)?\/*$/, '/api');
  const vhost = encodeURIComponent(decodeURIComponent(broker.pathname.slice(1)) || '/');

  /** Undefined for what does not exist. */
  async function get<Reply>(kind: string, name?: string, more = ''): Promise<Reply | undefined> {
    const path = `${base}/${kind}/${vhost}${name === undefined ? '' : `/${encodeURIComponent(name)}`}${more}`;
    const { status, body } = await within(
      limitsOf(settings).timeoutMs,
      (signal) => client.exchange({ method: 'GET', path, signal }),
      stop,
    ).catch((error) => {
      throw networkRejection(error, 'amqpManagementUrl');
    });
    const reply = tryParseJson(body.toString())?.value;
    if (status === 200 && reply) return reply as Reply;
    if (status === 404 && reply && name !== undefined) return undefined;
    if (status === 401 || status === 403)
      throw new Rejection('broken', 'its management API refused the login; give the user the tag "management"');
    const kindOfFailure = status >= 500 ? 'transient' : 'broken';
    throw new Rejection(kindOfFailure, `its management API answered HTTP ${status}; check amqpManagementUrl`);
  }

  const exchange = (name: string) => get<Exchange>('exchanges', name, '?disable_stats=true');

  /** The queues that get every event, also through other exchanges. */
  async function boundQueues(from: Exchange, visited = new Set([from.name])): Promise<string[]> {
    const bindings = (await get<Binding[]>('exchanges', from.name, '/bindings/source')) ?? [];
    const queues = [];
    for (const binding of bindings.filter((each) => TAKES_ALL[from.type]?.(each, settings.routingKey))) {
      const { destination, destination_type } = binding;
      if (destination_type === 'queue') queues.push(destination);
      else if (!visited.has(destination)) {
        const next = await exchange(destination);
        if (next) queues.push(...(await boundQueues(next, visited.add(destination))));
      }
    }
    return [...new Set(queues)];
  }

  return {
    exchange,
    boundQueues,
    queue: (name: string) => get<Queue>('queues', name),
    policies: async (kind: 'policies' | 'operator-policies') => (await get<Policy[]>(kind)) ?? [],
    close: client.close,
  };
}
