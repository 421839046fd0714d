import type { Cluster, PartitionMetadata } from 'kafkajs';

// kafkajs hides two things in a broker's replies: the healthy partitions when one has an error, and the end offset of
// an empty batch. It has no hook for either, so this file patches the internals of one cluster object.

const FETCH = 1;
const METADATA = 3;

interface Exchange {
  request: { apiKey: number; apiVersion: number };
  response: { decode(bytes: Buffer): Promise<object>; parse(decoded: object): Promise<unknown> };
}

interface Pool {
  send(exchange: Exchange): Promise<unknown>;
}

/** One partition's error is no failure of the others. A partition that has no leader says so in `leader`. */
function withoutPartitionErrors(decoded: object): object {
  const { topicMetadata } = decoded as { topicMetadata: { partitionMetadata: PartitionMetadata[] }[] };
  for (const { partitionMetadata } of topicMetadata)
    for (const partition of partitionMetadata) partition.partitionErrorCode = 0;
  return decoded;
}

/** The fields before the records in a one-partition reply, except the topic name: [version that added them, bytes]. */
const FETCH_FIELDS = [
  [4, 44],
  [5, 8],
  [7, 6],
  [11, 4],
] as const;
const BATCH_HEADER_BYTES = 61;

/** The offset after a fetch's first batch. Compaction can leave a batch empty, and then only its header gives this offset. */
function endOfFirstBatch(bytes: Buffer, version: number, topic: string): number | undefined {
  const start = FETCH_FIELDS.reduce((sum, [since, size]) => sum + (version >= since ? size : 0), topic.length);
  const batch = bytes.subarray(start);
  if (version < 4 || batch.length < BATCH_HEADER_BYTES || batch.readInt8(16) !== 2) return undefined;
  const isWhole = batch.length >= 12 + batch.readInt32BE(8);
  return isWhole ? Number(batch.readBigInt64BE(0)) + batch.readInt32BE(23) + 1 : undefined;
}

function amended({ request, response }: Exchange, topic: string): Exchange['response'] {
  const { decode, parse } = response;
  if (request.apiKey === METADATA) return { decode, parse: (decoded) => parse(withoutPartitionErrors(decoded)) };
  if (request.apiKey !== FETCH) return response;
  return {
    decode: async (bytes) => ({
      ...(await decode(bytes)),
      batchEnd: endOfFirstBatch(bytes, request.apiVersion, topic),
    }),
    parse,
  };
}

export function amendReplies(cluster: Cluster, topic: string): void {
  const builder = (cluster as unknown as { connectionPoolBuilder: { build(to?: object): Promise<Pool> } })
    .connectionPoolBuilder;
  const { build } = builder;
  builder.build = async (to) => {
    const pool = await build(to);
    const send = pool.send.bind(pool);
    pool.send = (exchange) => send({ ...exchange, response: amended(exchange, topic) });
    return pool;
  };
}
