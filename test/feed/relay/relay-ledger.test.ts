import pg from 'pg';
import { expect, onTestFinished, test, vi } from 'vitest';
import { loadConfig } from '../../../lib/config/load.js';
import { openDatabase } from '../../../lib/db/database.js';
import { RelayLedger } from '../../../lib/feed/relay/relay-ledger.js';
import { parseNotification } from '../../../lib/messages/parse.js';
import { log } from '../../../lib/support/log.js';
import { minioRecord } from '../../harness/records.js';
import { createDatabase } from '../../services/postgres.js';

test('what there is no room to keep is counted and logged, and the rest is written', async () => {
  const database = await createDatabase();
  const config = await loadConfig({ overrides: { databaseUrl: database.url, bucket: 'b', migrate: true } });
  const [lost, logged] = [vi.fn(), vi.spyOn(log, 'error').mockImplementation(() => {})];
  const ledger = new RelayLedger(await openDatabase(config), config, lost, 3);
  await ledger.register();
  const blocker = new pg.Client(database.directUrl);
  await blocker.connect();
  onTestFinished(() => Promise.all([blocker.end(), ledger.close()]));
  await blocker.query('BEGIN; LOCK reconciler.ledger');

  for (const key of 'abcde') await ledger.record(config.pipelines[0], parseNotification(minioRecord('b', key))[0]);
  expect(lost).toHaveBeenCalledTimes(2);
  await blocker.query('ROLLBACK');
  await expect
    .poll(() => database.query('SELECT key FROM reconciler.deliveries ORDER BY 1'))
    .toEqual([...'abc'].map((key) => ({ key })));
  await expect.poll(() => logged.mock.calls.map(([{ events }]) => events)).toEqual([1, 1]);
});
