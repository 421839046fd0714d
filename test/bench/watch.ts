import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { Agent, createServer, request } from 'node:http';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { startWatch, streamProxy } from '../harness/watching.js';
import { startMinio } from '../services/minio.js';
import { freePort } from '../services/process.js';
import { waitFor } from '../services/wait.js';
import type { Fixture } from './fixture.js';
import { peakMiBOf, type Result, sized } from './measure.js';
import { recordOf } from './sending.js';

async function receive(take: (body: string) => void): Promise<string> {
  const port = await freePort();
  const server = createServer(async (incoming, response) => {
    take(await text(incoming));
    response.end();
  });
  await once(server.listen(port, '127.0.0.1').unref(), 'listening');
  return `http://127.0.0.1:${port}`;
}

/** Calls `step` with the numbers that have fallen due, however long the last ones took. */
export async function atRate(rate: number, total: number, step: (from: number, to: number) => void) {
  const began = performance.now();
  for (let done = 0; done < total; await sleep(10)) {
    const due = Math.min(total, Math.floor(((performance.now() - began) * rate) / 1000));
    step(done, due);
    done = due;
  }
}

export async function* watch(fixture: Fixture): AsyncGenerator<Result> {
  const rate = 500;
  const total = sized(30_000, 50);
  const graceMs = 5000;
  const [delivered, delays]: [object[], number[]] = [[], []];
  const sink = await receive((body) => {
    for (const { eventTime } of JSON.parse(body).Records) delays.push(Date.now() - Date.parse(eventTime) - graceMs);
  });
  const minio = await startMinio();
  const bucket = await minio.createBucket();
  // A webhook gets one event at a time, and at this rate can fall behind by more than the grace.
  const target = minio.client.listenBucketNotification(bucket, '', '', ['s3:ObjectCreated:*']);
  target.on('error', () => {});
  target.on('notification', (record) => record.s3.object.key.endsWith('0.json') || delivered.push(record));
  const anyone = { Effect: 'Allow', Principal: '*', Action: 's3:PutObject', Resource: `arn:aws:s3:::${bucket}/*` };
  await minio.client.setBucketPolicy(bucket, JSON.stringify({ Version: '2012-10-17', Statement: [anyone] }));
  const { env, db } = await fixture.pipeline({
    ...minio.env,
    ...{ S3_BUCKET: bucket, QUEUE_URL: '', RECONCILER_WEBHOOK_URL: sink, RECONCILER_GRACE: `${graceMs}ms` },
  });
  const child = await startWatch([], env);
  await child.connected();
  const consumer = setInterval(() => {
    const records = JSON.stringify(delivered.splice(0));
    db.query('SELECT reconciler.record_delivery($1, record) FROM jsonb_array_elements($2) record', [bucket, records]);
  }, 200);

  const options = { method: 'PUT', agent: new Agent({ keepAlive: true, maxSockets: 16 }) };
  const put = async (number: number) => {
    const url = `${minio.endpoint}/${bucket}/folder-${number % 97}/object-${number}.json`;
    assert.equal((await once(request(url, options).end('x'), 'response'))[0].resume().statusCode, 200);
  };
  const [puts, began] = [[], performance.now()];
  await atRate(rate, total, (from, to) => {
    for (let number = from; number < to; number++) puts.push(put(number));
  });
  await Promise.all(puts);
  const reached = Math.round(total / ((performance.now() - began) / 1000));
  await waitFor(() => delays.length >= total / 10);
  clearInterval(consumer);
  target.stop();
  await Promise.all([child.stop(), minio.stop()]);
  assert.equal(delays.length, total / 10);

  delays.sort((a, b) => a - b);
  const [median, p99, worst] = [0.5, 0.99, 1].map((share) => delays[Math.ceil(share * delays.length) - 1]);
  yield {
    work: `watch, at ${reached} writes a second with a tenth lost: from the end of the grace to the sink`,
    figure: `median ${median} ms, 99% within ${p99} ms, worst ${worst} ms`,
    target: '99% within 1 s, at 500 a second',
    met: p99 <= 1000 && reached >= rate * 0.98,
  };
}

/** The ledger's rows for the events of `floodLine`. */
const FLOOD_ROWS = `
  INSERT INTO reconciler.ledger (pipeline_id, key, version_id, etag, sequencer, kind, event_time, source, from_listing)
  SELECT p.id, format('folder-%s/object-%s.json', lpad((n * 7919 % 1000)::text, 4, '0'), n), '', md5(n::text),
    upper(to_hex(1760000000000000000 + n * 1000000 + 1)), 'created', to_timestamp(1760000000 + n / 1000.0), 'sink', false
  FROM reconciler.pipeline p, generate_series(0::bigint, $1 - 1) n`;

function floodLine(bucket: string, number: number): string {
  const record = recordOf(bucket, number);
  Object.assign(record.s3.object, {
    key: decodeURIComponent(record.s3.object.key),
    eTag: createHash('md5').update(String(number)).digest('hex'),
    sequencer: (BigInt(`0x${record.s3.object.sequencer}`) + 1n).toString(16).toUpperCase(),
  });
  return `${JSON.stringify({ Records: [record] })}\n`;
}

export async function* flood(fixture: Fixture): AsyncGenerator<Result> {
  // A minute longer than the default grace, so that events come and go at once.
  const rate = 10_000;
  const graceSeconds = 120;
  const total = sized(1_800_000, 1000);
  const [bucket, proxy] = await Promise.all([fixture.minio.createBucket(), streamProxy(fixture.minio.endpoint)]);
  const { env, db, settle } = await fixture.pipeline({ S3_BUCKET: bucket, S3_ENDPOINT: proxy.url });
  await db.query(FLOOD_ROWS, [total]);
  await settle();
  const child = await startWatch([], env);
  await child.connected();
  await atRate(rate, total, (from, to) =>
    proxy.inject(Array.from({ length: to - from }, (_, index) => floodLine(bucket, from + index)).join('')),
  );
  const [heard, waiting, dropped] = await Promise.all(
    ['heard_total', 'waiting_events', 'dropped_total'].map(child.metric),
  );
  const peakMiB = peakMiBOf(child);
  await child.stop();
  proxy.stop();
  assert.deepEqual(await db.query('SELECT count(*)::int FROM reconciler.gap'), [{ count: 0 }]);

  const behind = Math.max(0, (total - heard + waiting) / rate - graceSeconds);
  yield {
    work: 'watch, at 10,000 events a second from a stand-in, for 3 minutes with the default grace',
    figure: `${peakMiB.toFixed(0)} MiB, ${dropped} dropped, ${behind.toFixed(1)} s behind at the end`,
    target: 'in 256 MiB, none dropped, and no more than 1 s behind',
    met: peakMiB <= 256 && dropped === 0 && behind <= 1,
  };
}
