import { describe, expect, test } from 'vitest';
import { prunePipeline } from '../../lib/tasks/prune.js';
import { EMPTY, NOT_FOUND } from '../harness/consumer-fixture.js';
import { useSubscribedBuckets } from '../harness/subscribed.js';
import { nextMillisecond } from '../harness/tapped-minio.js';

const setUp = useSubscribedBuckets();
const numbered = (amount: number, stem = 'k') => Array.from({ length: amount }, (_, n) => `${stem}${n + 100}`);

describe('a ledger that has never had an original', () => {
  async function setUpHeld(settings = {}) {
    const made = await setUp(settings);
    await made.lose(...numbered(15, 'a'));
    expect(await made.run()).toMatchObject({ sent: 15 });
    await made.lose(...numbered(15, 'b'));
    expect(await made.tryRun()).toMatchObject({ sent: 5, exitCode: 1, error: expect.stringContaining('held') });
    return made;
  }

  test('lets 20 re-emits through in all, and then status and doctor say how to feed it', async () => {
    const { lose, tryRun, cli, sent, problems } = await setUpHeld();
    await lose('more');
    await tryRun();
    expect([sent().length, await problems()]).toEqual([20, ['ledger_unfed', 'held']]);
    for (const command of ['status --json', 'doctor'])
      expect(await cli(command)).toMatchObject({
        code: 3,
        stdout: expect.stringMatching(/ledger_unfed.*relay.*record.*record_delivery/s),
      });
    expect((await cli('report --from 1h')).stdout).toContain('the ledger had no event');
  });

  test('resends nothing to a consumer that records nothing', async () => {
    const { tryRun, sent } = await setUpHeld({ confirm: 'consumer' });
    await tryRun({ confirmTimeout: '1ms' });
    expect(sent()).toHaveLength(20);
  });

  test('counts resends among the 20', async () => {
    const { lose, tryRun, sent, problems } = await setUp({ confirm: 'consumer', confirmTimeout: '1ms' });
    await lose(...numbered(15));
    for (const _ of [1, 2, 3, 4]) await tryRun();
    expect([sent().length, await problems()]).toEqual([20, ['ledger_unfed']]);
  });

  test.each([
    ['resume', 11],
    ['gaps dismiss --withheld ledger_unfed --reason duplicates', 0],
  ])('is released by its first original for what follows, and the earlier gaps wait for %s', async (command, more) => {
    const { put, lose, deliver, run, tryRun, cli, sent, sentKeys, problems } = await setUpHeld();
    await lose('earlier, and not found yet');
    await deliver(await put('first'));
    await lose('later');
    expect(await tryRun()).toMatchObject({ sent: 1, unfinished: { open: 11 } });
    expect(sentKeys()).toContain('later');
    expect(await problems()).toEqual(['held']);

    expect(await cli(command)).toMatchObject({ code: 0 });
    await run();
    expect([sent().length, await problems()]).toEqual([21 + more, []]);
  });

  test('stays unhealthy after resume, and holds the next gaps again', async () => {
    const { lose, run, tryRun, cli, problems } = await setUpHeld();
    await cli('resume');
    expect(await run()).toMatchObject({ sent: 10 });
    expect(await problems()).toEqual(['ledger_unfed']);
    await lose('more');
    expect(await tryRun()).toMatchObject({ sent: 0, exitCode: 1 });
  });

  test('shows in observe mode too, and does not keep a backfill from sending', async () => {
    const { lose, tryRun, cli, sent, problems } = await setUp({}, { older: numbered(25, 'old') });
    await lose(...numbered(21));
    await tryRun({ mode: 'observe' });
    expect(await problems()).toContain('ledger_unfed');
    expect(await cli('backfill --yes --prefix old --set mode=repair')).toMatchObject({ code: 0 });
    expect(sent()).toHaveLength(25);
  });
});

