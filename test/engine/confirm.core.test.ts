import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { recordDelivery } from '../../lib/index.js';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { sharedMinio } from '../services/minio.js';

const engineFixture = useEngineFixtures();

async function setUp(keys: string[], settings = {}) {
  const store = sharedMinio();
  const bucket = await store.createBucket();
  const cliFixture = await engineFixture(
    { ...store, bucket },
    { confirm: 'consumer', confirmTimeout: '10m', ...settings },
  );
  for (const key of keys) await store.client.putObject(bucket, key, 'x');
  let others = 0;
  return {
    ...cliFixture,
    /** As if every send so far had happened this much earlier. */
    wait: (minutes: number) =>
      cliFixture.query(
        `UPDATE reconciler.gap SET sent_at = ARRAY(SELECT unnest(sent_at) - $2 * interval '1 minute')
         WHERE pipeline_id = (SELECT id FROM reconciler.pipeline WHERE name = $1)`,
        minutes,
      ),
    /** Shows that the consumer is alive. */
    consumeAnother: () =>
      cliFixture.deliver(
        {
          eventName: 'ObjectCreated:Put',
          eventTime: new Date().toISOString(),
          s3: { bucket: { name: bucket }, object: { key: `other-${others++}` } },
        },
        'consumer',
      ),
  };
}

test("a re-emit stays out of the ledger until the consumer's record repairs its gap", async () => {
  const { run, sent, deliver, gaps, query } = await setUp(['k']);
  expect(await run()).toMatchObject({ sent: 1, unfinished: { sent: 1 } });
  expect(await run()).toMatchObject({ gaps: 0, sent: 0, unfinished: { sent: 1 } });
  expect(await query('SELECT FROM reconciler.deliveries WHERE pipeline = $1')).toEqual([]);

  expect(await deliver(sent()[0], 'consumer')).toBe(1);
  expect(await gaps()).toMatchObject([{ state: 'repaired', attempts: 1, closed_at: expect.any(Date) }]);
  expect(await run()).toMatchObject({ gaps: 0, sent: 0, unfinished: { sent: 0 } });
});

test('an ignored re-emit is resent unchanged after 10 and 20 minutes, then exhausted, and can still be confirmed', async () => {
  const { run, wait, consumeAnother, sink, sent, deliver, gaps, health } = await setUp(['k'], { maxAttempts: 3 });
  const after = async (minutes: number) => {
    await wait(minutes);
    await consumeAnother();
    return run();
  };
  await run();
  const sends = [];
  for (const minutes of [7, 3, 17, 3, 37]) sends.push((await after(minutes)).sent);
  expect(sends).toEqual([0, 1, 0, 1, 0]);
  expect(await gaps()).toMatchObject([{ state: 'sent', attempts: 3 }]);

  expect(await after(3)).toMatchObject({ sent: 0, unfinished: { exhausted: 1 } });
  expect(await health()).toMatchObject({ healthy: false, problems: ['gaps_exhausted'] });
  expect(new Set(sink.requests.map(({ body }) => body)).size).toBe(1);

  await deliver(sent()[0], 'consumer');
  expect(await health()).toMatchObject({ healthy: true });
});

test('an outage of the consumer uses up no attempts, and only a few probes are resent until it is back', async () => {
  const keys = Array.from({ length: 25 }, (_, n) => `key-${n}`);
  const { run, wait, sent, deliver, gaps } = await setUp(keys, { maxAttempts: 2 });
  await run();
  for (let runs = 0; runs < 4; runs++) {
    await wait(1000);
    expect(await run()).toMatchObject({ sent: 10, unfinished: { sent: 25, exhausted: 0 } });
  }
  expect(await gaps()).toMatchObject(Array(25).fill({ attempts: 1 }));

  await wait(1000);
  await deliver(sent().at(-1), 'consumer');
  expect(await run()).toMatchObject({ sent: 24 });
});

test('no more than maxUnconfirmed re-emits wait for the consumer', async () => {
  const { tryRun, run, sent, sentKeys, deliver } = await setUp(['a', 'b', 'c', 'd', 'e'], { maxUnconfirmed: 3 });
  const capped = { exitCode: 1, error: expect.stringContaining('maxUnconfirmed'), unfinished: { open: 2, sent: 3 } };
  expect(await tryRun()).toMatchObject({ ...capped, gaps: 5, sent: 3 });
  expect(await tryRun()).toMatchObject({ ...capped, sent: 0 });

  await deliver({ Records: sent() }, 'consumer');
  expect(await run()).toMatchObject({ sent: 2 });
  expect(sentKeys().sort()).toEqual(['a', 'b', 'c', 'd', 'e']);
});

test("first attempts go before a backfill's gaps, and what has failed goes last", async () => {
  const { run, tryRun, query, sent, sentKeys, deliver } = await setUp(['backfill', 'retry', 'first'], {
    maxUnconfirmed: 1,
  });
  await run({ mode: 'observe' });
  await query(`
    UPDATE reconciler.outbox SET failed_at = CASE key WHEN 'retry' THEN date_trunc('second', now()) END,
      purpose = CASE key WHEN 'backfill' THEN 'backfill' ELSE purpose END
    WHERE pipeline_id = (SELECT id FROM reconciler.pipeline WHERE name = $1)`);
  for (let runs = 0; runs < 3; runs++) {
    await tryRun();
    await deliver(sent().at(-1), 'consumer');
  }
  expect(sentKeys()).toEqual(['first', 'backfill', 'retry']);
});

test('a message that the sink refuses uses up attempts and holds up no other; an outage uses up none', async () => {
  const { tryRun, sink, gaps } = await setUp(['good', 'poison'], { confirm: 'sink', maxAttempts: 2 });
  sink.behave(() => ({ status: 503 }));
  for (let runs = 0; runs < 3; runs++) expect(await tryRun()).toMatchObject({ exitCode: 1, sent: 0 });
  expect(await gaps()).toMatchObject(Array(2).fill({ state: 'open', attempts: 0 }));

  sink.behave(({ body }) => ({ status: body.includes('poison') ? 400 : 200 }));
  expect(await tryRun()).toMatchObject({ exitCode: 1, sent: 1 });
  await tryRun();
  expect(await gaps()).toMatchObject([{ state: 'repaired' }, { state: 'exhausted', attempts: 2 }]);
});

test.each(['sink', 'consumer'])(
  "with confirm: %s, a run does not wait for a consumer's open transaction, whose rollback costs a resend",
  async (confirm) => {
    const { run, sink, bucket, database, gaps } = await setUp(['k'], { confirm });
    const consumer = new pg.Client(database.url);
    await consumer.connect();
    onTestFinished(() => consumer.end());
    await consumer.query('BEGIN');
    sink.behave(async ({ body }) => ({ body: await recordDelivery(consumer, bucket, JSON.parse(body).Records[0]) }));
    expect(await run()).toMatchObject({ sent: 1 });

    await consumer.query('ROLLBACK');
    expect(await run()).toMatchObject({ sent: 1 });
    expect(await gaps()).toMatchObject([{ state: 'repaired' }]);
  },
);
