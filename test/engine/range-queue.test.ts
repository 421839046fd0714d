import { expect, test } from 'vitest';
import { claimRanges, insertRanges } from '../../lib/db/ranges.js';
import { dropRanges } from '../../lib/db/runs.js';
import { numbered } from '../harness/copied-objects.js';
import { useFaultyFixtures } from '../harness/faulty-fixture.js';
import { today } from '../harness/timed-keys.js';

const faultyFixture = useFaultyFixtures();
const OWN_LEASES = `SELECT FROM reconciler.lease JOIN reconciler.runs r ON name LIKE 'range ' || r.id || '/%' WHERE pipeline = $1`;

test('a turn that is stopped among small ranges frees those that it had claimed ahead, and the next repairs all', async () => {
  const { put, run, meddle, turnUntil, query, accepted } = await faultyFixture({
    prefix: 'in/*/{yyyy}/{MM}/{dd}/',
    listConcurrency: 4,
    storeTimeout: '1h',
  });
  await run();
  const keys = numbered(40, 'in/').map((folder) => `${folder}/${today()}/a`);
  await put(...keys);
  let [listings, hanging] = [0, 0];
  meddle(({ query }) => (query && ++listings > 20 && ++hanging ? 'hang' : undefined));
  await turnUntil(() => hanging >= 4);
  expect(await query(OWN_LEASES)).toEqual([]);

  meddle();
  await run();
  expect(accepted.sort()).toEqual(keys);
});

test('processes that claim several ranges at once get each range once, also while its run is being ended', async () => {
  const { run, query, db, database } = await faultyFixture();
  await run();
  const [{ id }] = await query('SELECT id FROM reconciler.runs WHERE pipeline = $1');
  const runId = Number(id);
  const spans = numbered(300, '').map((prefix) => ({ prefix }));
  async function claimAll(count: number) {
    const claimed = await claimRanges(db, { runId }, count, { turnBeganAt: 0, leaseMs: 60_000 });
    return claimed.length > 0 ? [...claimed.map(({ partition }) => partition.prefix), ...(await claimAll(count))] : [];
  }

  await insertRanges(db, runId, spans);
  expect((await Promise.all([1, 3, 8, 8].map(claimAll))).flat().sort()).toEqual(spans.map(({ prefix }) => prefix));

  await database.query('DELETE FROM reconciler.lease WHERE name LIKE $1', [`range ${runId}/%`]);
  const [claimed] = await Promise.all([Promise.all([8, 8, 8].map(claimAll)), dropRanges(db, [runId])]);
  expect(new Set(claimed.flat()).size).toBe(claimed.flat().length);
  expect(await claimAll(8)).toEqual([]);
});
