import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { loadConfig } from '../../../lib/config/load.js';
import { openDatabase } from '../../../lib/db/database.js';
import { keepPresent } from '../../../lib/intake/relay/presence.js';
import { RelayLedger } from '../../../lib/intake/relay/relay-ledger.js';
import { createDatabase } from '../../services/postgres.js';

test('a relay that is stopped in the middle of a beat still says that it has stopped', async () => {
  const { url, directUrl, query } = await createDatabase();
  const config = await loadConfig({ overrides: { databaseUrl: url, bucket: 'b', migrate: true } });
  const ledger = new RelayLedger(await openDatabase(config), config, () => {});
  const blocker = new pg.Client(directUrl);
  await blocker.connect();
  onTestFinished(() => Promise.all([blocker.end(), ledger.close()]));
  await ledger.register();
  const leave = await keepPresent(ledger, { pipelines: config.pipelines }, config.pipelines);
  const reports = () => query('SELECT stopped FROM reconciler.relay');
  await expect.poll(reports).toEqual([{ stopped: false }]);

  await blocker.query('BEGIN; LOCK reconciler.relay');
  const waiting = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
  await expect.poll(() => query(waiting)).toHaveLength(1);
  await Promise.all([leave(), blocker.query('ROLLBACK')]);
  await expect.poll(reports).toEqual([{ stopped: true }]);
});
