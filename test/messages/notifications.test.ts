import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { parseNotification } from '../../lib/index.js';
import { NotificationError, unwrap } from '../../lib/messages/envelopes.js';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { run } from '../services/binary.js';
import { createDatabase } from '../services/postgres.js';

/** `ledger` is the rows that `message` must add, or "error". */
const CASES = readFileSync(new URL('notifications.jsonl', import.meta.url), 'utf8')
  .trim()
  .split('\n')
  .map((line) => JSON.parse(line));
const GOOD = CASES.filter(({ ledger }) => ledger !== 'error');
const BAD = CASES.filter(({ ledger }) => ledger === 'error');
const ROWS = 'SELECT bucket, key, kind, etag, sequencer, version_id AS "versionId" FROM reconciler.deliveries';

describe('the parser', () => {
  test.each(GOOD)('$case', ({ message, ledger }) => {
    for (const form of [message, JSON.stringify(message)]) {
      expect(parseNotification(form).filter(({ kind }) => kind)).toMatchObject(ledger);
    }
  });

  test.each(BAD)('refuses $case', ({ message }) => {
    expect(() => parseNotification(message)).toThrow(NotificationError);
  });
});

describe('record_delivery', () => {
  const engineFixture = useEngineFixtures();
  const source = { endpoint: 'http://127.0.0.1', accessKey: 'unused', secretKey: 'unused', bucket: 'data' };
  const record = (query, given) => query('SELECT reconciler.record_delivery($1, $2) AS first', JSON.stringify(given));

  test.each(GOOD)('$case', async ({ message, ledger }) => {
    const { query } = await engineFixture(source, { name: crypto.randomUUID() });
    for (const each of unwrap(message)) expect(await record(query, each)).toEqual([{ first: true }]);
    expect(await query(`${ROWS} WHERE pipeline = $1`)).toEqual(ledger);
  });

  test.each(BAD)('refuses $case', async ({ message }) => {
    const { query } = await engineFixture(source);
    await expect(record(query, message.Records?.[0] ?? message)).rejects.toThrow('has no valid');
  });
});

test('record takes every good message of a file, reports the bad ones by line, and can be repeated', async () => {
  const db = await createDatabase();
  const options = {
    env: { DATABASE_URL: db.url, S3_BUCKET: 'data', RECONCILER_MIGRATE: 'true' },
    stdin: [...BAD, ...GOOD].map(({ message }) => JSON.stringify(message)).join('\n'),
  };
  const expected = new Map(GOOD.flatMap(({ ledger }) => ledger).map((row) => [JSON.stringify(row), row]));

  const first = await run(['record', '-', '--json'], options);
  expect(first).toMatchObject({ code: 1, stderr: expect.stringMatching(/line 1: .*\n.*line 2: .*s3\.object\.key/) });
  expect(JSON.parse(first.stdout)).toMatchObject({ recorded: expected.size, ignored: 2, unreadable: 2 });
  expect(new Set(await db.query(ROWS))).toEqual(new Set(expected.values()));
  expect(JSON.parse((await run(['record', '-', '--json'], options)).stdout)).toMatchObject({ recorded: 0 });
});
