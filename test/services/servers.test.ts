import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { SendMessageCommand } from '@aws-sdk/client-sqs';
import { expect, onTestFinished, test } from 'vitest';
import { createCertificates } from './certificates.js';
import { sharedMinio, startMinio } from './minio.js';
import { createDatabase, startPostgres } from './postgres.js';
import { freePort } from './process.js';
import { startSqs } from './sqs.js';
import { waitFor } from './wait.js';

test('each database is empty, and does not sort by bytes', async () => {
  const [first, second] = await Promise.all([createDatabase(), createDatabase()]);
  await first.query("CREATE TABLE t (k text); INSERT INTO t VALUES ('B'), ('a')");
  expect(await first.query('SELECT k FROM t ORDER BY k')).toEqual([{ k: 'a' }, { k: 'B' }]);
  await expect(second.query('SELECT k FROM t')).rejects.toThrow('does not exist');
});

test('the shared MinIO can encrypt', async () => {
  const { client, createBucket } = sharedMinio();
  const bucket = await createBucket();
  await client.putObject(bucket, 'k', 'body', 4, { 'x-amz-server-side-encryption': 'AES256' });
  expect(await text(await client.getObject(bucket, 'k'))).toBe('body');
});

test('a MinIO with TLS keeps queued events, up to its limit, across a kill', async () => {
  const port = await freePort();
  const webhook = { endpoint: `http://127.0.0.1:${port}/events`, token: 'token', queueLimit: 2 };
  const minio = await startMinio({ tls: await createCertificates(), webhook });
  onTestFinished(minio.stop);
  const bucket = await minio.createBucket();
  await minio.subscribe(bucket);
  for (const key of ['a', 'b', 'c']) await minio.client.putObject(bucket, key, key);
  await waitFor(() => minio.queuedEvents() === 2);
  await minio.kill();

  const tokens = [];
  const target = createServer((request, response) => {
    if (request.method === 'POST') tokens.push(request.headers.authorization);
    response.end();
  }).listen(port, '127.0.0.1');
  onTestFinished(() => void target.close());
  await minio.restart();
  await waitFor(() => minio.queuedEvents() === 0);
  expect(tokens).toEqual(['Bearer token', 'Bearer token']);
});

test('a Postgres with TLS keeps its rows across a kill', async () => {
  const postgres = await startPostgres({ tls: await createCertificates() });
  onTestFinished(postgres.stop);
  const { query } = await postgres.createDatabase();
  await query('CREATE TABLE t AS SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()');
  await postgres.kill();
  await expect(query('SELECT 1')).rejects.toThrow('ECONNREFUSED');
  await postgres.restart();
  expect(await query('SELECT ssl FROM t')).toEqual([{ ssl: true }]);
});

test.each(['plain', 'ordered.fifo'])('the queue %s remembers what it received', async (name) => {
  const sqs = await startSqs();
  onTestFinished(sqs.stop);
  const queue = await sqs.createQueue(name);
  const send = (key) => {
    const MessageBody = JSON.stringify({ Records: [{ s3: { object: { key } } }] });
    const fifo = name.endsWith('.fifo') && { MessageGroupId: 'g', MessageDeduplicationId: key };
    return sqs.client.send(new SendMessageCommand({ QueueUrl: queue.url, MessageBody, ...fifo }));
  };
  await send('a+b');
  expect(await queue.drain()).toHaveLength(1);
  await send('a%2Bb');
  expect(await queue.keys()).toEqual(['a b', 'a+b']);
});
