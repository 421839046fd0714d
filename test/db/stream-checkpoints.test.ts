import { beforeAll, expect, test } from 'vitest';
import { openDatabase } from '../../lib/db/database.js';
import { acquireLease } from '../../lib/db/leases.js';
import { migrate } from '../../lib/db/migrations.js';
import { checkpointsOf } from '../../lib/db/stream-checkpoints.js';
import { uniqueName } from '../services/aws.js';
import { createDatabase } from '../services/postgres.js';

const HOUR = 3_600_000;
let database;
let db;
beforeAll(async () => {
  database = await createDatabase();
  db = await openDatabase({ databaseUrl: database.url });
  await migrate(db);
  return () => db.destroy();
});

/** A reader that has read shard `a` up to now. */
async function reader() {
  const name = uniqueName('reader');
  const checkpoints = checkpointsOf(db, name, await acquireLease(db, name, HOUR));
  const described = { incarnation: '1', retentionMs: 24 * HOUR, shardIds: ['a'], oldestOffsets: {} };
  const sync = (changes = {}) => checkpoints.sync({ ...described, ...changes });
  const [checkpoint] = (await sync()).unfinished;
  const save = (page = {}) => checkpoints.save(checkpoint, { sequenceNumber: '7', behindMs: 0, last: false, ...page });
  await save();
  const dieFor = (hours: number) =>
    database.query(`
      UPDATE reconciler.stream_checkpoint SET read_until = read_until - interval '${hours}h'
      WHERE reader_id = ${checkpoint.readerId};
      UPDATE reconciler.stream_reader
      SET described_at = described_at - interval '${hours}h', answerable_from = answerable_from - interval '${hours}h'
      WHERE id = ${checkpoint.readerId}`);
  return { sync, save, dieFor };
}

test('a shard that has ended is not read again, and one that appeared meanwhile is read from its start', async () => {
  const { sync, save, dieFor } = await reader();
  await dieFor(20);
  expect(await sync({ shardIds: ['a', 'b'] })).toMatchObject({ expired: false });
  await save({ last: true });
  expect((await sync({ shardIds: ['a', 'b'] })).unfinished).toMatchObject([{ shardId: 'b', sequenceNumber: null }]);
});

test.each([[['a']], [['b']]])(
  'going unread for longer than the retention is noted, with shards %j',
  async (shardIds) => {
    const { sync, dieFor } = await reader();
    await dieFor(25);
    expect(await sync({ shardIds })).toMatchObject({ expired: true });
  },
);

test('so is an oldest offset that has passed the checkpoint, whatever the time', async () => {
  const { sync } = await reader();
  expect(await sync({ oldestOffsets: { a: '8' } })).toMatchObject({ expired: false });
  expect(await sync({ oldestOffsets: { a: '9' } })).toMatchObject({
    expired: true,
    unfinished: [{ sequenceNumber: null }],
  });
});

test('records that were old when the reader first started are lag, and no loss', async () => {
  const { sync, save } = await reader();
  await save({ behindMs: 24.5 * HOUR });
  expect(await sync()).toMatchObject({ expired: false });
});

test('a recreated stream starts over', async () => {
  const { sync } = await reader();
  expect(await sync()).toMatchObject({ unfinished: [{ sequenceNumber: '7' }], recreated: false });
  expect(await sync({ incarnation: '2' })).toMatchObject({ unfinished: [{ sequenceNumber: null }], recreated: true });
});
