import { GetRecordsCommand, GetShardIteratorCommand } from '@aws-sdk/client-kinesis';
import type { KinesisSettings } from '../../config/sinks.js';
import { pause } from '../../support/timing.js';
import { requester, unconfirmed } from '../aws.js';
import { connectStream, describeStream } from './client.js';

/** A shard's read limits, which all of its ordinary readers share. */
const SHARD_BYTES_PER_SECOND = 2_000_000;
const SHARD_CALLS_PER_SECOND = 5;
const USUAL_RECORD_BYTES = 1500;
const MAX_PAGE_RECORDS = 1000;
const IDLE_MS = 1000;
const ACTIONS = 'kinesis:DescribeStream, kinesis:GetShardIterator and kinesis:GetRecords';

export interface Page {
  records: Uint8Array[];
  /** The sequence number of the last record so far, in this page or before it. */
  sequenceNumber: string | undefined;
  /** How far the read position is behind the present. */
  behindMs: number;
  /** The shard is closed, and this was its end. */
  last: boolean;
}

/** `share` is the fraction of each shard's read capacity that this reader may use. */
export async function connectShards(settings: KinesisSettings, setting: string, share: number) {
  const { streamName } = settings;
  const stream = await connectStream(settings, streamName, setting, ACTIONS);
  const { client } = stream;
  const request = requester(stream.service, settings);
  const bytesPerSecond = SHARD_BYTES_PER_SECOND * share;

  async function describe(stop: AbortSignal) {
    const { createdAt, retentionMs, shards } = await request((signal) => describeStream(stream, signal), stop);
    const starts = shards.map(
      ({ ShardId = '', SequenceNumberRange: range }) => [ShardId, range?.StartingSequenceNumber ?? ''] as const,
    );
    return {
      incarnation: String(createdAt?.getTime()),
      retentionMs: retentionMs || undefined,
      shardIds: starts.map(([id]) => id),
      // Yandex's sequence numbers are offsets, and a shard's start moves as records expire. AWS's are long and opaque.
      oldestOffsets: Object.fromEntries(starts.filter(([, start]) => /^\d{1,20}$/.test(start))),
    };
  }

  async function iteratorAfter(ShardId: string, sequenceNumber: string | undefined, abortSignal: AbortSignal) {
    const command = new GetShardIteratorCommand({
      StreamName: streamName,
      ShardId,
      ShardIteratorType: sequenceNumber ? 'AFTER_SEQUENCE_NUMBER' : 'TRIM_HORIZON',
      StartingSequenceNumber: sequenceNumber,
    });
    return (await client.send(command, { abortSignal })).ShardIterator;
  }

  /** A shard's pages after a checkpoint, or from its oldest record, until it ends. */
  async function* pages(shardId: string, after: string | undefined, stop: AbortSignal): AsyncGenerator<Page, void> {
    let sequenceNumber = after;
    let iterator: string | undefined;
    let recordBytes = USUAL_RECORD_BYTES;

    async function read(abortSignal: AbortSignal) {
      const Limit = Math.min(MAX_PAGE_RECORDS, Math.ceil(bytesPerSecond / recordBytes));
      const get = (ShardIterator?: string) =>
        client.send(new GetRecordsCommand({ ShardIterator, Limit }), { abortSignal });
      const renewed = async () => get(await iteratorAfter(shardId, sequenceNumber, abortSignal));
      const reply = await (iterator
        ? get(iterator).catch((error) =>
            error.name === 'ExpiredIteratorException' ? renewed() : Promise.reject(error),
          )
        : renewed());
      // An empty reply would otherwise pass for the end of the shard.
      if (!reply.Records && !reply.NextShardIterator) throw unconfirmed(stream.service);
      return reply;
    }

    for (;;) {
      const { Records = [], NextShardIterator, MillisBehindLatest = 0 } = await request(read, stop);
      const readAt = performance.now();
      const records = Records.map(({ Data }) => Data ?? new Uint8Array());
      const newest = Records.at(-1);
      iterator = NextShardIterator;
      sequenceNumber = newest?.SequenceNumber ?? sequenceNumber;
      // Not every service fills in MillisBehindLatest, so the age of the last record counts too.
      const age = Date.now() - Number(newest?.ApproximateArrivalTimestamp);
      yield { records, sequenceNumber, behindMs: Math.max(MillisBehindLatest, age || 0), last: !iterator };
      if (!iterator) return;

      const bytes = records.reduce((sum, { length }) => sum + length, 0);
      if (bytes > 0) recordBytes = bytes / records.length;
      const idleMs = records.length === 0 && MillisBehindLatest === 0 ? IDLE_MS : 0;
      const restMs = Math.max(idleMs, (1000 * bytes) / bytesPerSecond, 1000 / (SHARD_CALLS_PER_SECOND * share));
      await pause(Math.max(0, readAt + restMs - performance.now()), stop);
    }
  }

  return { describe, pages, close: () => client.destroy() };
}
