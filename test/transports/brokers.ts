import type { TlsOptions } from 'node:tls';
import { beforeAll, onTestFinished } from 'vitest';
import { partitionOf } from '../../lib/transports/kafka/sink.js';
import { AMQP, kafkaProtocol, NATS, type Publish, startBrokerGateway } from '../services/broker-gateway.js';
import { type Kafka, startKafka } from '../services/kafka.js';
import { type Nats, startNats } from '../services/nats.js';
import { type Rabbit, startRabbit } from '../services/rabbitmq.js';

export const BROKERS = ['nats', 'amqp', 'kafka'] as const;

export async function gatewayBefore(...args: Parameters<typeof startBrokerGateway>) {
  const gateway = await startBrokerGateway(...args);
  onTestFinished(() => gateway.stop());
  return gateway;
}

const idsIn = ({ body }: Publish) => [...body.matchAll(/\{"id":"(\w+)"\}/g)].map(([, id]) => id);

/** Each kind of broker, as `useDestinations` gives the other sinks. `messages` has what arrived, with its metadata. */
export function useBrokers(kinds: readonly string[] = BROKERS) {
  const servers = {} as { nats: Nats; rabbit: Rabbit; kafka: Kafka };
  beforeAll(async () => {
    [servers.nats, servers.rabbit, servers.kafka] = await Promise.all([
      kinds.includes('nats') ? startNats() : undefined,
      kinds.includes('amqp') ? startRabbit() : undefined,
      kinds.includes('kafka') ? startKafka() : undefined,
    ]);
    return () => Promise.all([servers.nats?.stop(), servers.rabbit?.end(), servers.kafka?.stop()]);
  });

  const common = (created: { messages(): Promise<{ body: string }[]> }, failure: number, throttled = failure) => ({
    bodies: async () => (await created.messages()).map(({ body }) => JSON.parse(body)),
    idsIn,
    throttled: { status: throttled },
    failing: (fails: (id: string) => boolean) => (request: Publish, forward) =>
      idsIn(request).some(fails) ? { status: failure } : forward(),
  });

  async function nats(tls?: TlsOptions, stream = {}) {
    const created = await servers.nats.createStream(stream);
    const gateway = await gatewayBefore(tls ? announcingTls : NATS, servers.nats.port, tls);
    const settings = { natsUrl: `nats://127.0.0.1:${gateway.port}`, natsSubject: created.subject };
    return { ...created, ...common(created, 503, 429), gateway, settings: { ...settings, natsTlsFirst: `${!!tls}` } };
  }

  async function amqp(tls?: TlsOptions, queue = {}) {
    const created = await servers.rabbit.createQueue(queue);
    const gateway = await gatewayBefore(AMQP, servers.rabbit.port, tls);
    const amqpUrl = servers.rabbit.urlAt(gateway.port, tls ? 'amqps' : 'amqp');
    const settings = { amqpUrl, amqpExchange: created.name, amqpRoutingKey: 'events' };
    return { ...created, ...common(created, 500), gateway, settings };
  }

  async function kafka(tls?: TlsOptions, plainLogin?: string) {
    const created = await servers.kafka.createTopic();
    const gateway = await gatewayBefore(kafkaProtocol(plainLogin), servers.kafka.port, tls);
    return {
      ...created,
      // Not enough replicas; a request timed out.
      ...common(created, 19, 7),
      gateway,
      settings: { kafkaBrokers: `127.0.0.1:${gateway.port}`, kafkaTopic: created.name, kafkaTls: `${!!tls}` },
      failTogether: (a: string, b: string) => partitionOf(`data/${a}`, 4) === partitionOf(`data/${b}`, 4),
    };
  }

  return { servers, nats, amqp, kafka };
}

/** As a server with `handshake_first` does. */
const announcingTls: typeof NATS = (wire) =>
  NATS({ ...wire, toClient: (bytes) => wire.toClient(String(bytes).replace(/^INFO \{/, '$&"tls_required":true,')) });
