import { expect, test } from 'vitest';
import { setPaused } from '../../lib/db/brakes.js';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { run as cli } from '../services/binary.js';
import { sharedMinio } from '../services/minio.js';

const engineFixture = useEngineFixtures();
const OPERATOR = { actor: 'test' };

async function setUp(settings = {}) {
  const store = sharedMinio();
  const bucket = await store.createBucket();
  const cliFixture = await engineFixture({ ...store, bucket }, settings);
  return {
    ...cliFixture,
    async put(amount: number, prefix = 'key') {
      const keys = Array.from({ length: amount }, (_, n) => `${prefix}-${n}`);
      await Promise.all(keys.map((key) => store.client.putObject(bucket, key, 'x')));
      return keys;
    },
    remove: (keys: string[]) => store.client.removeObjects(bucket, keys),
    resume: () => setPaused(cliFixture.db, cliFixture.pipelineId, false, OPERATOR),
    actions: () =>
      cliFixture.query('SELECT actor, action, reason FROM reconciler.operator_actions WHERE pipeline = $1 ORDER BY id'),
  };
}

test('mode: observe records gaps with their latency and sends none; they are sent once it is off', async () => {
  const { put, run, gaps, sent, health } = await setUp({ mode: 'observe' });
  await put(3);
  expect(await run()).toMatchObject({ gaps: 3, sent: 0, withheld: expect.stringContaining('observe') });
  const found = await gaps();
  expect(sent()).toEqual([]);
  await run({ maxInterval: '1ms' });
  expect((await health()).problems).toContain('gaps_unfinished');

  expect(await run({ mode: 'repair' })).toMatchObject({ gaps: 0, sent: 3 });
  expect(await gaps()).toMatchObject(found.map(({ detected_at }) => ({ state: 'repaired', detected_at })));
});

test('pause stops sending but not detection, resume sends, and both are logged', async () => {
  const { put, run, bucket, database, actions } = await setUp();
  const operate = (...args: string[]) => cli([...args, '--pipeline', bucket], { env: { DATABASE_URL: database.url } });
  expect(await operate('pause', '--by', 'on-call', '--reason', 'deploy')).toMatchObject({ code: 0 });
  await put(2);
  expect(await run()).toMatchObject({ gaps: 2, sent: 0, withheld: expect.stringContaining('by on-call: deploy') });

  expect(await operate('resume', '--by', 'on-call')).toMatchObject({ code: 0 });
  expect(await run()).toMatchObject({ sent: 2 });
  expect(await actions()).toEqual([
    { actor: 'on-call', action: 'pause', reason: 'deploy' },
    { actor: 'on-call', action: 'resume', reason: null },
  ]);
});

test('a pause stops a run that is sending', async () => {
  const { put, run, sink, db, pipelineId, resume, sent } = await setUp({ emitRate: 4 });
  await put(100);
  sink.behave(async () => ({ body: await setPaused(db, pipelineId, true, OPERATOR) }));
  const summary = await run();
  expect(summary.withheld).toContain('paused');
  expect(summary.unfinished.open).toBeGreaterThan(50);

  sink.behave();
  await resume();
  await run({ emitRate: 10_000 });
  expect(sent()).toHaveLength(100);
});

test('emitRate spreads the sends', async () => {
  const { put, run, sink } = await setUp({ emitRate: 20 });
  await put(20);
  const began = performance.now();
  expect(await run()).toMatchObject({ sent: 20 });
  // A quarter of a second's worth goes at once.
  for (const [index, { at }] of sink.requests.entries()) expect(at - began).toBeGreaterThan((index - 5) * 50);
});

test('sending gives way at the time limit, and the next turn goes on', async () => {
  const { put, run, tryRun, sent } = await setUp({ emitRate: 4 });
  await put(100);
  const error = expect.stringContaining('stopped at the time limit of 1s');
  expect(await tryRun({ timeLimit: '1s' })).toMatchObject({ exitCode: 1, error });

  await run({ emitRate: 10_000 });
  expect(sent()).toHaveLength(100);
});

test('more than holdAbove new gaps hold the pipeline before anything is sent; detection goes on', async () => {
  const { put, run, tryRun, health, resume, actions } = await setUp({ holdAbove: 3 });
  await put(3, 'at the limit');
  expect(await run()).toMatchObject({ sent: 3 });
  await put(4, 'flood');
  expect(await tryRun()).toMatchObject({ exitCode: 1, gaps: 4, sent: 0, error: expect.stringContaining('holdAbove') });
  await put(1, 'meanwhile');
  expect(await tryRun()).toMatchObject({ exitCode: 1, gaps: 1, sent: 0 });
  expect(await health()).toMatchObject({ healthy: false, problems: ['held'] });

  await resume();
  expect(await run()).toMatchObject({ sent: 5 });
  expect(await health()).toMatchObject({ healthy: true });
  expect(await actions()).toMatchObject([{ actor: 'bucket-reconciler', action: 'hold' }, { action: 'resume' }]);
});

test('more than maxRemovals inferred removals hold the pipeline', async () => {
  const { put, remove, run, tryRun, resume } = await setUp({ events: 'created,removed', maxRemovals: 2 });
  const keys = await put(3);
  await run();
  await remove(keys);
  await run();
  expect(await tryRun()).toMatchObject({
    exitCode: 1,
    gaps: 3,
    sent: 0,
    error: expect.stringContaining('maxRemovals'),
  });
  await resume();
  expect(await run()).toMatchObject({ sent: 3 });
});

test('a flood of removals is named even when the pipeline is held already', async () => {
  const { put, remove, tryRun, health } = await setUp({ events: 'created,removed', holdAbove: 3, maxRemovals: 2 });
  const keys = await put(4);
  await tryRun();
  await remove(keys);
  await tryRun();
  await tryRun();
  expect((await health()).pause_reason).toMatch(
    /^run \d+ found .*\(holdAbove\), and run \d+ inferred .*\(maxRemovals\)$/,
  );
});
