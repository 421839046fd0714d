import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect, onTestFinished, test } from 'vitest';
import { recordFile } from '../../lib/feed/record-file.js';
import { useEngineFixtures } from '../harness/engine-fixture.js';
import { minioRecord } from '../harness/records.js';
import { BINARY } from '../services/binary.js';
import { temporaryDirectory } from '../services/process.js';

const engineFixture = useEngineFixtures();
const SAMPLES = 'test/messages/samples';

async function ledger(bucket = 'data') {
  const source = { endpoint: 'http://127.0.0.1', accessKey: 'unused', secretKey: 'unused', bucket };
  const name = crypto.randomUUID();
  const { db, config, query, database } = await engineFixture(source, { name });
  return {
    query,
    env: { DATABASE_URL: database.url, S3_BUCKET: bucket, RECONCILER_NAME: name },
    record: async (path: string) => recordFile(db, (await config()).pipelines, path, () => {}),
    keys: async () =>
      (await query('SELECT key FROM reconciler.deliveries WHERE pipeline = $1 ORDER BY key')).map(({ key }) => key),
  };
}

test.each([
  ['concatenated.json', 'data', ['in/a.csv', 'in/b.csv']],
  ['events.jsonl.gz', 'data', ['in/q1 report.csv']],
  ['minio-listen-keepalive.jsonl', 'data', ['in/plain.csv']],
  ['minio-redis-access.jsonl', 'data', ['in/q1 report.csv']],
  ['ceph-tenants.jsonl', 'acme:data', ['in/ours.csv']],
])('%s is recorded', async (name, bucket, expected) => {
  const { record, keys } = await ledger(bucket);
  expect(await record(join(SAMPLES, name))).toMatchObject({ recorded: expected.length, unreadable: 0 });
  expect(await keys()).toEqual(expected);
});

test('of a gzip file that is cut short, what can be read is recorded', async () => {
  const { record, keys } = await ledger();
  const path = join(temporaryDirectory('events'), 'no-extension');
  writeFileSync(path, gzipSync(readFileSync(join(SAMPLES, 'concatenated.json'))).subarray(0, -4));
  await expect(record(path)).rejects.toThrow('its gzip data is cut short');
  expect(await keys()).toEqual(['in/a.csv', 'in/b.csv']);
});

test('on a pipe that stays open each event is written, and a failure to write ends the command', async () => {
  const { env, keys, query } = await ledger();
  const child = spawn(process.execPath, [BINARY, 'record', '-'], { env, stdio: ['pipe', 'ignore', 'ignore'] });
  onTestFinished(() => void child.kill());
  const send = (key: string, end = '') => child.stdin.write(JSON.stringify(minioRecord('data', key)) + end);

  send('a', '\n');
  await expect.poll(keys).toEqual(['a']);
  send('b');
  await expect.poll(keys).toEqual(['a', 'b']);

  await query(`UPDATE reconciler.pipeline SET name = name || '-gone' WHERE name = $1`);
  send('c');
  expect(await once(child, 'exit')).toEqual([1, null]);
});
