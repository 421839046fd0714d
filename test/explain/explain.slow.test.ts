import { expect, test } from 'vitest';
import { withDatabase } from '../../lib/db/database.js';
import { readHealth } from '../../lib/db/reports/health.js';
import { explainerOf } from '../../lib/explain/explain.js';
import { type CliFixture, useCliFixtures } from '../harness/cli-fixture.js';
import { DATABASE_ONLY, putAt } from '../harness/on-call.js';

const cliFixture = useCliFixtures();
const LONG_AGO = '2020-01-01T00:00:00Z';

const explained = async ({ cli }: CliFixture, key: string, env = {}) =>
  JSON.parse((await cli(['explain', '--json', '--', key], env)).stdout).pipelines[0];

test('the verdict tells apart what the store and the ledger show', async () => {
  const fixture = await cliFixture({ env: { RECONCILER_SUFFIX: '.csv' } });
  const { put, reconcile, cli, bucket } = fixture;
  await Promise.all([putAt(fixture, 'old.csv', LONG_AGO), put('repaired.csv'), put('again.csv'), put('other.txt')]);
  expect(await explained(fixture, 'old.csv')).toMatchObject({ verdict: 'before_coverage' });
  await Promise.all([cli(['baseline']), reconcile()]);
  await put('lost.csv');
  await reconcile([], { RECONCILER_MODE: 'observe' });
  await Promise.all([put('again.csv'), putAt(fixture, 'back-dated.csv', LONG_AGO)]);

  const expected = {
    'old.csv': 'adopted',
    [`s3://${bucket}/repaired.csv`]: 'accepted',
    'lost.csv': 'lost',
    'back-dated.csv': 'lost',
    'again.csv': 'not_checked',
    'other.txt': 'outside_filter',
    'a//../absent.csv': 'no_such_key',
    '/repaired.csv': 'no_such_key',
    './repaired.csv': 'no_such_key',
  };
  const verdicts = await Promise.all(
    Object.keys(expected).map(async (key) => [key, (await explained(fixture, key)).verdict]),
  );
  expect(Object.fromEntries(verdicts)).toEqual(expected);

  const alone = await cli(['explain', 'repaired.csv'], DATABASE_ONLY);
  expect(alone.stdout).toMatch(/created.*\n.*gap \d+ found.*\n.*re-emit of gap \d+ sent\n/);
  expect(alone.stdout).toMatch(/Verdict: accepted by the sink \(last known write\)\n.*\n.*The store was not asked/);
  expect(await cli(['explain', 'lost.csv'], { S3_SECRET_KEY: 'wrong' })).toMatchObject({
    code: 1,
    stdout: expect.stringContaining('Verdict: lost'),
    stderr: expect.stringContaining('S3_SECRET_KEY'),
  });
});

test('a re-emit is confirmed only by the consumer, and an overwritten loss stays on record', async () => {
  const { put, reconcile, queue, db, bucket } = await cliFixture({ env: { RECONCILER_CONFIRM: 'consumer' } });
  const explain = (key: string) =>
    withDatabase({ databaseUrl: db.url }, async (pool) =>
      (await explainerOf(pool, (await readHealth(pool))[0]))([key]),
    );
  await put('a', 'first');
  await reconcile([], { RECONCILER_MODE: 'observe' });
  await put('a', 'second');
  await reconcile();
  expect(await explain('a')).toMatchObject({ verdict: 'accepted', because: expect.stringContaining('NOT recorded') });

  await db.query('SELECT reconciler.record_delivery($1, $2)', [bucket, (await queue.records())[0]]);
  expect(await explain('a')).toMatchObject({
    verdict: 'confirmed',
    notes: expect.arrayContaining(['Not delivered: 1 other write of this key.']),
  });
  expect(await explain('b')).toMatchObject({ verdict: 'no_record', storeAsked: false });
});
