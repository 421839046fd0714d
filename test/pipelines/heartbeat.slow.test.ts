import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { withHeartbeat } from '../../lib/pipelines/heartbeat.js';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { sharedMinio } from '../services/minio.js';

const [cliFixture, engineFixture] = [useCliFixtures(), useEngineFixtures()];

test('a process that is stopped in the middle of a beat still says that it has stopped', async () => {
  const { db, database } = await engineFixture({ ...sharedMinio(), bucket: 'unused' });
  const blocker = new pg.Client(database.directUrl);
  await blocker.connect();
  onTestFinished(() => blocker.end());
  const reports = () => database.query('SELECT stopped FROM reconciler.process');
  const waiting = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
  await withHeartbeat({ role: 'relay', serving: () => [], attempt: (beat) => beat(db) }, async () => {
    await expect.poll(reports).toEqual([{ stopped: false }]);
    await blocker.query('BEGIN; LOCK reconciler.process');
    await expect.poll(() => database.query(waiting)).toHaveLength(1);
  });
  await blocker.query('ROLLBACK');
  await expect.poll(reports).toEqual([{ stopped: true }]);
});

test.each([
  ['relay', { RECONCILER_PREFIX: 'in/' }, 'A relay has prefix "in/", where the job has it unset'],
  ['relay', { RECONCILER_CONFIRM: 'consumer' }, 'A relay has confirm "consumer", where the job has it "sink"'],
  ['watch', { RECONCILER_EVENTS: 'created,removed' }, '"watch" has events "created,removed"'],
  ['watch', { QUEUE_URL: 'http://127.0.0.1:1/1/other' }, '"watch" repairs to queue other, but the job'],
  ['record', { RECONCILER_SUFFIX: '.png' }, 'A standing reader has suffix ".png"'],
])('%s with %j disagrees with the job, for as long as it runs', async (command, env, words) => {
  const { launch, reconcile, cli, sqs } = await cliFixture();
  await reconcile();
  const args = command === 'record' ? ['--queue', (await sqs.createQueue()).url] : ['--listen', '127.0.0.1:0'];
  const process = launch([command, ...args], env);
  await expect.poll(() => cli(['status'])).toMatchObject({ code: 3, stdout: expect.stringContaining(words) });
  await process.stop();
  expect(await cli(['status'])).toMatchObject({ code: 0 });
});
