// A turn and `watch` beside a key with a very long history.
import assert from 'node:assert/strict';
import { addHistory } from '../harness/long-history.js';
import { startWatch } from '../harness/watching.js';
import { startGateway } from '../services/gateway.js';
import { startMinio } from '../services/minio.js';
import { waitFor } from '../services/wait.js';
import type { Fixture } from './fixture.js';
import { inPairs, peakMiBOf, type Result, secondsOf, sized } from './measure.js';
import { objectsIn } from './seed.js';
import { atRate } from './watch.js';

const EVENTS = sized(1_000_000, 100);
const SETTINGS = { RECONCILER_EVENTS: 'created,removed' };

function resultOf(work: string, { ratio, figure, own }: Awaited<ReturnType<typeof inPairs>>): Result {
  return {
    work: `${work} beside a key with 1,000,000 events, against none`,
    figure: `${figure}, in ${own.peakMiB} MiB`,
    target: 'at most 1.5×, in 256 MiB',
    met: ratio <= 1.5 && own.peakMiB <= 256,
  };
}

async function turn(fixture: Fixture, events: number) {
  const { db, fullRun, settle } = await fixture.delivered('folders-100k', SETTINGS);
  const [last] = await db.query('SELECT pipeline_id, key, event_time FROM reconciler.ledger ORDER BY key LIMIT 1');
  await addHistory(db, last.pipeline_id, last.key, events, last.event_time.getTime());
  await db.query('UPDATE reconciler.ledger SET recorded_at = now() WHERE key = $1 AND event_time = $2', [
    last.key,
    last.event_time,
  ]);
  await settle();
  return () => fullRun(objectsIn('folders-100k'));
}

/** Three keys are written 300 times a second in all. A tenth of the events is lost, and then that of one other key. */
async function watching(fixture: Fixture, minio, events: number) {
  const [bucket, sink] = [await minio.createBucket(), await startGateway()];
  const settings = { S3_BUCKET: bucket, QUEUE_URL: '', RECONCILER_WEBHOOK_URL: sink.url, RECONCILER_GRACE: '1s' };
  const { env, db, settle } = await fixture.pipeline({ ...minio.env, ...SETTINGS, ...settings });
  await addHistory(db, 1, 'hot-0', events, Date.now());
  await settle();
  const delivered = [];
  const consumer = setInterval(() => {
    const records = JSON.stringify(delivered.splice(0));
    db.query('SELECT reconciler.record_delivery($1, record) FROM jsonb_array_elements($2) record', [bucket, records]);
  }, 200);
  let [heard, written] = [0, 0];
  const target = minio.client.listenBucketNotification(bucket, 'hot', '', ['s3:ObjectCreated:*']);
  target.on('error', () => {}).on('notification', (each) => ++heard % 10 === 0 || delivered.push(each));

  async function round() {
    const child = await startWatch([], env);
    await child.connected();
    const { seconds } = await secondsOf(async () => {
      const puts = [];
      await atRate(300, sized(3000, 30), (from, to) => {
        for (let n = from; n < to; n++) puts.push(minio.client.putObject(bucket, `hot-${n % 3}`, String(written++)));
      });
      await Promise.all(puts);
      const last = `last-${written}`;
      await minio.client.putObject(bucket, last, 'x');
      await waitFor(() => sink.requests.some(({ body }) => body.includes(last)), { timeout: 300_000 });
    });
    const peakMiB = peakMiBOf(child);
    await child.stop();
    assert.ok(heard > 0);
    return { seconds, peakMiB };
  }
  return { round, stop: () => Promise.all([clearInterval(consumer), target.stop(), sink.stop()]) };
}

export async function* hot(fixture: Fixture): AsyncGenerator<Result> {
  yield resultOf('a turn of 100,000 objects', await inPairs(await turn(fixture, EVENTS), await turn(fixture, 0)));
  const minio = await startMinio();
  const [beside, alone] = [await watching(fixture, minio, EVENTS), await watching(fixture, minio, 0)];
  const measured = await inPairs(beside.round, alone.round, 3);
  await Promise.all([beside.stop(), alone.stop()]);
  await minio.stop();
  yield resultOf('watch, for 3,000 writes,', measured);
}
