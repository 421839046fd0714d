import type { Broker, PartitionMetadata } from 'kafkajs';
import pLimit from 'p-limit';
import type { KafkaSettings } from '../../config/sinks.js';
import { log } from '../../support/log.js';
import { Backoff } from '../../support/timing.js';
import { limitsOf } from '../network.js';
import { allOf, type Reader, type Reading, type Take } from '../reader.js';
import { Rejection } from '../sink.js';
import { type KafkaTopic, kafkaErrorType, kafkaLink, loadKafka } from './client.js';
import { addCodecs } from './codecs.js';

/** Compressed events grow some twenty times when they are unpacked. */
const FETCH_BYTES = 2 ** 19;
const READ_UNCOMMITTED = 0;
const LATEST = -1;
const EARLIEST = -2;
const GROUP = 0;
/** With these values a group only stores offsets. It needs no members, since the lease chooses the one reader. */
const NO_MEMBER = { groupGenerationId: -1, memberId: '' };
/** A cluster returns these errors while it first creates the topic for group offsets, or while a coordinator moves. */
const COORDINATOR_BUSY = ['GROUP_COORDINATOR_NOT_AVAILABLE', 'GROUP_LOAD_IN_PROGRESS', 'NOT_COORDINATOR_FOR_GROUP'];

/** By partition. */
type Offsets = Map<number, number>;

interface Fetched {
  offset: string;
  value: Buffer | null;
  isControlRecord?: boolean;
}

/** Methods that kafkajs has, and its types lack. */
interface WholeBroker extends Broker {
  findGroupCoordinator(group: object): Promise<{ coordinator: { nodeId: number } }>;
  listOffsets(wanted: object): Promise<{ responses: { partitions: { partition: number; offset: string }[] }[] }>;
}

const offsetsOf = (partitions: { partition: number; offset: string }[] = []): Offsets =>
  new Map(partitions.map(({ partition, offset }) => [partition, Number(offset)]));

/** The earliest or latest offset of each partition. All the partitions must have the same leader. */
async function edgesOf(topic: KafkaTopic, partitions: PartitionMetadata[], timestamp: number): Promise<Offsets> {
  const wanted = partitions.map(({ partitionId }) => ({ partition: partitionId, timestamp }));
  const { responses } = await topic.atLeader(partitions[0] as PartitionMetadata, (broker) =>
    (broker as WholeBroker).listOffsets({
      isolationLevel: READ_UNCOMMITTED,
      topics: [{ topic: topic.name, partitions: wanted }],
    }),
  );
  return offsetsOf(responses[0]?.partitions);
}

/** `next` is where to go on. It is `offset` again when the broker gave nothing, as under a quota or from tiered storage. */
async function fetchFrom(topic: KafkaTopic, partition: PartitionMetadata, offset: number) {
  const partitions = [{ partition: partition.partitionId, fetchOffset: String(offset), maxBytes: FETCH_BYTES }];
  const { responses, batchEnd = offset } = await topic.atLeader(partition, (broker) =>
    broker.fetch({ topics: [{ topic: topic.name, partitions }], isolationLevel: READ_UNCOMMITTED, maxWaitTime: 500 }),
  );
  const fetched: Fetched[] = responses[0]?.partitions[0]?.messages ?? [];
  // A batch comes whole, also when the offset lies inside it.
  const messages = fetched.filter((message) => Number(message.offset) >= offset);
  const last = messages.at(-1);
  return {
    bodies: messages.flatMap(({ value, isControlRecord }) => (isControlRecord || !value ? [] : value)),
    next: last ? Number(last.offset) + 1 : Math.max(offset, batchEnd),
  };
}

