import { sql } from 'kysely';
import { expect, onTestFinished, test } from 'vitest';
import { openDatabase } from '../../lib/db/database.js';
import { recordEvents } from '../../lib/db/ledger.js';
import { eventsOf } from '../../lib/db/ledger-lookups.js';
import { migrate } from '../../lib/db/migrations.js';
import { parseNotification } from '../../lib/messages/parse.js';
import { compareKeys } from '../../lib/model/keys.js';
import { numbered } from '../harness/copied-objects.js';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { minioRecord } from '../harness/records.js';
import { sharedMinio } from '../services/minio.js';
import { createDatabase } from '../services/postgres.js';

const engineFixture = useEngineFixtures();
const NOW = Date.parse('2026-01-01T00:00:00.123Z');

test('a whole page gets the same events as its writes one by one, however many dead keys lie between', async () => {
  const { db, pipelineId } = await engineFixture({ ...sharedMinio(), bucket: 'unused' });
  const keys = [...numbered(600), 'a"\\\n', '\uffee', '😀'].sort(compareKeys);
  const writes = keys.flatMap((key, index) =>
    (index % 7 ? [''] : ['v2', '']).map((versionId) => ({ key, versionId, writtenAt: NOW })),
  );
  const event = (key: string, more = {}) => {
    const usual = { versionId: '', etag: 'e', sequencer: '1', kind: 'created', eventTime: NOW, fromListing: false };
    return { key, replayId: '', ...usual, ...more };
  };
  const others = [
    { versionId: 'v2', eventTime: 1 },
    { sequencer: '0', eventTime: 1 },
    { kind: 'removed', fromListing: true },
  ];
  const events = keys.flatMap((key, index) => (index % 5 === 4 ? [] : [event(key), event(key, others[index % 3])]));
  await recordEvents(db, pipelineId, 'sink', events);

  const byKey = (await eventsOf(db, pipelineId, writes.toReversed(), 'minio')).toReversed();
  const expected = byKey.map((found) => found.map(({ place: _, ...rest }) => rest));
  expect(expected.flat().length).toBeGreaterThan(600);
  expect(await eventsOf(db, pipelineId, writes, 'minio')).toEqual(expected);

  await recordEvents(
    db,
    pipelineId,
    'sink',
    numbered(3000, '00001/').map((key) => event(key)),
  );
  expect(await eventsOf(db, pipelineId, writes, 'minio')).toMatchObject(expected);
});

test('a plan that was made for an empty ledger finds keys by their index', async () => {
  const database = await createDatabase();
  const db = await openDatabase({ databaseUrl: database.directUrl });
  onTestFinished(() => db.destroy());
  await migrate(db);
  await database.query('VACUUM ANALYZE');
  const scans = await db.transaction().execute(async (tx) => {
    await recordEvents(tx, 1, 'sink', parseNotification(minioRecord('b', 'k')));
    return (await sql`SELECT pg_stat_get_xact_numscans('reconciler.ledger_recorded'::regclass) AS scans`.execute(tx))
      .rows;
  });
  expect(scans).toEqual([{ scans: 0 }]);
});
