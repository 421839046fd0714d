import { describe, expect, test } from 'vitest';
import { recordDelivery } from '../../lib/db/record-delivery.js';
import { readHealth } from '../../lib/db/reports/health.js';
import { explainerOf } from '../../lib/explain/explain.js';
import { etagOf, useConsumerFixtures } from '../harness/consumer-fixture.js';

const setUp = useConsumerFixtures();

describe('a false last event', () => {
  test('is put right by a windowed run, however old the object, and as often as it is said', async () => {
    const { putExactly, heard, run, runTwice, denyAll, meddle, remove, expectBothConsumersToHave } = await setUp([]);
    await putExactly('old', 'x', { 'X-Minio-Source-Mtime': '2020-01-01T00:00:00Z' });
    await run();
    for (let round = 0; round < 2; round++) {
      denyAll();
      expect(await runTwice()).toMatchObject({ gaps: 1, sent: 1 });
      expectBothConsumersToHave({});
      meddle();
      expect(await run({}, { dryRun: true })).toMatchObject({ gaps: 1, sampleKeys: ['old'] });
      expect(await run()).toMatchObject({ full: false, gaps: 1, sent: 1, worstLatencySeconds: null });
      expectBothConsumersToHave({ old: etagOf(heard.at(-1)) });
      expect(await run({}, { full: true })).toMatchObject({ gaps: 0, sent: 0 });
    }
    await remove('old');
    expect(await runTwice()).toMatchObject({ sent: 1 });
    expectBothConsumersToHave({});
    expect(await runTwice()).toMatchObject({ sent: 0 });
  });

  test.each(['sink', 'consumer'])('is put right with news for record_delivery, under confirm: %s', async (confirm) => {
    const { db, bucket, put, heard, run, runTwice, denyAll, meddle, health } = await setUp([], { confirm });
    const record = (event) => recordDelivery(db, bucket, event);
    expect(await record(await put('k'))).toBe(true);
    await run();
    denyAll();
    await runTwice();
    expect(await record(heard[0])).toBe(true);
    meddle();
    expect(await run()).toMatchObject({ sent: 1 });
    expect(await run()).toMatchObject({ sent: 0 });
    expect([await record(heard[1]), await record(heard[1])]).toEqual([true, false]);
    expect(await run()).toMatchObject({ sent: 0 });
    expect(await health()).toMatchObject({ healthy: true, sent_gaps: 0 });
  });

  test("of the store's own is put right too, and explain does not call it delivered meanwhile", async () => {
    const { db, bucket, heard, hear, run, withJob, expectBothConsumersToHave } = await setUp(['k']);
    const [created] = heard;
    const sequencer = (BigInt(`0x${created.s3.object.sequencer}`) + 5_000_000n).toString(16);
    await run();
    await hear({
      ...created,
      eventName: 's3:ObjectRemoved:Delete',
      s3: { ...created.s3, object: { key: 'k', sequencer } },
    });
    const health = (await readHealth(db)).find(({ pipeline }) => pipeline === bucket);
    const explain = () => withJob(async ({ store }) => (await explainerOf(db, health))(['k'], store));

    expect(await explain()).toMatchObject({ verdict: 'lost', because: expect.stringContaining('removed') });
    expect(await run({ events: 'created' })).toMatchObject({ sent: 0 });
    expect(await run()).toMatchObject({ sent: 1 });
    expectBothConsumersToHave({ k: etagOf(created) });
    expect(await explain()).toMatchObject({ verdict: 'accepted' });
  });

  test('is put right when the sink took it, but its answer was lost', async () => {
    const { heard, sink, accept, run, runTwice, denyAll, meddle, expectBothConsumersToHave } = await setUp(['k']);
    await run();
    denyAll();
    sink.behave((request) => ({ ...accept(request), status: 504 }));
    expect(await runTwice()).toMatchObject({ ok: false, sent: 0 });
    expectBothConsumersToHave({});

    sink.behave(accept);
    meddle();
    await runTwice();
    expectBothConsumersToHave({ k: etagOf(heard[0]) });
  });

  test('that only came late is followed by a true one, once', async () => {
    const { put, remove, hear, run, runTwice, expectBothConsumersToHave } = await setUp(['back', 'changed']);
    const late = [await remove('back'), await put('changed', 'B'), await put('gone')];
    const prompt = [await put('back', 'C'), await put('changed', 'C'), await remove('gone')];
    await hear(...prompt, ...late);

    expect(await run()).toMatchObject({ sent: 2 });
    expect(await run()).toMatchObject({ sent: 1 });
    expectBothConsumersToHave({ back: etagOf(prompt[0]), changed: etagOf(prompt[1]) });
    expect(await runTwice()).toMatchObject({ sent: 0 });

    await hear(late[0]);
    expect(await runTwice()).toMatchObject({ sent: 0 });
    expectBothConsumersToHave({ back: etagOf(prompt[0]), changed: etagOf(prompt[1]) });
  });

  test('that comes between a re-emit and its original leaves the original news', async () => {
    const { db, bucket, put, remove, heard, run } = await setUp(['k'], { confirm: 'consumer' });
    const queued = [await remove('k'), await put('k', 'again')];
    await run();
    const answers = [];
    for (const record of [heard.at(-1), ...queued]) answers.push(await recordDelivery(db, bucket, record));
    expect(answers).toEqual([true, true, true]);
  });

  test('that may have reached the sink after a newer creation is answered', async () => {
    const { put, hear, sink, accept, run, runTwice, remove, expectBothConsumersToHave } = await setUp(['k']);
    await remove('k');
    let again;
    sink.behave(async (request) => {
      again = await put('k', 'again');
      await hear(again);
      return { ...accept(request), status: 504 };
    });
    await runTwice();
    sink.behave(accept);
    await run();
    await run();
    expectBothConsumersToHave({ k: etagOf(again) });
  });

  test('is mended also when it is our own late message of an object older than coverage', async () => {
    const { putExactly, hear, heard, remove, run, runTwice, denyAll, meddle, expectBothConsumersToHave } = await setUp(
      [],
    );
    await putExactly('old', 'x', { 'X-Minio-Source-Mtime': '2020-01-01T00:00:00Z' });
    await run();
    denyAll();
    await runTwice();
    meddle();
    await run();
    const correction = heard.at(-1);
    await hear(await remove('old'));
    await run();
    await hear(correction);
    await runTwice();
    expectBothConsumersToHave({});
  });

  test('is not seen in a deletion that races with the listing', async () => {
    const { remove, hear, run, meddle, gaps } = await setUp(['k']);
    await run();
    meddle(async ({ query }, forward) => {
      const reply = await forward();
      if (query && reply.body.includes('<Key>k<')) {
        meddle();
        await hear(await remove('k'));
      }
      return reply;
    });
    expect(await run()).toMatchObject({ listed: 1, gaps: 0 });
    expect(await gaps()).toEqual([]);
  });

  test('is not seen in one batch of events, nor in an archive that is recorded later', async () => {
    const { put, remove, hear, deliver, runTwice, gaps } = await setUp([]);
    const archive = [await put('a', '1'), await remove('a'), await put('b')];
    await hear(await put('a', '2'), await remove('b'));
    await deliver({ Records: archive }, 'import');
    await deliver({ Records: [await put('c'), await remove('c'), await put('d', '2'), await put('d', '1')] });
    await runTwice();
    expect(await gaps()).toEqual([]);
  });
});
