import { describe, expect, test } from 'vitest';
import { loadConfig, onePipeline } from '../../lib/config/load.js';
import { kafkaLink } from '../../lib/transports/kafka/client.js';
import {
  backfillBucket,
  bucketsOf,
  dumpedReleases,
  KEYS,
  restoreDump,
  SOURCES,
  settingsOf,
} from '../deploy/dumps/dump.js';
import { asEnv, originalOf, PUSHED, useFeeds } from '../feed/feeds.js';
import { startFakeAws } from '../harness/fake-aws.js';
import { addPipeline, hoursAgo } from '../harness/sample-day.js';

const { servers, source, cliFixture } = useFeeds();

describe.each(dumpedReleases())('a database that %s left', (release) => {
  /** The first command migrates it. `arrived` has the keys that were sent before the upgrade and after. */
  async function restored(bucket: string) {
    const { store: state, sent, backfillId } = bucketsOf(release)[bucket];
    const [db, store] = await Promise.all([restoreDump(release), startFakeAws({ bucket, pageSize: 2, state })]);
    const fixture = await cliFixture({
      db,
      register: false,
      env: { ...settingsOf(bucket), S3_ENDPOINT: store.endpoint },
    });
    const query = (text: string) => db.query(text, [bucket]);
    return {
      ...fixture,
      store,
      query,
      backfillId,
      arrived: async () => [...sent, ...(await fixture.queue.keys())].sort(),
    };
  }

  test('has a run that goes on from its last key', async () => {
    const { store, reconcile, query, arrived } = await restored('unfinished-run');
    const starts = [];
    store.meddle(({ url, isListing }) => void (isListing && starts.push(url.searchParams.get('start-after'))));
    expect(await reconcile()).toMatchObject({ code: 0, sent: 7 });
    expect(starts[0]).toBe('d');
    expect(await arrived()).toEqual(KEYS);
    expect(await query("SELECT FROM reconciler.runs WHERE pipeline = $1 AND state <> 'succeeded'")).toEqual([]);
  });

  test.each(SOURCES.flatMap((from) => [false, true].map((isForced) => backfillBucket(from, isForced))))(
    'has a backfill that is resumed, and repeats nothing: %s',
    async (bucket) => {
      const { cli, backfillId, arrived } = await restored(bucket);
      const resumed = await cli(['backfill', '--resume', backfillId, '--rate', '1000']);
      expect(resumed).toMatchObject({ code: 0, stdout: expect.stringContaining('is done, with 7 events sent') });
      expect(await arrived()).toEqual(KEYS);
    },
  );

  test('has gaps in every state, of which none is lost and none repeated', async () => {
    const { cli, reconcile, query, backfillId, arrived } = await restored('every-state');
    const states = async () =>
      Object.fromEntries(
        (await query('SELECT key, state FROM reconciler.gaps WHERE pipeline = $1 ORDER BY key')).map(Object.values),
      );
    const unfinished = () =>
      query("SELECT FROM reconciler.runs WHERE pipeline = $1 AND state IN ('running', 'sending')");
    const before = await states();
    expect(Object.values(before)).toEqual(['dismissed', 'exhausted', 'late', 'open', 'repaired', 'sent', 'superseded']);
    expect(await unfinished()).toHaveLength(2);

    expect(await cli(['migrate'])).toMatchObject({ code: 0, stdout: expect.stringContaining('applied 013') });
    expect(await states()).toEqual(before);
    expect(await cli(['backfill', '--resume', backfillId, '--rate', '1000'])).toMatchObject({ code: 0 });
    for (const args of [[], ['--full']]) expect(await reconcile(args)).toMatchObject({ code: 0 });
    expect(await unfinished()).toEqual([]);
    expect(await states()).toEqual({ ...before, open: 'sent', unlisted: 'sent' });
    const once = ['exhausted', 'repaired', 'sent', 'open', 'unlisted', ...KEYS.map((key) => `replay/${key}`)];
    expect(await arrived()).toEqual(once.sort());

    await cli(['gaps', 'retry']);
    expect(await reconcile()).toMatchObject({ code: 0, sent: 1 });
  });

  test('has old objects that stay unsent, while a back-dated one is found', async () => {
    const { store, reconcile, query, arrived } = await restored('older-objects');
    expect(await reconcile()).toMatchObject({ code: 0, sent: 0 });
    store.put('from a long upload', 'x', 30 * 86_400);
    store.pass(60);
    expect(await reconcile()).toMatchObject({ code: 0 });
    expect(await arrived()).toEqual(['from a long upload']);
    // An operator's reason of "replica" does not take a loss out of the statistics.
    const losses = await query(`
      SELECT FROM reconciler.gap g JOIN reconciler.pipeline p ON p.id = g.pipeline_id
      WHERE p.name = $1 AND reconciler.is_owed(found_by, dismissal)`);
    expect(losses).toHaveLength(2);
  });

  test('has failed turns that the view `runs` still shows', async () => {
    const { cli, query } = await restored('failed-turn');
    const runs = () => query('SELECT id, state, error FROM reconciler.runs WHERE pipeline = $1 ORDER BY id');
    const before = await runs();
    expect(before.at(-1)).toMatchObject({ state: 'failed', error: expect.stringContaining('403') });
    await cli(['migrate']);
    expect(await runs()).toEqual(before);
    expect((await cli(['status'])).stdout).toContain(before.at(-1).error);
  });

  test('has a hold that lasts until "resume"', async () => {
    const { cli, reconcile, arrived } = await restored('held');
    expect(await reconcile()).toMatchObject({
      code: 1,
      sent: 0,
      error: expect.stringMatching(/held because .*holdAbove/),
    });
    await cli(['resume']);
    expect(await reconcile()).toMatchObject({ code: 0 });
    expect(await arrived()).toEqual(KEYS);
  });
});

