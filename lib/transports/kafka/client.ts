import { createRequire } from 'node:module';
import { connect, isIP } from 'node:net';
import { connect as connectTls } from 'node:tls';
import type { Broker, Cluster, ISocketFactory, KafkaConfig, PartitionMetadata, SASLOptions } from 'kafkajs';
import type { KafkaSettings } from '../../config/sinks.js';
import { LONGEST_TIMER_MS } from '../../support/timing.js';
import { causesOf, connectionCut, Link, loadClient, readTlsFiles, socketRejection, whenAborted } from '../link.js';
import { limitsOf } from '../network.js';
import { READER_PREFIX } from '../reader.js';
import { Rejection } from '../sink.js';
import { amendReplies } from './replies.js';

const MECHANISMS = { plain: 'plain', sha256: 'scram-sha-256', sha512: 'scram-sha-512' } as const;
/** So that added partitions are used soon. */
const METADATA_MAX_AGE_MS = 10_000;

/** The name that Kafka gives a failure, such as `NOT_ENOUGH_REPLICAS`. */
export const kafkaErrorType = (error: unknown) =>
  causesOf(error)
    .map((cause) => (cause as { type?: string } | undefined)?.type)
    .find(Boolean);

const KNOWN: Record<string, [Rejection['kind'], string]> = {
  UNKNOWN_TOPIC_OR_PARTITION: ['transient', 'the topic does not exist; check kafkaTopic, or create it'],
  TOPIC_AUTHORIZATION_FAILED: ['broken', 'the user lacks a right to the topic; grant it in Kafka'],
  GROUP_AUTHORIZATION_FAILED: [
    'broken',
    `the user may not read as a group; grant that for the prefix ${READER_PREFIX}`,
  ],
  UNSUPPORTED_SASL_MECHANISM: ['broken', 'it does not offer this SASL mechanism; check kafkaMechanism'],
  MESSAGE_TOO_LARGE: ['refused', "the message is over the topic's max.message.bytes; raise that"],
  RECORD_LIST_TOO_LARGE: ['refused', "the message is over the topic's segment size; raise that"],
  INVALID_RECORD: ['refused', "it refused the message as invalid; check the topic's validation"],
  NOT_ENOUGH_REPLICAS: ['transient', 'too few replicas are in sync; check the brokers'],
  NOT_ENOUGH_REPLICAS_AFTER_APPEND: ['transient', 'too few replicas are in sync; check the brokers'],
};

function explain(error: unknown): Rejection {
  const type = kafkaErrorType(error);
  const names = causesOf(error).map((cause) => (cause as Error | undefined)?.name);
  const known = KNOWN[type ?? ''];
  if (known) return new Rejection(...known);
  if (names.includes('KafkaJSSASLAuthenticationError'))
    return new Rejection('broken', 'it refused the login; check kafkaUsername, kafkaPassword and kafkaMechanism');
  if (type) return new Rejection('transient', `it answered ${type}; check the brokers`);
  // A listener that requires TLS or SASL just closes the connection of a client that does not use them.
  if (names.includes('KafkaJSConnectionClosedError')) return connectionCut('kafkaBrokers, kafkaTls and kafkaUsername');
  return socketRejection(error, 'kafkaBrokers', 'kafkaTls');
}

/** kafkajs 2.2.4 polls an empty queue every millisecond, with a negative timeout of which newer Nodes warn. */
function stopIdlePolling(): void {
  const { prototype } = createRequire(import.meta.url)('kafkajs/src/network/requestQueue');
  const schedule = prototype.scheduleCheckPendingRequests;
  prototype.scheduleCheckPendingRequests = function (this: { pending: unknown[] }) {
    if (this.pending.length > 0) schedule.call(this);
  };
}

let loading: Promise<typeof import('kafkajs')> | undefined;

export function loadKafka(): Promise<typeof import('kafkajs')> {
  loading ??= loadClient(import('kafkajs'), 'kafkajs@2.2.4').then((loaded) => {
    stopIdlePolling();
    return loaded.default;
  });
  return loading;
}

