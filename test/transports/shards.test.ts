import { expect, onTestFinished, test } from 'vitest';
import { connectShards } from '../../lib/transports/kinesis/shards.js';
import { useDestinations } from './destinations.js';

const destinations = useDestinations();

const running = new AbortController().signal;

async function sourceOf(settings, share: number) {
  const source = await connectShards({ profile: 'aws', sinkRetries: 0, ...settings }, 'streamName', share);
  onTestFinished(source.close);
  return source;
}

const pagesOf = async (settings, share: number) =>
  (await sourceOf(settings, share)).pages('shardId-000000000000', undefined, running);

test("a reader keeps to its share of a shard's 2 MB a second", async () => {
  const { settings, gateway, put } = await destinations.stream();
  await put(...Array(7).fill('x'.repeat(100_000)));
  const pages = await pagesOf(settings, 0.5);
  await pages.next();
  await pages.next();
  const [first, second] = gateway.requests.filter(({ action }) => action === 'GetRecords');
  expect(second.at - first.at).toBeGreaterThan(690);
  expect(JSON.parse(second.body).Limit).toBe(10);
});

test('an empty reply is not taken for the end of a shard', async () => {
  const { settings, gateway } = await destinations.stream();
  gateway.behave(({ action }, forward) => (action === 'GetRecords' ? { body: {} } : forward()));
  await expect((await pagesOf(settings, 1)).next()).rejects.toThrow(/not that of a stream/);
});

test("Yandex's offsets are told from AWS's sequence numbers, over several pages of shards", async () => {
  const { settings, gateway } = await destinations.stream();
  gateway.behave(({ body }) => {
    const first = !JSON.parse(body).ExclusiveStartShardId;
    const [ShardId, StartingSequenceNumber] = first ? ['a', '42'] : ['b', '4'.repeat(56)];
    const Shards = [{ ShardId, SequenceNumberRange: { StartingSequenceNumber } }];
    return { body: { StreamDescription: { Shards, HasMoreShards: first } } };
  });
  const { shardIds, oldestOffsets } = await (await sourceOf(settings, 1)).describe(running);
  expect([shardIds, oldestOffsets]).toEqual([['a', 'b'], { a: '42' }]);
});
