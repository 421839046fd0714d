import { expect, test } from 'vitest';
import { run } from '../../services/binary.js';
import { createDatabase } from '../../services/postgres.js';
import { contractWith, EXAMPLE_CONTRACT } from '../audit/fixtures.js';

const NUMBERS = ['--peak-rate', '50', '--max-outage', '1h', '--drain-rate', '150', '--storage', '1GiB'];

test('shows its arithmetic with no server and no database, and promises no at-least-once', async () => {
  const { code, stdout } = await run(['capacity', ...NUMBERS, '--queue-limit', '200000']);
  expect(code).toBe(0);
  expect(stdout).toMatch(/limit needed +180,000 events +50\/s × 3,600 s/);
  expect(stdout).toMatch(/time to drain +30m +180,000 ÷ \(150\/s out − 50\/s in\)/);
  expect(stdout).toMatch(/each new event is dropped for good.*not at-least-once/s);
});

test.for([
  [[...NUMBERS, '--queue-limit', '0'], 'FAIL: the queue limit is too small: raise queue_limit to at least 180,000'],
  [['--contract', EXAMPLE_CONTRACT, '--drain-rate', '20'], 'FAIL: the backlog never drains'],
  [['--contract', contractWith({ queueStorage: 'memory' })], 'keeps no event through an outage'],
])('exits 3 with %j', async ([args, verdict]) => {
  expect(await run(['capacity', ...args])).toMatchObject({ code: 3, stdout: expect.stringContaining(verdict) });
});

test.for([
  [NUMBERS, /^error: give --queue-limit, or state queueLimit in a --contract file\n$/],
  [
    ['--contract', EXAMPLE_CONTRACT, '--rehearse', process.execPath],
    /^error: .* does not report a MinIO server release.*\n$/,
  ],
])('refuses %j in one line', async ([args, message]) => {
  expect(await run(['capacity', ...args])).toMatchObject({
    code: 2,
    stdout: '',
    stderr: expect.stringMatching(message),
  });
});

test('measures the peak in the ledger, and takes an empty one for no measurement', async () => {
  const database = await createDatabase();
  const env = { DATABASE_URL: database.url, S3_BUCKET: 'uploads' };
  const args = ['capacity', '--max-outage', '10m', '--drain-rate', '9', '--queue-limit', '1000', '--json'];
  await run(['migrate'], { env });
  expect(await run(args, { env })).toMatchObject({ code: 2, stderr: expect.stringContaining('give --peak-rate') });

  await database.query(
    `INSERT INTO reconciler.ledger (pipeline_id, event_time, from_listing, key, version_id, etag, sequencer, kind, source)
     SELECT id, now() - n * interval '500 ms', false, n, '', '', '', 'created', 'sink'
     FROM reconciler.pipeline, generate_series(1, 600) n`,
  );
  const { code, stdout } = await run(args, { env });
  expect(code).toBe(3);
  expect(JSON.parse(stdout)).toMatchObject({ inputs: { peakRate: 2 }, plan: { limitNeeded: 1200, lost: 200 } });
  expect(await database.query('SELECT kind, passed FROM reconciler.check_result')).toEqual([
    { kind: 'capacity', passed: false },
  ]);
});
