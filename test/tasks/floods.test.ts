import { sql } from 'kysely';
import { expect, test } from 'vitest';
import { transaction } from '../../lib/db/database.js';
import { insertRun } from '../../lib/db/runs.js';
import { commitFindings } from '../../lib/engine/scheduled-run.js';
import { numbered } from '../harness/copied-objects.js';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { startFakeAws } from '../harness/fake-aws.js';

const engineFixture = useEngineFixtures();

test('removals that a sweep meets over many turns count together', async () => {
  const aws = await startFakeAws({ pageSize: 1 });
  const settings = { prefix: 'in/{yyyy}/', events: 'created,removed', maxRemovals: 3, listConcurrency: 1 };
  const { deliver, run, tryRun, sent, health } = await engineFixture(aws, settings);
  const keys = numbered(12, 'in/2001/');
  await run();
  await deliver({ Records: keys.map((key) => aws.put(key)) });
  await run({}, { full: true });
  for (const key of keys.filter((_, index) => index % 2 === 0)) aws.remove(key);

  for (let turn = 0; turn < 6; turn++) {
    let pages = 0;
    aws.meddle(({ url }) => (url.searchParams.get('prefix') === 'in/' && ++pages > 2 ? { status: 403 } : undefined));
    aws.pass(5);
    await tryRun({}, { full: turn === 0 });
  }
  expect(sent()).toEqual([]);
  expect(await health()).toMatchObject({ held: true, open_gaps: 6 });
});

test('a flood that two runs find between them is held, and a run that has ended adds nothing', async () => {
  const { db, pipelineId, withJob, health, query, gaps } = await engineFixture(await startFakeAws(), { holdAbove: 3 });
  const start = () => insertRun(db, pipelineId, { kind: 'window', from: 0, to: 1, plan: {} });
  const write = { versionId: '', kind: 'created', etag: 'e', writtenAt: 0, current: true };
  const finding = { ...write, foundBy: 'scheduled', inferred: false, latency: 0, latencyIsBound: false };
  const commit = (run, keys: string[]) =>
    withJob((job) =>
      transaction(db, (tx) =>
        commitFindings(
          tx,
          job,
          { run, turnBeganAt: 0 },
          keys.map((key) => ({ ...finding, key })),
        ),
      ),
    );
  const runs = [await start(), await start()];
  await Promise.all([commit(runs[0], ['a', 'b']), commit(runs[1], ['c', 'd'])]);
  expect(await health()).toMatchObject({ held: true });

  await query("UPDATE reconciler.run SET state = 'cancelled' WHERE $1 <> '' AND id = $2", runs[0].id);
  await expect(commit(runs[0], ['e'])).rejects.toThrow('has ended');
  expect(await gaps()).toHaveLength(4);
});

test("pages without findings leave the run's row alone, and count all the same", async () => {
  const aws = await startFakeAws({ pageSize: 1 });
  const { run, query, db } = await engineFixture(aws);
  for (const key of numbered(50)) aws.put(key);
  await run();
  await sql`
    CREATE TABLE run_update (id bigint);
    CREATE FUNCTION note_update() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO run_update VALUES (NEW.id); RETURN NULL; END';
    CREATE TRIGGER note_update AFTER UPDATE ON reconciler.run FOR EACH ROW EXECUTE FUNCTION note_update()`.execute(db);
  const { runId } = await run();
  expect(await query('SELECT listed FROM reconciler.runs WHERE pipeline = $1 AND id = $2', runId)).toEqual([
    { listed: 50 },
  ]);
  expect((await sql`SELECT FROM run_update`.execute(db)).rows.length).toBeLessThan(5);
});
