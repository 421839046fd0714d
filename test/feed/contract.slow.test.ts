import pg from 'pg';
import { describe, expect, onTestFinished, test } from 'vitest';
import { startWatch } from '../harness/watching.js';
import { uniqueName } from '../services/aws.js';
import { originalOf, PUSHED, SOURCES, useFeeds } from './feeds.js';

const { source: sources, fed } = useFeeds();

describe.each(SOURCES)('%s', (kind) => {
  const sourceOfKind = () => sources[kind]();

  /** With nothing but what the kind needs to keep running. */
  async function protectedBucket() {
    const world = await fed(await sourceOfKind());
    if (kind === 'amqp') await world.startReader();
    return world;
  }

  test('turns send only what was lost, and the pipeline is healthy between them', async () => {
    const { deliver, put, reconcile, arrived, cli, db } = await protectedBucket();
    expect((await cli(['doctor'])).stdout).toMatch(/pass +feed +.* is read by/);
    await deliver('a', 'b');
    await put('lost');
    expect(await reconcile()).toMatchObject({ code: 0, gaps: 1, sent: 1 });
    await deliver('c');
    expect(await cli(['backfill', '--yes'])).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('nothing to send'),
    });
    expect(await reconcile(['--full'])).toMatchObject({ code: 0, checked: 4, gaps: 0 });
    expect(await arrived()).toEqual(['a', 'b', 'c', 'lost']);

    await db.query(`UPDATE reconciler.feed SET read_until = read_until - interval '5 minutes'`);
    expect(await cli(['status'])).toMatchObject({ code: 0, stdout: expect.stringMatching(/^ {2}feed +\w/m) });
  });

  test('a source that cannot be read holds the checks and turns the light red, and nothing is lost', async () => {
    const { source, deliver, put, reconcile, arrived, cli, caughtUp } = await protectedBucket();
    await deliver('before');
    expect(await reconcile()).toMatchObject({ code: 0, gaps: 0 });
    await source.cut();
    await deliver('meanwhile');
    await put('lost');
    expect(await reconcile()).toMatchObject({ code: 1, gaps: 0, error: expect.stringContaining('cannot be read') });
    expect(await cli(['status'])).toMatchObject({ code: 3, stdout: expect.stringContaining('Nothing new is checked') });

    await source.mend();
    if (kind === 'amqp') await caughtUp();
    expect(await reconcile()).toMatchObject({ code: 0 });
    // Nobody saw where RabbitMQ routed an event while the reader was away.
    expect(await arrived()).toEqual(['before', 'lost', 'meanwhile', ...(kind === 'amqp' ? ['meanwhile'] : [])]);
    expect(await cli(['status'])).toMatchObject({ code: 0 });
  });

  test('bad messages are quarantined, hold up no other, and stay with the application', async () => {
    const { source, bucket, startReader, caughtUp, db, ledger } = await fed(await sourceOfKind());
    const reader = await startReader();
    const withoutEtag = JSON.stringify({
      source: 'aws.s3',
      'detail-type': 'Object Created',
      time: new Date().toISOString(),
      detail: { bucket: { name: bucket }, object: { key: 'bare' } },
    });
    const bodies = ['junk', withoutEtag, originalOf('other', 'foreign'), originalOf(bucket, 'good')];
    await source.publish(bodies);
    await caughtUp();

    // A queue is ours alone, so a foreign event there tells of a mistake, and reading deletes it.
    const foreign = kind === 'sqs' ? { quarantined: 3, skipped: 0 } : { quarantined: 2, skipped: 1 };
    expect(JSON.parse((await reader.stop()).stdout)).toEqual({ recorded: 1, ...foreign });
    expect(await ledger()).toEqual(['good']);
    const reasons = await db.query('SELECT reason FROM reconciler.quarantined_message');
    expect(reasons).toContainEqual({ reason: expect.stringMatching(/"bare" has no etag/) });
    expect((await source.received()).sort()).toEqual(bodies.sort());
  });

  test('nothing is acknowledged before it is committed', async () => {
    const { startReader, db, deliver, stalled, caughtUp, ledger, problems } = await fed(await sourceOfKind());
    await startReader();
    await db.query('ALTER TABLE reconciler.ledger ADD CONSTRAINT refuse CHECK (false)');
    await deliver('key');
    await stalled();
    await db.query('ALTER TABLE reconciler.ledger DROP CONSTRAINT refuse');
    await caughtUp();
    expect(await ledger()).toEqual(['key']);
    expect(await problems()).not.toContain('feed_stalled');
  });

  test("a consumer's open transaction holds up neither the reader nor the repair of other keys", async () => {
    const { source, bucket, startReader, db, put, reconcile, arrived } = await fed(await sourceOfKind());
    await startReader();
    await Promise.all(['held', 'delivered', 'lost'].map((key) => put(key)));
    const [held, delivered] = ['held', 'delivered'].map((key) => originalOf(bucket, key));
    const consumer = new pg.Client(db.directUrl);
    await consumer.connect();
    onTestFinished(() => consumer.end());
    await consumer.query('BEGIN');
    await consumer.query('SELECT reconciler.record_delivery($1, $2)', [bucket, JSON.parse(held).Records[0]]);
    await source.publish([held, delivered]);

    expect(await reconcile()).toMatchObject({ code: 0 });
    expect((await arrived()).filter((key) => key !== 'held')).toEqual(['delivered', 'lost']);
    await consumer.query('COMMIT');
  });

  test('with feed unset, runs wait for a reader that has registered, until it is retired', async () => {
    const { startReader, deliver, put, reconcile, arrived, cli, db } = await fed(await sourceOfKind(), { env: PUSHED });
    const reader = await startReader();
    expect(await reconcile()).toMatchObject({ code: 0 });
    reader.signal('SIGSTOP');
    await deliver('a', 'b');
    const waiting = reconcile();
    await expect.poll(() => db.query(`SELECT FROM reconciler.pipelines WHERE feed_lag > '2s'`)).toHaveLength(1);
    reader.signal('SIGCONT');
    expect(await waiting).toMatchObject({ code: 0 });
    if (kind !== 'amqp') expect(await arrived()).toEqual(['a', 'b']);

    expect(await cli(['retire-feed'])).toMatchObject({ code: 1, stderr: expect.stringContaining('still reads') });
    await reader.stop();
    await db.query(`UPDATE reconciler.process SET seen_at = seen_at - interval '1 minute'`);
    await put('lost');
    expect(await reconcile()).toMatchObject({ code: 1, gaps: 0, error: expect.stringContaining('start "record --') });
    expect((await cli(['status'])).stdout).toContain('retire-feed');
    expect(await cli(['retire-feed'])).toMatchObject({ code: 0 });
    expect(await reconcile()).toMatchObject({ code: 0, gaps: 1 });
  });

  test('under confirm: consumer no reader records what the consumer has not', async () => {
    const { source, cli } = await fed(await sourceOfKind(), { env: PUSHED });
    const refused = { code: 2, stderr: expect.stringContaining("only the consumer's own records count") };
    const env = { RECONCILER_CONFIRM: 'consumer' };
    expect(await cli(['record', ...source.flags], env)).toMatchObject(refused);
    const feed = kind === 'sqs' ? { RECONCILER_FEED_QUEUE_URL: source.flags[1] } : { RECONCILER_FEED: 'sink' };
    expect(await cli(['reconcile'], { ...env, ...feed })).toMatchObject(refused);
  });

  test('watch reads the feed itself, and a turn leaves the reading to it', async () => {
    const { env, deliver, put, arrived, reconcile, caughtUp, problems } = await fed(await sourceOfKind());
    const watch = await startWatch(['--grace', '5s'], env);
    onTestFinished(() => watch.kill());
    await Promise.all([watch.connected(), caughtUp()]);
    await deliver('delivered');
    await put('lost');
    await expect.poll(arrived).toContain('lost');
    expect(await reconcile()).toMatchObject({ code: 0, gaps: 0 });
    expect(await arrived()).toEqual(['delivered', 'lost']);
    expect(await problems()).toEqual([]);
  });

  test("a pattern's new bucket is not healthy while the source of its siblings is down", async () => {
    const stem = uniqueName('tenant');
    const world = await fed(await sourceOfKind(), { env: { ...PUSHED, S3_BUCKET: `${stem}-*` }, fed: false });
    const { store, source, startReader, stalled, cli, db } = world;
    await store.createBucket(`${stem}-a`);
    await startReader();
    await expect.poll(() => db.query('SELECT FROM reconciler.feed')).toHaveLength(1);
    await source.cut();
    await stalled();
    await store.createBucket(`${stem}-b`);
    await cli(['reconcile', '--time-limit', '16s']);
    const health = await db.query('SELECT problems FROM reconciler.pipelines');
    expect(health).toEqual(Array(2).fill({ problems: expect.arrayContaining(['feed_stalled']) }));
  });
});
