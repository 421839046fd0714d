// How a soak's events get from MinIO to the application, and what breaks on that way.
import { setTimeout as sleep } from 'node:timers/promises';
import { NotificationConfig, QueueConfig } from 'minio';
import { awsError, startGateway } from '../services/gateway.js';
import type { Minio, MinioOptions } from '../services/minio.js';
import { type Environment, freePort, temporaryDirectory } from '../services/process.js';
import { startRabbit } from '../services/rabbitmq.js';
import { startSqs } from '../services/sqs.js';
import { type Faults, isPoisoned, lasting } from './fixtures.js';

export interface Route {
  /** MinIO's target. Its queue is short, so that MinIO itself drops events whenever the way is slow. */
  target: MinioOptions;
  env: Environment;
  /** The process that feeds the ledger, and what it prints when it is ready. */
  feeder: { args: string[]; ready: RegExp };
  subscribe(minio: Minio, bucket: string): Promise<unknown>;
  /** All that the application has received, in order. */
  records(): Promise<unknown[]>;
  faults: Faults;
  stop(): Promise<unknown>;
}

const QUEUE_LIMIT = 30;
const RELAY_TOKEN = 'test-relay-token';

/** `address` is where the nodes can reach the relay. */
export async function throughRelay(address: string): Promise<Route> {
  const [listen, sqs] = [`${address}:${await freePort()}`, await startSqs()];
  const [queue, sink] = await Promise.all([sqs.createQueue(), startGateway(sqs.endpoint)]);
  const inSink = (fault) => lasting(() => sink.behave(fault), sink.behave);
  return {
    target: { webhook: { endpoint: `http://${listen}/events`, token: RELAY_TOKEN, queueLimit: QUEUE_LIMIT } },
    env: { QUEUE_URL: queue.url.replace(sqs.endpoint, sink.url), RELAY_TOKEN },
    feeder: { args: ['relay', '--listen', listen], ready: /"msg":"listening"/ },
    subscribe: (minio, bucket) => minio.subscribe(bucket),
    records: queue.records,
    faults: {
      'the queue is down': inSink(() => awsError('ServiceUnavailable', 503)),
      'the queue hangs': inSink(() => 'hang'),
      "the queue's answers are lost": inSink((_request, forward) => forward().then(() => 'hang')),
      'the queue fails some messages': inSink(({ body }, forward) =>
        isPoisoned(body) ? awsError('InternalError', 500) : forward(),
      ),
    },
    stop: () => Promise.all([sink.stop(), sqs.stop()]),
  };
}

/** A fault of the application's queue that is shorter than this can fall between two of the reader's checks. */
const BLIND_MS = 2000;

/** MinIO publishes to RabbitMQ itself, and a standing reader feeds the ledger. The application reads only at the end. */
export async function throughRabbit(): Promise<Route> {
  const rabbit = await startRabbit();
  const { name, messages } = await rabbit.createQueue();
  const target = {
    ...{ ENABLE: 'on', URL: rabbit.url, EXCHANGE: name, EXCHANGE_TYPE: 'direct', ROUTING_KEY: 'events' },
    ...{ DURABLE: 'on', DELIVERY_MODE: '2', QUEUE_DIR: temporaryDirectory('queue'), QUEUE_LIMIT: String(QUEUE_LIMIT) },
  };
  const inQueue = (begin, end) => lasting(() => begin().then(() => sleep(BLIND_MS)), end);
  const bind = () => rabbit.withChannel((channel) => channel.bindQueue(name, name, 'events'));
  const unbind = () => rabbit.withChannel((channel) => channel.unbindQueue(name, name, 'events'));
  const setLimit = (limit = {}) =>
    rabbit.manage('PUT', 'policies/%2F/full', {
      pattern: `^${name}$`,
      'apply-to': 'queues',
      definition: { ...limit, overflow: 'reject-publish' },
    });
  // If the limit and `overflow` came together, RabbitMQ would first drop the messages that the application has not read.
  await setLimit();
  return {
    target: {
      env: Object.fromEntries(Object.entries(target).map(([key, value]) => [`MINIO_NOTIFY_AMQP_${key}_B`, value])),
    },
    env: {
      RECONCILER_FEED: 'sink',
      RECONCILER_AMQP_URL: rabbit.url,
      RECONCILER_AMQP_EXCHANGE: name,
      RECONCILER_AMQP_ROUTING_KEY: 'events',
      RECONCILER_AMQP_MANAGEMENT_URL: rabbit.managementUrl,
    },
    feeder: { args: ['record', '--broker'], ready: /"msg":"reading"/ },
    subscribe({ client }, bucket) {
      const [rule, rules] = [new QueueConfig('arn:minio:sqs::B:amqp'), new NotificationConfig()];
      for (const event of ['s3:ObjectCreated:*', 's3:ObjectRemoved:*']) rule.addEvent(event);
      rules.add(rule);
      return client.setBucketNotification(bucket, rules);
    },
    records: async () => (await messages()).flatMap(({ body }) => JSON.parse(body).Records),
    faults: {
      'the broker restarts': lasting(rabbit.stop, rabbit.start),
      "the application's queue is unbound": inQueue(unbind, bind),
      "the application's queue is full": inQueue(
        () => setLimit({ 'max-length': 1 }),
        () => setLimit(),
      ),
      "the application's queue is missing": inQueue(
        () =>
          unbind()
            .then(messages)
            .then(() => rabbit.withChannel((channel) => channel.deleteQueue(name))),
        () => rabbit.withChannel((channel) => channel.assertQueue(name)).then(bind),
      ),
    },
    stop: rabbit.end,
  };
}