describe('an object that MinIO marks as a replica', () => {
  async function setUpReplica(settings = {}) {
    const made = await setUp(settings, { versioned: true });
    await made.lose('k', { 'X-Amz-Replication-Status': 'REPLICA' });
    return made;
  }
  const lossesOf = async ({ cli }) => JSON.parse((await cli('report --from 1h --json')).stdout).pipelines[0].losses;

  test.each([
    ['emit', ['k'], 1],
    ['dismiss', [], 0],
  ])('waits as a problem with both choices, until replicas is %s', async (replicas, sent, losses) => {
    const made = await setUpReplica();
    const { run, cli, calls, sentKeys, problems } = made;
    for (const _ of [1, 2]) await run();
    expect([sentKeys(), await problems()]).toEqual([[], ['replicas_undecided']]);
    expect(calls.filter(({ key }) => key)).toHaveLength(1);
    expect((await cli('status')).stdout).toMatch(/set replicas to emit\..* set it to dismiss\./);

    await run({ replicas });
    expect([sentKeys(), await problems(), await lossesOf(made)]).toEqual([sent, [], losses]);
  });

  test('is not sent by a backfill or a replay either, which say so', async () => {
    const { cli, sent } = await setUpReplica();
    expect(await cli('backfill --yes --force')).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('replicas_undecided'),
    });
    expect(await cli('backfill --yes')).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('wait for a setting'),
    });
    expect(sent()).toEqual([]);
  });

  test('the reason "replica" makes no real loss one', async () => {
    const made = await setUp();
    await made.lose('k');
    await made.run({ mode: 'observe' });
    await made.cli('gaps dismiss --state open --reason replica');
    await made.run();
    expect(await lossesOf(made)).toBe(1);
    expect((await made.cli('explain k')).stdout).not.toContain('It is a replica');
  });
});

describe('prune', () => {
  async function prune({ withJob }, keepLedger = 0) {
    await nextMillisecond();
    return withJob((job) => prunePipeline(job, { keepLedger, keepEvidence: 0 }, false));
  }
  const denyAll = ({ key, query }) => (query ? EMPTY : key ? NOT_FOUND : undefined);

  test('does not believe a store that denies live objects and calls itself healthy, however often it does', async () => {
    const made = await setUp();
    const { put, lose, deliver, run, cli, meddle, sent } = made;
    await deliver(await put('delivered'));
    await lose('dismissed');
    await run({ mode: 'observe' });
    await cli('gaps dismiss --state open --reason unwanted');
    for (const _ of [1, 2]) {
      meddle(denyAll);
      expect(await prune(made)).toMatchObject({ ledgerRows: 0, gaps: 0 });
      meddle();
      await prune(made);
    }
    await run();
    expect(sent()).toEqual([]);
  });

  test('frees the row of an object that has been gone, with no event, for keepLedger', async () => {
    const made = await setUp();
    await made.deliver(await made.put('k'));
    await made.run();
    await made.remove('k');
    await made.query(`UPDATE reconciler.ledger SET recorded_at = recorded_at - interval '1 day'
      WHERE pipeline_id = (SELECT id FROM reconciler.pipeline WHERE name = $1)`);
    for (const _ of [1, 2]) expect(await prune(made, 3_600_000)).toMatchObject({ ledgerRows: 0 });
    expect(await prune(made)).toMatchObject({ ledgerRows: 1 });
  });
});

describe("an object's metadata", () => {
  const SECRET = { 'X-Amz-Meta-Patient': 'Jo Doe' };

  test.each([
    ['minio', true],
    ['aws', false],
  ])('is in a re-emit only where the store would send it: %s', async (dialect, isSent) => {
    const { lose, run, sent } = await setUp({ dialect });
    await lose('k', SECRET);
    await run();
    expect(JSON.stringify(sent()).includes('Jo Doe')).toBe(isSent);
  });

  test('does not stay in a gap that was closed', async () => {
    const { lose, tryRun, cli, sink, query } = await setUp();
    const holding = () =>
      query(
        "SELECT key FROM (SELECT key, g::text FROM reconciler.gap g UNION SELECT key, o::text FROM reconciler.outbox o) stored, text($1) WHERE g LIKE '%Jo Doe%'",
      );
    await lose('k', SECRET);
    sink.behave(() => ({ status: 500 }));
    await tryRun();
    expect(await holding()).toEqual([{ key: 'k' }]);
    await cli('gaps dismiss --state open --reason unwanted');
    expect(await holding()).toEqual([]);
  });
});
