import { compress } from 'snappyjs';
import { expect, test } from 'vitest';
import { partitionOf } from '../../lib/transports/kafka/sink.js';
import { numbered } from '../harness/copied-objects.js';
import { int16, int32 } from '../services/broker-gateway.js';
import { originalOf, PUSHED, useFeeds } from './feeds.js';

// No broker can be installed, so the gateway makes the mock's replies into those that Kafka's source gives.

const { source, fed } = useFeeds(['kafka']);

const [FETCH, METADATA, FIND_COORDINATOR] = [1, 3, 10];
const [LEADER_NOT_AVAILABLE, COORDINATOR_NOT_AVAILABLE, GROUP_AUTHORIZATION_FAILED] = [5, 15, 30];
const BATCH_HEADER = 61;

/** Replaces the records of a fetch's one partition, which come last. */
function withRecords(reply: Buffer, change: (records: Buffer) => Buffer): Buffer {
  let at = 0;
  while (reply.readInt32BE(at) !== reply.length - at - 4) at++;
  const records = change(reply.subarray(at + 4));
  return Buffer.concat([reply.subarray(0, at), int32(records.length), records]);
}

/** The first batch alone, with this content. */
function batchWith(records: Buffer, content: Buffer, { codec = 0, count = records.readInt32BE(57) } = {}): Buffer {
  const batch = Buffer.concat([records.subarray(0, BATCH_HEADER), content]);
  batch.writeInt32BE(batch.length - 12, 8);
  batch.writeInt16BE(codec, 21);
  batch.writeInt32BE(count, 57);
  return batch;
}

async function worldWith(keys: string[], ...producing: string[]) {
  const world = await fed(await source.kafka());
  const publish = (some: string[]) =>
    world.source.publish(
      some.map((key) => originalOf(world.bucket, key)),
      '-p',
      '0',
      ...producing,
    );
  await publish(keys);
  return { ...world, publish, read: () => world.startReader().then(world.caughtUp) };
}

const KEYS = numbered(300, 'k').sort();

test.each(['gzip', 'snappy', 'lz4', 'zstd'])('records in %s are read', async (codec) => {
  const world = await worldWith(KEYS, '-z', codec, '-X', 'linger.ms=200');
  const codecs = new Set();
  function noteCodec(records: Buffer): Buffer {
    codecs.add(records.readInt16BE(21) & 7);
    return records;
  }
  world.source.gateway.amend((api, reply) => (api === FETCH ? withRecords(reply, noteCodec) : reply));
  await world.startReader();
  await expect.poll(world.ledger, { timeout: 30_000 }).toEqual(KEYS);
  expect(codecs).toContain(['gzip', 'snappy', 'lz4', 'zstd'].indexOf(codec) + 1);
});

test("so is snappy in the blocks of Java's producers", async () => {
  const world = await worldWith(KEYS);
  function xerial(records: Buffer): Buffer {
    const content = records.subarray(BATCH_HEADER, 12 + records.readInt32BE(8));
    const blocks = [content.subarray(0, 100), content.subarray(100)].map((part) => compress(part));
    const header = [Buffer.from('\x82SNAPPY\0', 'latin1'), int32(1), int32(1)];
    return batchWith(records, Buffer.concat([...header, ...blocks.flatMap((block) => [int32(block.length), block])]), {
      codec: 2,
    });
  }
  world.source.gateway.amend((api, reply) => (api === FETCH ? withRecords(reply, xerial) : reply));
  await world.startReader();
  await expect.poll(world.ledger, { timeout: 30_000 }).toEqual(KEYS);
});

test('a fetch with no records and no error, as from tiered storage, skips nothing', async () => {
  const world = await worldWith(['a', 'b', 'c']);
  let slow = 3;
  world.source.gateway.amend((api, reply) =>
    api === FETCH && slow-- > 0 ? withRecords(reply, () => Buffer.of()) : reply,
  );
  await world.read();
  expect(await world.ledger()).toEqual(['a', 'b', 'c']);
});

test('one that stays empty is a failure, and not the end of the partition', async () => {
  const world = await worldWith(['a']);
  world.source.gateway.amend((api, reply) => (api === FETCH ? withRecords(reply, () => Buffer.of()) : reply));
  const turn = await world.reconcile([], { RECONCILER_SINK_TIMEOUT: '2s' });
  expect(turn).toMatchObject({ code: 1, error: expect.stringContaining('partition 0 gives no records from offset 0') });
});

test('a batch that compaction has emptied is passed', async () => {
  const world = await worldWith(['compacted']);
  await world.publish(['kept']);
  const empty = (records: Buffer) =>
    records.readBigInt64BE() === 0n ? batchWith(records, Buffer.of(), { count: 0 }) : records;
  world.source.gateway.amend((api, reply) => (api === FETCH ? withRecords(reply, empty) : reply));
  await world.read();
  expect(await world.ledger()).toEqual(['kept']);
});

test('a partition without a leader holds up neither the reading of the others nor the sends to them', async () => {
  const world = await fed(await source.kafka(), { env: PUSHED });
  const { gateway, name, publish } = world.source;
  gateway.amend((api, reply) => {
    // The first partition follows the topic's name, its flag and the number of partitions.
    const at = reply.indexOf(name) + name.length + 5;
    if (api === METADATA && reply.includes(name))
      Buffer.concat([int16(LEADER_NOT_AVAILABLE), int32(0), int32(-1)]).copy(reply, at);
    return reply;
  });
  const keys = numbered(12, 'lost');
  for (const key of keys) await world.put(key);
  const reachable = keys.filter((key) => partitionOf(`${world.bucket}/${key}`, 4) !== 0).sort();
  await world.reconcile();
  expect(await world.arrived()).toEqual(reachable);

  await publish([originalOf(world.bucket, 'read')], '-p', '1');
  const turn = await world.reconcile([], { RECONCILER_FEED: 'sink' });
  expect(turn).toMatchObject({ code: 1, error: expect.stringContaining('partition 0 has no leader') });
  expect(await world.ledger()).toContain('read');
});

/** The error code follows the throttle time. */
const failingWith = (code: number, reply: Buffer) =>
  Buffer.concat([reply.subarray(0, 4), int16(code), reply.subarray(6)]);

test("the first start on a new cluster waits for the groups' coordinator", async () => {
  const world = await worldWith(['a']);
  let early = 4;
  world.source.gateway.amend((api, reply) =>
    api === FIND_COORDINATOR && early-- > 0 ? failingWith(COORDINATOR_NOT_AVAILABLE, reply) : reply,
  );
  await world.read();
  expect(await world.ledger()).toEqual(['a']);
});

test('a missing right to the group, and a missing topic, are each named', async () => {
  const world = await fed(await source.kafka(), { env: PUSHED });
  world.source.gateway.amend((api, reply) =>
    api === FIND_COORDINATOR ? failingWith(GROUP_AUTHORIZATION_FAILED, reply) : reply,
  );
  const refused = (cause: string) => ({ code: 1, stderr: expect.stringContaining(cause) });
  expect(await world.cli(['record', '--broker'])).toMatchObject(refused('may not read as a group'));
  expect(await world.cli(['record', '--broker'], { RECONCILER_KAFKA_TOPIC: 'typo' })).toMatchObject(
    refused('the topic does not exist'),
  );
});
