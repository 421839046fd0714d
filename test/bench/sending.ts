import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createWriteStream } from 'node:fs';
import { Agent, request } from 'node:http';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { PurgeQueueCommand, SendMessageCommand } from '@aws-sdk/client-sqs';
import pLimit from 'p-limit';
import { loadConfig, onePipeline } from '../../lib/config/load.js';
import { HEAD_CONCURRENCY } from '../../lib/store/head.js';
import { openStore } from '../../lib/store/open-store.js';
import { BINARY, start } from '../services/binary.js';
import { startProcess, temporaryDirectory } from '../services/process.js';
import type { Fixture } from './fixture.js';
import { inPairs, measure, median, type Result, secondsOf, sized } from './measure.js';
import { BUCKETS, keysOf, padded } from './seed.js';

/** As MinIO sends it. Keys come in no order, as they would from many writers. */
export function recordOf(bucket: string, number: number) {
  const key = `folder-${padded((number * 7919) % 1000)}/object-${number}.json`;
  const sequencer = (1_760_000_000_000_000_000n + BigInt(number) * 1_000_000n).toString(16).toUpperCase();
  const [user, eventName] = [{ principalId: 'uploader' }, 's3:ObjectCreated:Put'];
  const object = { key: encodeURIComponent(key), size: 1024, eTag: sequencer.toLowerCase().repeat(2), sequencer };
  return {
    ...{ eventVersion: '2.0', eventSource: 'minio:s3', awsRegion: '', eventName, userIdentity: user },
    eventTime: new Date(1_760_000_000_000 + number).toISOString(),
    requestParameters: { ...user, region: '', sourceIPAddress: '192.0.2.1' },
    responseElements: { 'x-amz-id-2': sequencer.repeat(4), 'x-amz-request-id': sequencer },
    s3: {
      ...{ s3SchemaVersion: '1.0', configurationId: 'Config' },
      bucket: { name: bucket, ownerIdentity: user, arn: `arn:aws:s3:::${bucket}` },
      object: { ...object, contentType: 'application/json', userMetadata: { 'content-type': 'application/json' } },
    },
    source: { host: '192.0.2.1', port: '', userAgent: 'MinIO (linux; amd64) minio-go/v7.0.80' },
  };
}

export function notification(bucket: string, number: number): string {
  const record = recordOf(bucket, number);
  const Key = `${bucket}/${decodeURIComponent(record.s3.object.key)}`;
  return JSON.stringify({ EventName: record.eventName, Key, Records: [record] });
}

export async function* repair(fixture: Fixture): AsyncGenerator<Result> {
  const { db, env, queue, cli, fullRun, settle } = await fixture.delivered('folders-20k');
  const keys = BUCKETS['folders-20k'].flatMap(keysOf);
  const store = await openStore(onePipeline(await loadConfig({ env })));
  const head = (key: string) => store.http.request({ method: 'HEAD', path: `/${store.bucket}/${key}`, action: 'HEAD' });
  const heads = () => secondsOf(() => pLimit(HEAD_CONCURRENCY).map(keys, async (key) => void (await head(key))));
  const repairs = {
    reconcile: () => fullRun(keys.length, {}, keys.length),
    backfill: () => cli(['backfill', '--from', '2000-01-01', '--yes', '--set', 'grace=0s']),
  };
  for (const [command, run] of Object.entries(repairs)) {
    async function repairAll() {
      await db.query('TRUNCATE reconciler.ledger, reconciler.gap, reconciler.outbox');
      await fixture.sqs.client.send(new PurgeQueueCommand({ QueueUrl: queue.url }));
      await settle();
      const measured = await run();
      assert.deepEqual(await db.query("SELECT count(*)::int FROM reconciler.gaps WHERE state = 'repaired'"), [
        { count: keys.length },
      ]);
      return measured;
    }
    const { ratio, figure, other } = await inPairs(heads, repairAll, 3);
    const work = `20,000 bare HEADs against repairing 20,000 gaps by ${command}`;
    yield { work, figure: `${figure}, in ${other.peakMiB} MiB`, target: 'at least 0.5×', met: ratio >= 0.5 };
  }
  store.close();
}

export async function* relay(fixture: Fixture): AsyncGenerator<Result> {
  const { env, queue, db } = await fixture.pipeline({ S3_BUCKET: 'uploads', RELAY_TOKEN: 'bench' });
  const child = start(['relay', '--listen', '127.0.0.1:0'], { env });
  const [, url] = await child.waitForOutput(/"url":"(.*?)"/);
  const options = { method: 'POST', agent: new Agent({ keepAlive: true }), headers: { authorization: 'Bearer bench' } };
  const [relayed, bare] = [[], []];
  for (let number = 0; number < sized(3000, 10); number++) {
    const body = notification('uploads', number);
    const post = async () =>
      once((await once(request(`${url}/events`, options).end(body), 'response'))[0].resume(), 'end');
    const send = () => fixture.sqs.client.send(new SendMessageCommand({ QueueUrl: queue.url, MessageBody: body }));
    relayed.push((await secondsOf(post)).seconds * 1000);
    bare.push((await secondsOf(send)).seconds * 1000);
  }
  await child.stop();
  assert.deepEqual(await db.query('SELECT count(*)::int FROM reconciler.ledger'), [{ count: relayed.length }]);
  const [own, other] = [median(relayed), median(bare)];
  const figure = `+${(own - other).toFixed(1)} ms: ${own.toFixed(1)} ms against ${other.toFixed(1)} ms`;
  yield { work: 'relay against a bare SendMessage', figure, target: 'at most +3 ms', met: own - other <= 3 };
}

export async function* record(fixture: Fixture): AsyncGenerator<Result> {
  for (const events of sized([100_000, 1_000_000], [100])) {
    const file = join(temporaryDirectory(), 'events.jsonl');
    await pipeline(function* () {
      for (let number = 0; number < events; number++) yield `${notification('uploads', number)}\n`;
    }, createWriteStream(file));
    const { cli, db, settle } = await fixture.pipeline({ S3_BUCKET: 'uploads' });
    await settle();
    const { seconds, peakMiB, stdout } = await cli(['record', file, '--json']);
    assert.equal(JSON.parse(stdout).recorded, events);
    const [{ size }] = await db.query("SELECT pg_total_relation_size('reconciler.ledger') AS size");
    const rate = Math.round(events / seconds);
    yield {
      work: `record, ${events.toLocaleString('en-US')} events from a file`,
      figure: `${rate} a second, ${peakMiB.toFixed(0)} MiB, ${Math.round(size / events)} ledger bytes each`,
      ...(events === 1_000_000 && { target: 'at least 20,000 a second', met: rate >= 20_000 }),
    };
  }
}

export async function* help(): AsyncGenerator<Result> {
  const node = (args: string[]) => () => measure(() => startProcess(process.execPath, args));
  const { own, other } = await inPairs(node([BINARY, '--help']), node(['-e', '0']), 21);
  const more = Math.round((own.seconds - other.seconds) * 1000);
  yield { work: '--help against node -e 0', figure: `+${more} ms`, target: 'at most +100 ms', met: more <= 100 };
}