// A reader's position is in the broker, which no dump holds. So these tests leave it there as 0.2.0's reader did.

const READER = '0123456789ab';
const DURABLE = `bucket-reconciler-${READER}`;

async function fedUnder020(from, env = {}) {
  const db = await restoreDump('0.2.0');
  const settings = { QUEUE_URL: undefined, ...asEnv(from.settings), ...PUSHED, ...env };
  const fixture = await cliFixture({ db, register: false, env: settings });
  await addPipeline(db, fixture.bucket, hoursAgo(1));
  const registerReader = (sink: string) =>
    db.query(
      `INSERT INTO reconciler.feed (pipeline_id, sink, reader, seen_at, read_until)
      SELECT id, $2, $3, now() - interval '1h', now() FROM reconciler.pipeline WHERE name = $1`,
      [fixture.bucket, sink, READER],
    );
  return { ...fixture, registerReader };
}

/** Each marks all that the source has as read. */
const READ_TO_END = {
  async nats({ name, subject }, { registerReader }) {
    const config = {
      durable_name: DURABLE,
      filter_subject: subject,
      deliver_policy: 'all',
      ack_policy: 'explicit',
      ack_wait: 3e9,
    };
    await servers.nats.api(`CONSUMER.DURABLE.CREATE.${name}.${DURABLE}`, { stream_name: name, config });
    const connection = await servers.nats.client();
    const inbox = connection.subscribe('pulled', { max: 1 });
    connection.publish(`$JS.API.CONSUMER.MSG.NEXT.${name}.${DURABLE}`, '1', { reply: 'pulled' });
    const { reply } = (await inbox[Symbol.asyncIterator]().next()).value;
    await connection.request(reply, '').finally(() => connection.close());
    await registerReader(`NATS subject ${subject}`);
  },
  async kafka({ name, messages, settings }, { registerReader }) {
    const [{ partition }] = await messages();
    const link = await kafkaLink(onePipeline(await loadConfig({ overrides: { bucket: 'any', ...settings } })).sink);
    const topics = [{ topic: name, partitions: [{ partition, offset: '1' }] }];
    await link.ask(async ({ cluster }) => {
      const coordinator = await cluster.findGroupCoordinator({ groupId: DURABLE });
      await coordinator.offsetCommit({ groupId: DURABLE, groupGenerationId: -1, memberId: '', topics });
    });
    link.close();
    await registerReader(`Kafka topic ${name}`);
  },
  async kinesis({ stream }, { db, bucket }) {
    const [{ shardId, sequenceNumber }] = await stream.records();
    await db.query(
      `WITH reader AS (
        INSERT INTO reconciler.stream_reader (stream, pipelines, incarnation) VALUES ($1, ARRAY[$2], $3) RETURNING id
      )
      INSERT INTO reconciler.stream_checkpoint SELECT id, $4, $5, now() FROM reader`,
      [stream.name, bucket, String(await stream.createdAt()), shardId, sequenceNumber],
    );
  },
};

test.each(Object.keys(READ_TO_END))("a turn goes on where 0.2.0's reader of %s stopped", async (kind) => {
  const from = await source[kind]();
  const fixture = await fedUnder020(from);
  // It would enter the ledger if the source were read from its start.
  await from.publish([originalOf(fixture.bucket, 'before')]);
  await READ_TO_END[kind](from, fixture);
  await fixture.put('meanwhile');
  await from.publish([originalOf(fixture.bucket, 'meanwhile')]);

  expect(await fixture.reconcile(['--time-limit', '8s'])).toMatchObject({
    code: 1,
    error: expect.stringContaining('start "record'),
  });
  expect(await fixture.reconcile([], { RECONCILER_FEED: 'sink' })).toMatchObject({ code: 0, checked: 1, gaps: 0 });
  expect(await fixture.db.query('SELECT key FROM reconciler.deliveries WHERE pipeline = $1', [fixture.bucket])).toEqual(
    [{ key: 'meanwhile' }],
  );
});

test("the durable queue of 0.2.0's reader goes with the first start of the new one", async () => {
  const from = await source.amqp();
  const fixture = await fedUnder020(from);
  await servers.rabbit.withChannel(async (channel) => {
    await channel.assertQueue(DURABLE, { durable: true, maxLength: 1_000_000 });
    await channel.bindQueue(DURABLE, from.name, 'events');
  });
  await fixture.registerReader(`AMQP exchange ${from.name} with key events`);
  const reader = fixture.launch(['record', '--broker'], asEnv(from.settings));
  await reader.waitForOutput(/"reading"/);
  await reader.stop();
  const bound = () => servers.rabbit.manage('GET', `exchanges/%2F/${from.name}/bindings/source`);
  await expect.poll(bound).toMatchObject([{ destination: from.name }]);
});