/** Reads the topic with a consumer group of its own. */
export async function kafkaReader(settings: KafkaSettings, { name: groupId, signal }: Reading): Promise<Reader> {
  addCodecs(await loadKafka());
  const link = await kafkaLink(settings);
  const ask = <T>(work: (topic: KafkaTopic) => Promise<T>) => link.ask(work, signal);
  const { timeoutMs } = limitsOf(settings);
  /** The offset of each partition's next message. Negative or absent where nothing is committed. */
  let positions: Offsets | undefined;

  /** The client's own search for the coordinator discards the broker's errors. */
  async function atCoordinator<T>(request: (broker: Broker, topic: KafkaTopic) => Promise<T>): Promise<T> {
    const attempt = async (topic: KafkaTopic) => {
      const { brokerPool } = topic.cluster as unknown as {
        brokerPool: { findConnectedBroker(): Promise<WholeBroker> };
      };
      const { coordinator } = await (await brokerPool.findConnectedBroker()).findGroupCoordinator({
        groupId,
        coordinatorType: GROUP,
      });
      return { answer: await request(await topic.cluster.findBroker({ nodeId: String(coordinator.nodeId) }), topic) };
    };
    const unlessBusy = (error: unknown) =>
      COORDINATOR_BUSY.includes(kafkaErrorType(error) ?? '') ? undefined : Promise.reject(error);
    const backoff = new Backoff();
    const began = performance.now();
    while (performance.now() - began < timeoutMs) {
      const done = await ask((topic) => attempt(topic).catch(unlessBusy));
      if (done) return done.answer;
      await backoff.wait(signal);
    }
    throw new Rejection('transient', 'it has no coordinator for groups; check the topic __consumer_offsets');
  }

  async function committedOffsets(all: PartitionMetadata[]): Promise<Offsets> {
    const partitions = all.map(({ partitionId }) => ({ partition: partitionId }));
    const { responses } = await atCoordinator((broker, { name }) =>
      broker.offsetFetch({ groupId, topics: [{ topic: name, partitions }] as never }),
    );
    return offsetsOf(responses[0]?.partitions);
  }

  async function commit(partition: number, offset: number): Promise<void> {
    const partitions = [{ partition, offset: String(offset) }];
    await atCoordinator((broker, { name }) =>
      broker.offsetCommit({ groupId, ...NO_MEMBER, topics: [{ topic: name, partitions }] }),
    );
    positions?.set(partition, offset);
  }

  /** A position that the partition no longer has, since records expired or the topic was made anew, starts over. */
  function startOf(partition: number, oldest: number, end: number): number {
    const position = positions?.get(partition) ?? -1;
    if (position >= oldest && position <= end) return position;
    if (position >= 0)
      log.warn({ topic: settings.topic, partition }, 'records are gone unread: their events will be sent again');
    positions?.set(partition, oldest);
    return oldest;
  }

  async function readPartition(partition: PartitionMetadata, start: number, end: number, take: Take): Promise<void> {
    const id = partition.partitionId;
    const backoff = new Backoff();
    let offset = start;
    let movedAt = performance.now();
    while (offset < end) {
      const { bodies, next } = await ask((topic) => fetchFrom(topic, partition, offset));
      if (next > offset) {
        await take(bodies);
        await commit(id, next);
        offset = next;
        movedAt = performance.now();
        backoff.reset();
      } else if (performance.now() - movedAt < timeoutMs) await backoff.wait(signal);
      else
        throw new Rejection('transient', `partition ${id} gives no records from offset ${offset}; check its storage`);
    }
  }

  /** Reads one partition at a time, to bound memory. A failing partition does not stop the others. */
  async function readLeader(partitions: PartitionMetadata[], take: Take): Promise<void> {
    const ends = await ask((topic) => edgesOf(topic, partitions, LATEST));
    const behind = partitions.filter(({ partitionId: id }) => positions?.get(id) !== ends.get(id));
    if (behind.length === 0) return;
    const oldest = await ask((topic) => edgesOf(topic, behind, EARLIEST));
    const oneAtATime = pLimit(1);
    await allOf(
      behind.map((partition) => {
        const { partitionId: id } = partition;
        const end = ends.get(id) as number;
        return oneAtATime(() => readPartition(partition, startOf(id, oldest.get(id) as number, end), end, take));
      }),
    );
  }

  return {
    async catchUp(take) {
      const partitions = await ask((topic) => topic.partitions());
      positions ??= await committedOffsets(partitions);
      const leaders = [...new Set(partitions.map(({ leader }) => leader))];
      const ledBy = (id: number) => partitions.filter(({ leader }) => leader === id);
      await allOf(leaders.map((leader) => readLeader(ledBy(leader), take)));
    },
    inspect: () => ask((topic) => topic.partitions()).then(committedOffsets),
    close: () => link.close(),
  };
}
