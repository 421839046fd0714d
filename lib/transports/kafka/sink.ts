import type { PartitionMetadata } from 'kafkajs';
import type { KafkaSettings } from '../../config/sinks.js';
import { count } from '../../support/text.js';
import { LONGEST_TIMER_MS } from '../../support/timing.js';
import { limitsOf } from '../network.js';
import { Rejection, type SinkFinding, type Transport } from '../sink.js';
import { type KafkaTopic, kafkaLink } from './client.js';

interface Entry {
  key: string;
  value: string;
}

const ALL_REPLICAS = -1;

/** MinIO's choice: 32-bit FNV-1a, signed. Most other producers hash otherwise, and would split a key's events. */
export function partitionOf(key: string, partitions: number): number {
  const hash = Buffer.from(key).reduce((sum, byte) => Math.imul(sum ^ byte, 0x01000193), 0x811c9dc5 | 0);
  return Math.abs(hash % partitions);
}

export async function kafkaTransport(settings: KafkaSettings): Promise<Transport<Entry>> {
  const link = await kafkaLink(settings);
  const destination = `Kafka topic ${settings.topic} at ${settings.brokers.join(',')}`;
  const timeout = Math.min(limitsOf(settings).timeoutMs, LONGEST_TIMER_MS);

  function produce(topic: KafkaTopic, partition: PartitionMetadata, messages: Entry[]): Promise<unknown> {
    const topicData = [{ topic: topic.name, partitions: [{ partition: partition.partitionId, messages }] }];
    return topic.atLeader(partition, (broker) => broker.produce({ topicData, acks: ALL_REPLICAS, timeout }));
  }

  /** Kafka takes or refuses a partition's messages together, so a refusal of several is traced to each one. */
  async function settle(partition: PartitionMetadata, own: Entry[], signal: AbortSignal) {
    const outcome = await link
      .use(signal, (topic) => produce(topic, partition, own))
      .then(
        () => 'accepted' as const,
        (rejection: Rejection) => rejection,
      );
    const outcomes = new Map(own.map((entry) => [entry, outcome]));
    if (own.length === 1 || outcome === 'accepted' || outcome.kind !== 'refused') return outcomes;
    for (const entry of own) outcomes.set(entry, (await settle(partition, [entry], signal)).get(entry) ?? outcome);
    return outcomes;
  }

  return {
    destination,
    concurrency: 8,
    maxBatchEntries: 200,
    // Half of a broker's default limit for a batch.
    maxBatchBytes: 2 ** 19,
    encode: ({ bucket, key, body }) => ({
      entry: { key: `${bucket}/${key}`, value: body },
      bytes: Buffer.byteLength(bucket + key + body),
    }),

    async deliver(entries, signal) {
      const partitions = await link.use(signal, (topic) => topic.partitions());
      const places = entries.map(({ key }) => partitionOf(key, partitions.length));
      const settling = partitions.flatMap((partition) => {
        const own = entries.filter((_, index) => places[index] === partition.partitionId);
        return own.length > 0 ? settle(partition, own, signal) : [];
      });
      const outcomes = new Map((await Promise.all(settling)).flatMap((each) => [...each]));
      return entries.map(
        (entry) =>
          outcomes.get(entry) ?? new Rejection('transient', 'it did not list the partition; check the brokers'),
      );
    },

    inspect: () =>
      link.inspect(destination, async (topic) => {
        await topic.cluster.refreshMetadata();
        const partitions = await topic.partitions();
        // The listed brokers may be in reach while the addresses that the cluster advertises are not.
        for (const partition of partitions) await topic.atLeader(partition, async () => {});
        const detail = `${destination}, with ${count(partitions.length, 'partition')}`;
        return [{ name: 'broker', result: 'pass', detail }, judgeReplicas(partitions)];
      }),
    close: () => link.close(),
  };
}

function judgeReplicas(partitions: PartitionMetadata[]): SinkFinding {
  const fewest = Math.min(...partitions.map(({ isr }) => isr.length));
  if (fewest > 1)
    return { name: 'replicas', result: 'pass', detail: `at least ${fewest} of each partition are in sync` };
  const detail = 'a partition has only one in sync, so the loss of one broker can lose what it accepted: add replicas';
  return { name: 'replicas', result: 'warn', detail };
}
