import { describe, expect, test } from 'vitest';
import { setPaused } from '../../../lib/db/brakes.js';
import { stateAfter, stateOnArrival } from '../../harness/ordering-consumer.js';
import { REMOVALS, useWatched } from './watched.js';

const OPERATOR = { actor: 'test' };
const numbered = (count: number) => Array.from({ length: count }, (_, number) => `key-${number}`);
const names = (records) =>
  records.map(({ eventName, s3 }) => `${eventName.replace(/.*:/, '')} ${s3.object.key}`).sort();

describe.each([undefined, '2023.08.23'])('on MinIO %s', (release) => {
  const watched = useWatched(release);

  test.each([false, true])('a later run finds nothing to send again (versioned: %s)', async (versioned) => {
    const { proxy, put, remove, deliver, settled, sent, run, gaps } = await watched(REMOVALS, { versioned });
    await proxy.delaying(async () => {
      for (const key of numbered(20)) await put(key);
      await deliver(await put('overwritten', 'first'));
      await deliver(await put('overwritten', 'second'));
      await deliver(await put('deleted'));
      await remove('deleted');
    });
    await settled(24);
    const removal = versioned ? 'DeleteMarkerCreated deleted' : 'Delete deleted';
    expect(names(sent())).toEqual([removal, ...numbered(20).map((key) => `Put ${key}`)].sort());
    for (let runs = 0; runs < 3; runs++) expect(await run()).toMatchObject({ gaps: 0, sent: 0 });
    expect(await gaps()).toHaveLength(21);
  });

  test('it repairs what no run would see: a hidden key, and a write dated before coverage', async () => {
    const { proxy, put, deliver, settled, sentKeys, gaps, run } = await watched();
    await proxy.delaying(async () => {
      await deliver(await put('a'));
      await put('a/b');
      await put('old', 'x', { 'X-Minio-Source-Mtime': '2020-02-02T02:02:02.222Z' });
    });
    await settled(3);
    expect(sentKeys().sort()).toEqual(['a/b', 'old']);
    expect((await gaps())[1]).toMatchObject({ written_at: new Date('2020-02-02T02:02:02.222Z'), breached: false });
    expect(await run()).toMatchObject({ listed: 2, gaps: 0 });
  });
});

