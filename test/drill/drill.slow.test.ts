import { expect, test } from 'vitest';
import { failureOf } from '../../lib/drill/drill.js';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { results, startDrill, versionsIn } from '../harness/drill.js';

const cliFixture = useCliFixtures();

test.each(['off', 'Enabled', 'Suspended'])(
  'passes once a run has repaired it, and leaves nothing (versioning %s)',
  async (Status) => {
    const world = await cliFixture({ env: { RECONCILER_PREFIX: 'in box/', RECONCILER_SUFFIX: '.csv' } });
    if (Status !== 'off') await world.store.client.setBucketVersioning(world.bucket, { Status });
    const { key, outcome } = await startDrill(world);
    expect(key).toMatch(/^in box\/\.bucket-reconciler-drill\/.*\.csv$/);
    expect(await world.reconcile(['--set', 'holdAbove=0'])).toMatchObject({
      gaps: 0,
      sent: 1,
      worstLatencySeconds: null,
    });

    const report = await outcome();
    expect(report).toMatchObject({ code: 0, passed: true, maxIntervalMs: 900_000, error: null });
    expect(report.detectionMs).toBeGreaterThan(0);
    expect(report.repairMs).toBeGreaterThanOrEqual(report.detectionMs);
    const { detectionMs, repairMs } = report;
    expect(await results(world)).toEqual([
      { passed: true, detail: { key, detectionMs, repairMs, maxIntervalMs: 900_000, failure: null } },
    ]);
    expect(await world.queue.keys()).toEqual([key]);
    expect(await versionsIn(world)).toEqual([]);
  },
);

test("exits 3 when no job runs, by the job's limit and not its own", async () => {
  const world = await cliFixture({ env: { RECONCILER_MAX_INTERVAL: '1s' } });
  const { code, stdout } = await world.cli(['drill', '--set', 'maxInterval=1h']);
  expect(code).toBe(3);
  expect(stdout).toContain('drill FAILED: no run found the lost event within 1s');
  expect(await results(world)).toMatchObject([{ passed: false, detail: { detectionMs: null } }]);
  expect(await world.db.query('SELECT FROM reconciler.runs')).toEqual([]);
  expect(await versionsIn(world)).toEqual([]);
});

test('SIGTERM removes the canary, closes its gap and stores no result', async () => {
  const world = await cliFixture({ versioned: true, env: { RECONCILER_CONFIRM: 'consumer' } });
  const { child, outcome } = await startDrill(world);
  await world.reconcile();
  expect(await world.gaps()).toMatchObject([{ state: 'sent', origin: 'drill' }]);
  child.signal('SIGTERM');
  expect(await outcome()).toMatchObject({ code: 1, passed: false, error: expect.stringContaining('stopped') });
  expect(await world.gaps()).toMatchObject([{ state: 'dismissed', reason: 'the drill ended' }]);
  expect(await results(world)).toEqual([]);
  expect(await versionsIn(world)).toEqual([]);
});

test('a drill that cannot write is stored as failed, with the cause', async () => {
  const world = await cliFixture();
  const { code, stderr } = await world.cli(['drill'], { S3_SECRET_KEY: 'wrong-secret' });
  expect({ code, stderr }).toEqual({ code: 1, stderr: expect.stringMatching(/^error: .*check S3_SECRET_KEY.*\n$/) });
  expect(await results(world)).toMatchObject([
    { passed: false, detail: { failure: expect.stringContaining('S3_SECRET_KEY') } },
  ]);
});

test('refuses a pipeline that never ran, and one that reconciles only removals', async () => {
  const { cli } = await cliFixture({ env: { RECONCILER_EVENTS: 'removed' } });
  expect(await cli(['drill'])).toMatchObject({ code: 2, stderr: expect.stringContaining('add created to events') });
  expect(await cli(['drill', '--set', 'name=new'])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('never run'),
  });
});

test.each([
  [{}, {}, null],
  [{ detectionMs: 1001, repairMs: 1002 }, {}, 'found later than 1s'],
  [{ repairMs: 1001 }, {}, 'repaired later than 1s'],
  [{ scheduled: false }, {}, 'a backfill found'],
  [{ state: 'sent', repairMs: null }, {}, 'the consumer did not record it'],
  [{ state: 'superseded', repairMs: null }, {}, 'it ended as superseded'],
  [{ state: 'open', repairMs: null }, { mode: 'observe' }, 'mode is observe'],
  [{ state: 'open', repairMs: null }, { pauseReason: 'by ops' }, 'paused (by ops)'],
  [{ state: 'open', repairMs: null, lastError: 'the queue is gone' }, {}, 'the queue is gone'],
])('the verdict on %j %j is %s', (gap, target, expected) => {
  const failure = failureOf(
    { state: 'repaired', scheduled: true, detectionMs: 900, repairMs: 1000, lastError: null, ...gap },
    { maxInterval: 1000, mode: 'repair', pauseReason: null, ...target },
  );
  expect(failure).toEqual(expected && expect.stringContaining(expected));
});
