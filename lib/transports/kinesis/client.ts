import { DescribeStreamCommand, KinesisClient, type Shard } from '@aws-sdk/client-kinesis';
import type { SinkAccess } from '../../config/settings.js';
import { UsageError } from '../../support/errors.js';
import { awsClientOptions, type Service, unconfirmed } from '../aws.js';

interface Stream {
  client: KinesisClient;
  /** Verbatim. */
  streamName: string;
  /** For people. */
  name: string;
  service: Service;
}

interface StreamDescription {
  status: string;
  createdAt: Date | undefined;
  retentionMs: number;
  /** Closed ones too, for as long as they hold records. */
  shards: Shard[];
}

/** Makes no request. `setting` is where the name came from, and `actions` what will be done with it, for errors. */
export async function connectStream(settings: SinkAccess, streamName: string, setting: string, actions: string) {
  const { streamEndpoint } = settings;
  if (!streamEndpoint && (streamName.startsWith('/') || settings.profile !== 'aws')) {
    throw new UsageError(`stream ${streamName} is not on AWS: set streamEndpoint to its service's address`);
  }
  const options = await awsClientOptions(settings, streamEndpoint);
  const { region } = options;
  return {
    client: new KinesisClient(options),
    streamName,
    name: `stream ${streamName} ${streamEndpoint ? `at ${new URL(streamEndpoint).origin}` : `in ${region}`}`,
    service: { noun: 'stream', nameSetting: setting, endpointSetting: 'streamEndpoint', actions, region },
  } satisfies Stream;
}

/** By DescribeStream, since Yandex has neither ListShards nor DescribeStreamSummary. */
export async function describeStream(stream: Stream, abortSignal: AbortSignal): Promise<StreamDescription> {
  const shards: Shard[] = [];
  for (;;) {
    const after = shards.at(-1)?.ShardId;
    const command = new DescribeStreamCommand({ StreamName: stream.streamName, ExclusiveStartShardId: after });
    const page = (await stream.client.send(command, { abortSignal })).StreamDescription;
    if (!page?.Shards) throw unconfirmed(stream.service);
    shards.push(...page.Shards);
    if (page.HasMoreShards && shards.at(-1)?.ShardId !== after) continue;
    return {
      status: page.StreamStatus ?? 'unknown',
      createdAt: page.StreamCreationTimestamp,
      retentionMs: (page.RetentionPeriodHours ?? 0) * 3_600_000,
      shards,
    };
  }
}

/** The shards that take records. Yandex marks no end on one that was split or merged, but its children name it. */
export function openShards(shards: Shard[]): Shard[] {
  const parents = new Set(shards.flatMap((shard) => [shard.ParentShardId, shard.AdjacentParentShardId]));
  return shards.filter((shard) => !shard.SequenceNumberRange?.EndingSequenceNumber && !parents.has(shard.ShardId));
}
