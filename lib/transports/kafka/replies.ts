import type { Cluster, PartitionMetadata } from 'kafkajs';

// Two things that kafkajs leaves out of a broker's replies. It has no hook for either, so this reaches into one cluster.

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

/** Of the fields before the records in a reply for one partition, but for the topic's name: the version that added each, and its size. */
const FETCH_FIELDS = [
  [4, 44],
  [5, 8],
  [7, 6],
  [11, 4],
] as const;
const BATCH_HEADER_BYTES = 61;

/** The offset after the first batch of a fetch. Compaction can leave a batch with no record, which alone tells this. */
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