describe('with removals on', () => {
  const watched = useWatched();

  test('each lost deletion is sent, and both kinds of consumer end up agreeing with the bucket', async () => {
    const heard = [];
    const before = async ({ put, deliver, run }) => {
      await put('never announced');
      heard.push(await put('listed'));
      await deliver(heard[0]);
      await run({ mode: 'observe' });
    };
    const { proxy, put, remove, deliver, settled, sent, run } = await watched(
      { ...REMOVALS, mode: 'repair' },
      { before },
    );
    const pass = async (record) => deliver(heard[heard.push(await record) - 1]);
    await proxy.delaying(async () => {
      await remove('listed');
      await remove('never announced');
      await pass(put('brief'));
      await remove('brief');
      await put('brief and unheard');
      await remove('brief and unheard');
      await pass(put('delivered'));
      await pass(remove('delivered'));
      await pass(put('back', 'first'));
      await remove('back');
      await pass(put('back', 'second'));
    });
    await expect.poll(() => sent().length).toBe(4);
    await run();
    await settled(11);
    expect(names(sent())).toEqual(
      ['brief', 'brief+and+unheard', 'listed', 'never+announced'].map((key) => `Delete ${key}`),
    );
    for (const state of [stateAfter, stateOnArrival])
      expect(state([...heard, ...sent()])).toEqual({ back: heard.at(-1).s3.object.eTag });
    for (let runs = 0; runs < 2; runs++) expect(await run()).toMatchObject({ gaps: 0, sent: 0 });
  });

  test('a key that is deleted twice has both deletions sent, also where only removals count', async () => {
    const { put, remove, settled, sent } = await watched({ events: 'removed' });
    for (const times of [1, 2]) {
      await put('key');
      await remove('key');
      await settled(times);
      expect(names(sent())).toEqual(Array(times).fill('Delete key'));
    }
  });

  test('the lost deletion of one version is sent with its id, and a delivered one is not', async () => {
    const { proxy, put, remove, deliver, settled, sent } = await watched(REMOVALS, { versioned: true });
    const ids = [];
    await proxy.delaying(async () => {
      for (const content of 'abc') {
        const record = await put('key', content);
        await deliver(record);
        ids.push(record.s3.object.versionId);
      }
      await remove('key', ids[0]);
      await deliver(await remove('key', ids[1]));
    });
    await settled(5);
    expect(sent()).toMatchObject([{ eventName: 's3:ObjectRemoved:Delete', s3: { object: { versionId: ids[0] } } }]);
  });

  test('a deletion that the store announces, of an object that survives, is not sent', async () => {
    const { proxy, put, deliver, settled, sent, states } = await watched(REMOVALS);
    const record = await proxy.delaying(() => put('key').then((made) => deliver(made).then(() => made)));
    const eventTime = new Date().toISOString();
    proxy.inject(`${JSON.stringify({ Records: [{ ...record, eventName: 's3:ObjectRemoved:Delete', eventTime }] })}\n`);
    await settled(2);
    expect([sent(), await states()]).toEqual([[], ['key removed superseded']]);
  });

  test('more than maxRemovals are held, until the pipeline is resumed', async () => {
    const before = async ({ put, deliver }) => {
      for (const key of numbered(5)) await deliver(await put(key));
    };
    const made = await watched({ ...REMOVALS, maxRemovals: 3 }, { before });
    await made.proxy.delaying(async () => {
      for (const key of numbered(5)) await made.remove(key);
    });
    await made.compared(5);
    expect(await made.health()).toMatchObject({
      held: true,
      pause_reason: expect.stringMatching(/^watch.*maxRemovals/),
    });
    await made.watch.waitForOutput(/left unsent/);
    expect(made.sent().length).toBeLessThanOrEqual(3);
    await setPaused(made.db, made.pipelineId, false, OPERATOR);
    await expect.poll(() => made.sent().length).toBe(5);
  });

  test('a flood that goes on after "resume" is held again once maxInterval has passed', async () => {
    const { put, compared, health, db, pipelineId, query } = await watched({ holdAbove: 2 });
    let written = 0;
    async function flood() {
      for (const _ of [1, 2, 3]) await put(`key-${written++}`);
      await compared(written);
      return (await health()).held;
    }
    expect(await flood()).toBe(true);
    await setPaused(db, pipelineId, false, OPERATOR);
    expect(await flood()).toBe(false);
    await query(`
      UPDATE reconciler.operator_action SET acted_at = now() - interval '15m'
      WHERE action = 'resume' AND pipeline_id = (SELECT id FROM reconciler.pipeline WHERE name = $1)`);
    expect(await flood()).toBe(true);
  });
});

