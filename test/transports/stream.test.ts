import { expect, test } from 'vitest';
import { openShards } from '../../lib/transports/kinesis/client.js';
import { waitFor } from '../services/wait.js';
import { ids, message, sinkWith, useDestinations } from './destinations.js';

const destinations = useDestinations();
const actions = (gateway) => gateway.requests.map(({ action }) => action);

test("a split in the middle of sending loses nothing, keeps each key's order, and is followed", async () => {
  const { settings, gateway, split, records } = await destinations.stream();
  const sink = await sinkWith(settings);
  let splitting;
  gateway.behave(async (_request, forward) => {
    if (gateway.requests.length >= 4) splitting ??= split();
    await splitting;
    return forward();
  });
  const rounds = [0, 1, 2, 3, 4, 5, 6, 7];
  await Promise.all(
    rounds.flatMap((round) => ids(20).map((key) => sink.send(message(`${key}.${round}`, key, { key, round })))),
  );

  const arrived = (await records()).map((record) => ({ ...record, ...JSON.parse(record.body) }));
  expect(new Set(arrived.map(({ shardId }) => shardId)).size).toBe(3);
  for (const key of ids(20)) {
    const own = arrived.filter((record) => record.key === key);
    expect(own.map(({ round }) => round)).toEqual(rounds);
    expect(new Set(own.map(({ partitionKey }) => partitionKey)).size).toBe(1);
  }
  await waitFor(async () => {
    await sink.send(message('more'));
    return actions(gateway).filter((action) => action === 'DescribeStream').length > 1;
  });
  expect((await sink.inspect())[0].detail).toBe(
    `${settings.streamName} is ACTIVE, with 2 open shards and a retention of 1d`,
  );
});

test('a shard gets under 1 MB a second', async () => {
  const { settings, gateway } = await destinations.stream();
  const sink = await sinkWith(settings);
  const start = performance.now();
  await Promise.all(ids(24).map((id) => sink.send(message(id, id, { id, text: 'x'.repeat(45_000) }))));
  const last = gateway.requests.findLast(({ action }) => action === 'PutRecords');
  expect(last.at - start).toBeGreaterThan(1080);
});

test("a Yandex stream's name goes verbatim, in calls that Yandex supports", async () => {
  const { settings, gateway } = await destinations.stream();
  const streamName = '/ru-central1/b1gcloud/etndatabase/events';
  gateway.behave(({ body }, forward) => forward({ ...JSON.parse(body), StreamName: settings.streamName }));
  const sink = await sinkWith({ ...settings, streamName, profile: 'yandex' });
  await sink.send(message('m'));
  await sink.inspect();
  expect(new Set(gateway.requests.map(({ body }) => JSON.parse(body).StreamName))).toEqual(new Set([streamName]));
  expect(new Set(actions(gateway))).toEqual(new Set(['PutRecords', 'DescribeStream']));
  await expect(sinkWith({ streamName })).rejects.toThrow(/set streamEndpoint/);
});

test('a shard that children name is closed, though Yandex gives it no end', () => {
  const child = { ShardId: 'c', ParentShardId: 'a', AdjacentParentShardId: 'b' };
  expect(openShards([{ ShardId: 'a' }, { ShardId: 'b' }, child])).toEqual([child]);
});

test('an absent stream is named, and a record over the limit is refused', async () => {
  const { settings } = await destinations.stream();
  const absent = await sinkWith({ ...settings, streamName: 'absent' });
  await expect(absent.send(message('m'))).rejects.toThrow(/stream absent at .*does not exist.*streamName/);
  const huge = message('m', 'm', { text: 'x'.repeat(2 ** 20) });
  await expect((await sinkWith(settings)).send(huge)).rejects.toMatchObject({ refused: true });
});