/** One topic, by single requests. The client's producer and consumer would retry and rebalance out of sight. */
export class KafkaTopic {
  constructor(
    readonly cluster: Cluster,
    readonly name: string,
  ) {}

  async partitions(): Promise<PartitionMetadata[]> {
    await this.cluster.refreshMetadataIfNecessary();
    return this.cluster.findTopicPartitionMetadata(this.name);
  }

  /** A request to a partition's leader. After a failure, the next one may have to go elsewhere. */
  async atLeader<T>({ leader, partitionId }: PartitionMetadata, request: (broker: Broker) => Promise<T>): Promise<T> {
    if (leader < 0) {
      await this.cluster.refreshMetadata();
      throw new Rejection('transient', `partition ${partitionId} has no leader; check the brokers`);
    }
    try {
      return await request(await this.cluster.findBroker({ nodeId: String(leader) }));
    } catch (error) {
      if (kafkaErrorType(error)) await this.cluster.refreshMetadata().catch(() => {});
      throw error;
    }
  }
}

export async function kafkaLink(settings: KafkaSettings): Promise<Link<KafkaTopic>> {
  const { Kafka, logLevel } = await loadKafka();
  const { brokers, login } = settings;
  const files = await readTlsFiles(settings);
  const timeoutMs = Math.min(limitsOf(settings).timeoutMs, LONGEST_TIMER_MS);
  const config: KafkaConfig = {
    brokers,
    clientId: 'bucket-reconciler',
    ...(login && { sasl: { ...login, mechanism: MECHANISMS[login.mechanism] } as SASLOptions }),
    // A broker that hangs must leave time to try the next. The caller enforces the time limit on everything else.
    connectionTimeout: brokers.length > 1 ? timeoutMs / brokers.length : Math.min(timeoutMs + 100, LONGEST_TIMER_MS),
    enforceRequestTimeout: false,
    // Each retry of the first connection goes to another of the listed brokers.
    retry: { retries: brokers.length - 1, initialRetryTime: 1, maxRetryTime: 1 },
    logLevel: logLevel.NOTHING,
  };

  async function dial(life: AbortController): Promise<KafkaTopic> {
    const sockets = new Set<ReturnType<ISocketFactory>>();
    const socketFactory: ISocketFactory = ({ host, port, onConnect }) => {
      life.signal.throwIfAborted();
      const socket = settings.tls
        ? connectTls({ host, port, ...files, ...(!isIP(host) && { servername: host }) }, onConnect)
        : connect({ host, port }, onConnect);
      sockets.add(socket.on('close', () => sockets.delete(socket)));
      return socket.setNoDelay(true);
    };
    whenAborted(life.signal, () => {
      for (const socket of sockets) socket.destroy(connectionCut('kafkaBrokers'));
    });
    const topic = new KafkaTopic(clusterOf(new Kafka({ ...config, socketFactory })), settings.topic);
    amendReplies(topic.cluster, topic.name);
    await topic.cluster.connect();
    await topic.cluster.addTargetTopic(topic.name);
    return topic;
  }

  return new Link({ dial, explain }, settings);
}

/** The client hands its cluster only to a consumer's assigner. This consumer never connects or joins a group. */
function clusterOf(kafka: import('kafkajs').Kafka): Cluster {
  let found: Cluster | undefined;
  kafka.consumer({
    groupId: READER_PREFIX,
    // A mistyped topic must not be created automatically, since every repair would then go to it.
    allowAutoTopicCreation: false,
    metadataMaxAge: METADATA_MAX_AGE_MS,
    readUncommitted: true,
    partitionAssigners: [
      ({ cluster }) => {
        found = cluster;
        return { name: '', version: 0, assign: async () => [], protocol: () => ({ name: '', metadata: Buffer.of() }) };
      },
    ],
  });
  return found as Cluster;
}
