import { expect, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { putAt } from '../harness/on-call.js';

const cliFixture = useCliFixtures();

test('it shows the window and the count first, and sends only what the ledger lacks, only when told', async () => {
  const fixture = await cliFixture();
  const { cli, db, queue, gaps } = fixture;
  const times = { before: '09:59:59', 'a/first': '10:00:00', 'b/last': '10:59:59', after: '11:00:00' };
  await Promise.all(Object.entries(times).map(([key, time]) => putAt(fixture, key, `2020-03-10T${time}Z`)));
  const window = ['backfill', '--from', '2020-03-10 13:00', '--to', '2020-03-10 14:00', '--tz', 'Europe/Moscow'];

  const [unasked, dry] = await Promise.all([cli([...window, '--rate', '0.1']), cli([...window, '--dry-run'])]);
  expect(unasked.code).toBe(2);
  const shown = ['2020-03-10 10:00:00 UTC up to 2020-03-10 11:00:00 UTC', '2 events', queue.name, 'add --yes'];
  for (const part of [...shown, 'older than the ledger', 'at 0.1 a second']) expect(unasked.stderr).toContain(part);
  expect(dry).toMatchObject({ code: 0, stdout: 'a/first\nb/last\n' });
  expect(await db.query('SELECT FROM reconciler.runs UNION ALL SELECT FROM reconciler.gaps')).toEqual([]);

  expect(await cli([...window, '--prefix', 'b/', '--yes'])).toMatchObject({ code: 0 });
  const { stdout } = await cli([...window, '--yes', '--json']);
  expect(JSON.parse(stdout)).toMatchObject({ state: 'succeeded', toSend: 1, sent: 1, skipped: { delivered: 1 } });
  expect(await queue.keys()).toEqual(['b/last', 'a/first']);
  expect(await gaps()).toMatchObject(Array(2).fill({ origin: 'backfill', state: 'repaired' }));
  expect(await db.query('SELECT watermark FROM reconciler.pipelines')).toEqual([{ watermark: null }]);
});

test('a forced replay is no gap, passes FIFO deduplication, and is a first delivery', async () => {
  const { cli, put, sqs, db, bucket, gaps } = await cliFixture({ versioned: true });
  const fifo = await sqs.createQueue(`${bucket}.fifo`);
  const versions = [(await put('a', '1')).versionId, (await put('a', '2')).versionId];
  for (const _ of [1, 2])
    expect(await cli(['backfill', '--force', '--yes'], { QUEUE_URL: fifo.url })).toMatchObject({ code: 0 });

  const records = await fifo.records();
  expect(records.map(({ s3 }) => s3.object.versionId)).toEqual([...versions, ...versions]);
  expect(new Set(records.map(({ responseElements }) => responseElements['x-reconciler-replay'])).size).toBe(2);
  for (const record of records)
    expect(await db.query('SELECT reconciler.record_delivery($1, $2) AS first', [bucket, record])).toEqual([
      { first: true },
    ]);
  expect(await gaps()).toEqual([]);
});
