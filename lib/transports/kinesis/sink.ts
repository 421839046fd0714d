import { createHash } from 'node:crypto';
import { PutRecordsCommand, type Shard } from '@aws-sdk/client-kinesis';
import type { KinesisSettings } from '../../config/sinks.js';
import { formatDuration } from '../../support/duration.js';
import { count } from '../../support/text.js';
import { type Pacer, pacer } from '../../support/timing.js';
import { awsRejection, refusalOf, unconfirmed } from '../aws.js';
import { limitsOf, within } from '../network.js';
import { digest, Rejection, type Transport, unusable } from '../sink.js';
import { connectStream, describeStream, openShards } from './client.js';

/** A shard takes 1 MB and 1,000 records a second. One second at these rates plus one batch stays under both. */
const BYTES_PER_SECOND = 800_000;
const RECORDS_PER_SECOND = 900;
const MAX_BATCH_BYTES = 200_000;
const MAX_BATCH_RECORDS = 100;

const REFRESH_EVERY_MS = 60_000;
const REFRESH_AT_MOST_EVERY_MS = 1000;

interface Lane {
  id: string | undefined;
  lastHash: bigint;
  /** In seconds of the shard's capacity. */
  pace: Pacer;
}

/** Keeps each shard under its write limit. While the shards are unknown, the stream counts as one. */
class ShardPacer {
  private lanes: Lane[] = [];
  private readonly unknown = pacer(1);
  private refreshedAt = Number.NEGATIVE_INFINITY;

  constructor(private readonly listOpenShards: () => Promise<Shard[]>) {}

  async wait(records: { partitionKey: string; bytes: number }[], signal: AbortSignal): Promise<void> {
    const load = new Map<Pacer, number>();
    for (const { partitionKey, bytes } of records) {
      const hash = BigInt(`0x${createHash('md5').update(partitionKey).digest('hex')}`);
      const pace = this.lanes.find(({ lastHash }) => hash <= lastHash)?.pace ?? this.unknown;
      load.set(pace, (load.get(pace) ?? 0) + Math.max(bytes / BYTES_PER_SECOND, 1 / RECORDS_PER_SECOND));
    }
    await Promise.all([...load].map(([pace, seconds]) => pace(seconds, signal)));
  }

  /** Takes the shard ids of a reply. A new id means that the stream has changed. No send waits for the refresh. */
  notice(shardIds: string[]): void {
    const changed = shardIds.some((id) => !this.lanes.some((lane) => lane.id === id));
    if (performance.now() - this.refreshedAt < (changed ? REFRESH_AT_MOST_EVERY_MS : REFRESH_EVERY_MS)) return;
    this.refreshedAt = performance.now();
    this.refresh().catch(() => {
      // Sending works without the shard list, so keep the old limits. Back off, in case a permission is missing.
      this.refreshedAt = performance.now() + REFRESH_EVERY_MS;
    });
  }

  private async refresh(): Promise<void> {
    this.lanes = (await this.listOpenShards())
      .map(({ ShardId: id, HashKeyRange }) => ({
        id,
        lastHash: BigInt(HashKeyRange?.EndingHashKey ?? 0),
        pace: this.lanes.find((lane) => lane.id === id)?.pace ?? pacer(1),
      }))
      .sort((a, b) => (a.lastHash < b.lastHash ? -1 : 1));
  }
}

const MAX_RECORD_BYTES = 2 ** 20;

interface Entry {
  data: Buffer;
  partitionKey: string;
  bytes: number;
}

export async function streamTransport(settings: KinesisSettings): Promise<Transport<Entry>> {
  const { streamName } = settings;
  const stream = await connectStream(
    settings,
    streamName,
    'streamName',
    'kinesis:PutRecords and kinesis:DescribeStream',
  );
  const { client, service } = stream;
  const closing = new AbortController();
  const describe = () =>
    within(limitsOf(settings).timeoutMs, (signal) => describeStream(stream, signal), closing.signal);
  const shardPacer = new ShardPacer(async () => openShards((await describe()).shards));

  return {
    destination: stream.name,
    concurrency: 8,
    maxBatchEntries: MAX_BATCH_RECORDS,
    maxBatchBytes: MAX_BATCH_BYTES,

    encode({ body, bucket, key }) {
      const data = Buffer.from(body);
      const partitionKey = digest(bucket, key);
      const bytes = data.length + partitionKey.length;
      return { entry: { data, partitionKey, bytes }, bytes };
    },

    pace: (entries, signal) => shardPacer.wait(entries, signal),

    async deliver(entries, abortSignal) {
      if (entries.some(({ bytes }) => bytes > MAX_RECORD_BYTES)) {
        throw new Rejection('refused', "the message is over a record's limit of 1 MiB; shorten the object's metadata");
      }
      const Records = entries.map(({ data, partitionKey }) => ({ Data: data, PartitionKey: partitionKey }));
      const { Records: results } = await client
        .send(new PutRecordsCommand({ StreamName: streamName, Records }), { abortSignal })
        .catch((error) => {
          throw awsRejection(error, service);
        });
      // Results match records by position alone, so a list of another length proves nothing.
      if (results?.length !== entries.length) throw unconfirmed(service);
      shardPacer.notice(results.flatMap(({ ShardId }) => ShardId || []));
      return results.map(({ ErrorCode: code, ErrorMessage: message, SequenceNumber }) => {
        if (code) return refusalOf({ code, message }, service);
        return SequenceNumber ? 'accepted' : unconfirmed(service);
      });
    },

    async inspect() {
      try {
        const { status, shards, retentionMs } = await describe();
        const open = count(openShards(shards).length, 'open shard');
        const detail = `${streamName} is ${status}, with ${open} and a retention of ${formatDuration(retentionMs)}`;
        return [{ name: 'stream', result: status === 'ACTIVE' || status === 'UPDATING' ? 'pass' : 'fail', detail }];
      } catch (error) {
        return [unusable('stream', stream.name, awsRejection(error, service).message)];
      }
    },

    close() {
      closing.abort();
      client.destroy();
    },
  };
}
