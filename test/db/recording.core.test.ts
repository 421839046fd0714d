import { Kysely, PostgresDialect } from 'kysely';
import pg from 'pg';
import { describe, expect, onTestFinished, test } from 'vitest';
import { recordDelivery } from '../../lib/index.js';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { useTappedMinio } from '../harness/tapped-minio.js';
import { start } from '../services/binary.js';

const engineFixture = useEngineFixtures();
const tappedBucket = useTappedMinio();

async function setUp(settings = {}, options = {}) {
  const source = await tappedBucket(options);
  const cliFixture = { ...source, ...(await engineFixture(source, { confirm: 'consumer', ...settings })) };
  const pool = new pg.Pool({ connectionString: cliFixture.database.url });
  onTestFinished(() => pool.end());
  return {
    ...cliFixture,
    pool,
    /** A write whose original is late: gives that, and its re-emit. */
    async pair(key: string) {
      const original = await source.put(key);
      await cliFixture.run();
      return [original, cliFixture.sent().at(-1)];
    },
    async begin() {
      const client = await pool.connect();
      onTestFinished(() => client.release(true));
      await client.query('BEGIN');
      return client;
    },
  };
}

/** Each gives a function from a record to whether it is a first delivery. */
const WAYS = {
  'the SQL function': async ({ pool, bucket }) => {
    const statement = 'SELECT reconciler.record_delivery($1, $2) AS first';
    return async (record) => (await pool.query(statement, [bucket, record])).rows[0].first;
  },
  'the library with pg':
    async ({ pool, bucket }) =>
    (record) =>
      recordDelivery(pool, bucket, record),
  'the library with Kysely': async ({ pool, bucket }) => {
    const db = new Kysely({ dialect: new PostgresDialect({ pool }) });
    return (record) => db.transaction().execute((tx) => recordDelivery(tx, bucket, record));
  },
  'POST /deliveries': async ({ database, bucket }) => {
    const env = { DATABASE_URL: database.url, S3_BUCKET: bucket, RECONCILER_MODE: 'observe' };
    const relay = start(['relay', '--listen', '127.0.0.1:0'], { env });
    onTestFinished(() => relay.kill());
    const [, url] = await relay.waitForOutput(/"url":"(.*?)"/);
    return async (record) => {
      const response = await fetch(`${url}/deliveries`, {
        method: 'POST',
        body: JSON.stringify({ Records: [record] }),
      });
      return (await response.json()).first;
    };
  },
};

test.each(Object.keys(WAYS))('%s reports one first delivery of an original and its re-emit', async (way) => {
  const cliFixture = await setUp();
  const record = await WAYS[way](cliFixture);
  const inTurn = async (records) => {
    const answers = [];
    for (const each of records) answers.push(await record(each));
    return answers;
  };
  const [a, b, c] = [await cliFixture.pair('a'), await cliFixture.pair('b'), await cliFixture.pair('c')];

  expect(await inTurn([...a, ...a])).toEqual([true, false, false, false]);
  expect(await inTurn(b.toReversed())).toEqual([true, false]);
  expect((await Promise.all([...c, ...c].map(record))).filter(Boolean)).toHaveLength(1);
  expect(await cliFixture.gaps()).toMatchObject(
    Array(3).fill({ state: 'repaired', original_seen_at: expect.any(Date) }),
  );
  expect(await record(await cliFixture.put('a')), 'the same bytes again').toBe(true);
  expect(await cliFixture.run()).toMatchObject({ gaps: 0, sent: 0 });
});

describe.each(['consumer', 'sink'])('with confirm: %s', (confirm) => {
  test.each([
    ['original', 'COMMIT', false],
    ['re-emit', 'COMMIT', false],
    ['re-emit', 'ROLLBACK', true],
  ])('the twin of a %s in an open transaction waits for its %s, and is first: %s', async (held, ending, isFirst) => {
    const { pair, begin, pool, bucket, database, deliver } = await setUp({ confirm });
    const records = await pair('k');
    if (confirm === 'sink') await deliver(records[0]);
    const [one, twin] = held === 'original' ? records : records.toReversed();
    const client = await begin();
    expect(await recordDelivery(client, bucket, one)).toBe(true);

    const answer = recordDelivery(pool, bucket, twin);
    const waiting = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    await Promise.race([answer, expect.poll(() => database.query(waiting)).toHaveLength(1)]);
    await client.query(ending);
    expect(await answer).toBe(isFirst);
  });
});

test('a record that is rolled back leaves no trace, with pg or with Kysely', async () => {
  const { put, begin, pool, bucket, run } = await setUp();
  const [one, other] = [await put('one'), await put('other')];
  const client = await begin();
  await recordDelivery(client, bucket, one);
  await client.query('ROLLBACK');
  const failing = new Kysely({ dialect: new PostgresDialect({ pool }) }).transaction().execute(async (tx) => {
    await recordDelivery(tx, bucket, other);
    throw new Error('the work failed');
  });
  await expect(failing).rejects.toThrow('the work failed');

  expect(await run()).toMatchObject({ gaps: 2, sent: 2 });
  expect(await recordDelivery(pool, bucket, one)).toBe(true);
});

test("with confirm: sink, what the sink accepted is still a consumer's first delivery, before or after", async () => {
  const { put, deliver, pool, bucket } = await setUp({ confirm: 'sink' });
  const [slow, quick] = [await put('slow consumer'), await put('quick consumer')];
  await deliver(slow);
  expect(await recordDelivery(pool, bucket, slow)).toBe(true);
  expect(await recordDelivery(pool, bucket, quick)).toBe(true);
  await deliver({ Records: [slow, quick] });
  for (const record of [slow, quick]) expect(await recordDelivery(pool, bucket, record)).toBe(false);
});

test('a delete marker pairs with its re-emit, but the later deletion of that marker does not', async () => {
  const { put, remove, deliver, run, sent } = await setUp({ events: 'created,removed' }, { versioned: true });
  await deliver(await put('k'), 'consumer');
  const marker = await remove('k');
  await run();
  expect(await deliver(sent()[0], 'consumer')).toBe(1);
  expect(await deliver(marker, 'consumer')).toBe(0);

  const undelete = await remove('k', marker.s3.object.versionId);
  const eventTime = new Date(Date.parse(marker.eventTime) + 120_000).toISOString();
  expect(await deliver({ ...undelete, eventTime }, 'consumer')).toBe(1);
});

test('each replay is a first delivery, once; tagging always is', async () => {
  const { put, pool, bucket } = await setUp();
  const original = await put('k');
  const replay = (id: string) => ({ ...original, responseElements: { 'x-reconciler-replay': id } });
  const tagging = { ...original, eventName: 's3:ObjectCreated:PutTagging' };
  const answers = [];
  for (const record of [original, replay('1'), replay('1'), replay('2'), tagging, tagging])
    answers.push(await recordDelivery(pool, bucket, record));
  expect(answers).toEqual([true, true, false, true, true, true]);
});

test('a wrong pipeline, a wrong bucket and a whole notification are refused with the remedy', async () => {
  const { put, pool, bucket } = await setUp();
  const record = await put('k');
  await expect(recordDelivery(pool, 'typo', record)).rejects.toThrow('no pipeline is named typo');
  const stray = { ...record, s3: { ...record.s3, bucket: { name: 'other' } } };
  await expect(recordDelivery(pool, bucket, stray)).rejects.toThrow('the event is of bucket other');
  await expect(recordDelivery(pool, bucket, { Records: [record] })).rejects.toThrow('pass one element');
});
