import { PutRecordsCommand } from '@aws-sdk/client-kinesis';
import type { SinkSettings } from '../config/settings.js';
import { formatDuration } from '../support/duration.js';
import { count } from '../support/text.js';
import { awsRejection, refusalOf, unconfirmed } from './aws-errors.js';
import { within } from './network.js';
import { limitsOf } from './profiles.js';
import { MAX_BATCH_BYTES, MAX_BATCH_RECORDS, ShardPacer } from './shard-pacer.js';
import { connectStream, describeStream, openShards } from './stream-client.js';
import { digest, Rejection, type Transport } from './transport.js';

const MAX_RECORD_BYTES = 2 ** 20;

interface Entry {
  data: Buffer;
  partitionKey: string;
  bytes: number;
}

export async function streamTransport(settings: SinkSettings, streamName: string): Promise<Transport<Entry>> {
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
        return [{ name: 'stream', result: 'fail', detail: `${stream.name}: ${awsRejection(error, service).message}` }];
      }
    },

    close() {
      closing.abort();
      client.destroy();
    },
  };
}
