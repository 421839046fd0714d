import { once } from 'node:events';
import { Kinesis } from '@aws-sdk/client-kinesis';
import { NodeHttpHandler } from '@smithy/node-http-handler';
import kinesalite from 'kinesalite';
import { DUMMY_AWS_ENV, uniqueName } from './aws.js';
import { freePort } from './process.js';
import { waitFor } from './wait.js';

export type KinesisServer = Awaited<ReturnType<typeof startKinesis>>;

/** kinesalite on loopback, inside this process. */
export async function startKinesis() {
  const server = kinesalite({ createStreamMs: 0, deleteStreamMs: 0, updateStreamMs: 0, shardLimit: 1000 });
  const port = await freePort();
  await once(server.listen(port, '127.0.0.1'), 'listening');
  const endpoint = `http://127.0.0.1:${port}`;
  const client = new Kinesis({
    endpoint,
    region: DUMMY_AWS_ENV.AWS_REGION,
    credentials: { accessKeyId: DUMMY_AWS_ENV.AWS_ACCESS_KEY_ID, secretAccessKey: DUMMY_AWS_ENV.AWS_SECRET_ACCESS_KEY },
    requestHandler: new NodeHttpHandler(),
  });

  async function createStream(ShardCount = 1, StreamName = uniqueName('stream')) {
    const describe = async () => (await client.describeStream({ StreamName })).StreamDescription;
    const active = () => waitFor(async () => (await describe())?.StreamStatus === 'ACTIVE');
    await client.createStream({ StreamName, ShardCount });
    await active();

    /** Everything in the stream, shard by shard, parents first. */
    async function records() {
      const all = [];
      for (const { ShardId } of (await describe())?.Shards ?? []) {
        const start = await client.getShardIterator({ StreamName, ShardId, ShardIteratorType: 'TRIM_HORIZON' });
        for (const { Data = [], PartitionKey, SequenceNumber } of (await client.getRecords(start)).Records ?? []) {
          all.push({
            shardId: ShardId,
            partitionKey: PartitionKey,
            sequenceNumber: SequenceNumber,
            body: Buffer.from(Data).toString(),
          });
        }
      }
      return all;
    }

    return {
      name: StreamName,
      records,
      createdAt: async () => (await describe())?.StreamCreationTimestamp?.getTime(),
      bodies: async () => (await records()).map(({ body }) => JSON.parse(body)),
      async put(...bodies: (string | Uint8Array)[]) {
        const Records = bodies.map((body) => ({ Data: Buffer.from(body), PartitionKey: uniqueName('key') }));
        await client.putRecords({ StreamName, Records });
      },
      /** Splits the first shard in the middle of the hash space. */
      async split() {
        const NewStartingHashKey = String(2n ** 127n);
        await client.splitShard({ StreamName, ShardToSplit: 'shardId-000000000000', NewStartingHashKey });
        await active();
      },
      async remove() {
        await client.deleteStream({ StreamName });
        await waitFor(() => describe().then(() => false, Boolean));
      },
    };
  }

  return {
    endpoint,
    createStream,
    async stop() {
      client.destroy();
      const closed = new Promise((resolve) => server.close(resolve));
      server.closeAllConnections();
      await closed;
    },
  };
}
