import { expect, test } from 'vitest';
import { historiesOf } from '../../lib/db/key-history.js';
import { eventsOf, highestSequencers } from '../../lib/db/ledger-lookups.js';
import { useFaultyFixtures } from '../harness/faulty-fixture.js';
import { addHistory } from '../harness/long-history.js';

const faultyFixture = useFaultyFixtures();

test('a key with a long history is judged by few events: a lost write and a lost removal are each sent once', async () => {
  const made = await faultyFixture({ events: 'created,removed' });
  const { store, bucket, database, db, pipelineId, put, run, sent } = made;
  await run();
  await addHistory(database, pipelineId, 'hot', 5000, Date.now() - 1);
  await put('hot');

  const write = { key: 'hot', versionId: '', kind: 'created', etag: 'other', writtenAt: Date.now() };
  for (const [events] of [await eventsOf(db, pipelineId, [write], 'minio'), await historiesOf(db, pipelineId, ['hot'])])
    expect(events.length).toBeLessThan(200);

  const names = () => sent().map(({ eventName }) => eventName);
  for (let turn = 0; turn < 2; turn++) await run();
  expect(names()).toEqual(['s3:ObjectCreated:Put']);
  await store.client.removeObject(bucket, 'hot');
  for (let turn = 0; turn < 3; turn++) await run();
  expect(names()).toEqual(['s3:ObjectCreated:Put', 's3:ObjectRemoved:Delete']);
});

test('a flood of old events that arrives after the right one is corrected', async () => {
  const { database, pipelineId, put, run, accepted } = await faultyFixture({ events: 'created,removed' });
  await run();
  const before = Date.now() - 1;
  await put('hot');
  await run();
  await addHistory(database, pipelineId, 'hot', 5000, before);
  for (let turn = 0; turn < 2; turn++) await run();
  expect(accepted).toEqual(['hot', 'hot']);
});

test('leaving out old sequencers keeps every one that a re-emit must pass', async () => {
  const { database, db, pipelineId } = await faultyFixture();
  const now = Date.now();
  await addHistory(database, pipelineId, 'hot', 300, now);
  const highestSince = async (...times: number[]) =>
    highestSequencers(
      db,
      pipelineId,
      times.map((writtenAt) => ({ key: 'hot', writtenAt })),
      { unversionedOnly: true, since: ({ writtenAt }) => writtenAt, until: () => null },
    );
  const last = (BigInt(now - 3) * 1_000_000n).toString(16).toUpperCase();
  expect(await highestSince(now)).toEqual(['']);
  for (const time of [now - 3, 0, -1000]) expect(await highestSince(now, time)).toEqual([last, last]);

  const longer = `01${'0'.repeat(16)}`;
  await database.query("UPDATE reconciler.ledger SET sequencer = $1 WHERE pipeline_id = $2 AND etag = md5('300')", [
    longer,
    pipelineId,
  ]);
  expect(await highestSince(now)).toEqual([longer]);
});