describe('as for any gap', () => {
  const watched = useWatched();

  test.each(['in/c++ x', '.in/', 'in\\'])(
    'the filter applies, with the prefix %s, and tagging is no write',
    async (prefix) => {
      const { put, remove, eventOf, client, bucket, settled, sentKeys } = await watched({
        prefix,
        suffix: '.csv',
        events: 'created',
      });
      for (const key of ['other.csv', `${prefix}a.txt`, `${prefix}a.csv`]) await put(key);
      await settled(1);
      await eventOf(() => client.setObjectTagging(bucket, `${prefix}a.csv`, { tag: 'x' }));
      await remove(`${prefix}a.csv`);
      await put(`${prefix}b.csv`);
      await settled(2);
      expect(sentKeys()).toEqual([`${prefix}a.csv`, `${prefix}b.csv`]);
    },
  );

  test('mode observe finds and sends nothing, and more than holdAbove hold the pipeline', async () => {
    const { put, compared, states, sent, health, watch } = await watched({ mode: 'observe', holdAbove: 1 });
    for (const [index, key] of ['a', 'b'].entries()) {
      await put(key);
      await compared(index + 1);
      expect(await health()).toMatchObject({ held: index > 0 });
    }
    await watch.stop();
    expect([sent(), await states()]).toEqual([[], ['a created open', 'b created open']]);
  });

  test('nothing is sent before the grace is over, or faster than the rate', async () => {
    const { put, settled, sink } = await watched({ grace: '2s', emitRate: 4 });
    const began = performance.now();
    for (const key of numbered(5)) await put(key);
    await settled(5);
    expect(sink.requests[0].at - began).toBeGreaterThan(2000);
    expect(sink.requests[4].at - began).toBeGreaterThan(2900);
  });

  test('two replicas, beside runs, send each event once', async () => {
    const { put, remove, launch, compared, settled, run, sent } = await watched(REMOVALS);
    const second = await launch();
    const writing = (async () => {
      for (const key of numbered(60)) await put(key);
    })();
    for (let runs = 0; runs < 3; runs++) await run();
    await writing;
    await compared(60, second);
    await settled(60);
    for (const key of numbered(20)) await remove(key);
    await compared(80, second);
    await settled(80);
    const expected = [...numbered(60).map((key) => `Put ${key}`), ...numbered(20).map((key) => `Delete ${key}`)];
    expect(names(sent())).toEqual(expected.sort());
  });

  test('what the sink would not take is sent when it is back', async () => {
    const { put, sink, gaps, states } = await watched();
    sink.behave(() => ({ status: 503 }));
    await put('key');
    await expect.poll(async () => (await gaps())[0]?.last_error).toMatch(/503/);
    sink.behave();
    await expect.poll(states).toEqual(['key created repaired']);
  });
});

describe('by default', () => {
  const watched = useWatched();

  test("it sends only what the bucket's rule announces, also just after the rule has changed", async () => {
    const before = ({ setRules }) => setRules([{ events: ['s3:ObjectCreated:Put'], prefix: 'in/' }]);
    const { put, putExactly, client, bucket, setRules, settled, sentKeys } = await watched({}, { before });
    await putExactly('hr/salaries', 'x', {});
    await put('in/first');
    await client.copyObject(bucket, 'in/copy', `/${bucket}/in/first`);
    await settled(3);
    await setRules([{}]);
    await put('hr/since');
    await settled(4);
    expect(sentKeys()).toEqual(['in/first', 'hr/since']);
  });

  test('it sends the copy of a replica, since it has heard its event', async () => {
    const { put, settled, sentKeys, health } = await watched({}, { versioned: true });
    await put('copy', 'x', { 'X-Amz-Replication-Status': 'REPLICA' });
    await settled(1);
    expect(sentKeys()).toEqual(['copy']);
    expect((await health()).problems).not.toContain('replicas_undecided');
  });

  test('it announces a key that is rewritten more often than the grace', async () => {
    const { put, sent } = await watched({ grace: '500ms' });
    for (let writes = 0; sent().length < 2; writes++) {
      expect(writes).toBeLessThan(5000);
      await put('hot', String(writes));
    }
  });

  test('it sends 20 events at most while nothing feeds the ledger', async () => {
    const before = ({ query }) =>
      query('DELETE FROM reconciler.first_event USING reconciler.pipeline p WHERE p.name = $1 AND pipeline_id = p.id');
    const { put, compared, sent, health } = await watched({}, { before });
    for (const key of numbered(25)) await put(key);
    await compared(25);
    await expect.poll(async () => (await health()).open_gaps).toBe(5);
    expect(sent()).toHaveLength(20);
    expect((await health()).problems).toContain('ledger_unfed');
  });
});
