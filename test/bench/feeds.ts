import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { loadConfig, onePipeline } from '../../lib/config/load.js';
import { openSink } from '../../lib/transports/destinations.js';
import { buildRelease } from '../deploy/releases.js';
import { BINARY, start } from '../services/binary.js';
import { startKafka } from '../services/kafka.js';
import { startNats } from '../services/nats.js';
import { startRabbit } from '../services/rabbitmq.js';
import type { Fixture } from './fixture.js';
import { IS_TINY, inPairs, measure, median, type Result, secondsOf, sized } from './measure.js';
import { notification } from './sending.js';

const EVENTS = sized(40, 1);
const BUCKET = 'uploads';

const BROKERS = {
  async NATS() {
    const { url, createStream, stop } = await startNats();
    return { stop, settings: { RECONCILER_NATS_URL: url, RECONCILER_NATS_SUBJECT: (await createStream()).subject } };
  },
  async RabbitMQ() {
    const { url, managementUrl, createQueue, end } = await startRabbit();
    const place = { RECONCILER_AMQP_EXCHANGE: (await createQueue()).name, RECONCILER_AMQP_ROUTING_KEY: 'events' };
    return {
      stop: end,
      settings: { RECONCILER_AMQP_URL: url, RECONCILER_AMQP_MANAGEMENT_URL: managementUrl, ...place },
    };
  },
  async "Kafka's mock"() {
    const { port, createTopic, stop } = await startKafka();
    const { name } = await createTopic();
    return { stop, settings: { RECONCILER_KAFKA_BROKERS: `127.0.0.1:${port}`, RECONCILER_KAFKA_TOPIC: name } };
  },
};

/** Unlike `waitFor`, it does not back off, which would add to the time. */
async function until(condition: () => Promise<unknown[]>): Promise<void> {
  for (const deadline = Date.now() + 60_000; (await condition()).length === 0; await sleep(5))
    assert.ok(Date.now() < deadline, `gave up waiting for ${condition}`);
}

/** The first event waits for the process to start, and is not counted. */
async function delays(work: string, deliver: (number: number) => Promise<void>): Promise<Result> {
  await deliver(0);
  const all: number[] = [];
  for (let number = 1; number <= EVENTS; number++) {
    // So that events meet every phase of the reader's cycle.
    await sleep((1000 * number) / EVENTS);
    all.push((await secondsOf(() => deliver(number))).seconds);
  }
  const worst = Math.max(...all);
  const figure = `worst ${worst.toFixed(2)} s, median ${median(all).toFixed(2)} s`;
  return { work, figure, target: 'at most 1 s', met: worst <= 1 };
}

const HAS_MORE = 'SELECT FROM reconciler.ledger HAVING count(*) > $1';

export async function* feeds(fixture: Fixture): AsyncGenerator<Result> {
  for (const [name, startBroker] of Object.entries(BROKERS)) {
    const { settings, stop } = await startBroker();
    const { env, db } = await fixture.pipeline({ S3_BUCKET: BUCKET, QUEUE_URL: undefined, ...settings });
    const sink = await openSink(onePipeline(await loadConfig({ env })));
    const feed = start(['record', '--broker'], { env });
    await feed.waitForOutput(/"msg":"reading"/);
    yield await delays(`from an event on ${name} until its feed is known to have caught up`, async (number) => {
      await sink.send({ body: notification(BUCKET, number), bucket: BUCKET, key: `${number}`, sendId: `${number}` });
      const [{ now }] = await db.query('SELECT now()::text');
      await until(() => db.query('SELECT FROM reconciler.feed WHERE read_until >= $1', [now]));
      assert.equal((await db.query(HAS_MORE, [number])).length, 1);
    });
    await Promise.all([feed.stop(), sink.close()]);
    await stop();
  }

  const { env, db } = await fixture.pipeline({ S3_BUCKET: BUCKET });
  const child = spawn(process.execPath, [BINARY, 'record', '-'], { env, stdio: ['pipe', 'ignore', 'inherit'] });
  yield await delays('from an event on an open pipe until it is in the ledger', (number) => {
    child.stdin.write(`${notification(BUCKET, number)}\n`);
    return until(() => db.query(HAS_MORE, [number]));
  });
  child.stdin.end();
  assert.deepEqual(await once(child, 'exit'), [0, null]);
}

const BACKLOG = sized(200_000, 5000);
const MOST_MIB = 256;

/** Ours is a whole turn, on an empty bucket. The other is timed until it says that it has caught up. */
export async function* backlog(fixture: Fixture): AsyncGenerator<Result> {
  const [nats, startOld, bucket] = await Promise.all([
    startNats(),
    // A tiny run needs no git history.
    IS_TINY ? start : buildRelease('0.2.0'),
    fixture.minio.createBucket(),
  ]);
  const stream = await nats.createStream();
  for (let first = 0; first < BACKLOG; first += 5000)
    await stream.publish(Array.from({ length: 5000 }, (_, index) => notification(bucket, first + index)));
  const settings = {
    S3_BUCKET: bucket,
    QUEUE_URL: undefined,
    RECONCILER_NATS_URL: nats.url,
    RECONCILER_NATS_SUBJECT: stream.subject,
  };
  const hasAll = async (db) => assert.equal((await db.query(HAS_MORE, [BACKLOG - 1])).length, 1);

  async function turn() {
    const { db, cli, settle } = await fixture.pipeline({ ...settings, RECONCILER_FEED: 'sink' });
    await settle();
    return cli(['reconcile']).finally(() => hasAll(db));
  }
  async function oldReader() {
    const db = await fixture.postgres.createDatabase();
    const env = { ...fixture.minio.env, DATABASE_URL: db.url, ...settings };
    await measure(() => startOld(['migrate'], { env }));
    await db.query('CHECKPOINT');
    const reader = startOld(['record', '--broker'], { env });
    const hasCaughtUp = async () =>
      (await db.query('SELECT FROM reconciler.feed WHERE read_until IS NOT NULL')).length > 0;
    const timed = await secondsOf(async () => {
      while (!(await hasCaughtUp())) await sleep(100);
    });
    await Promise.all([reader.stop(), hasAll(db)]);
    return timed;
  }
  const { ratio, figure, own } = await inPairs(turn, oldReader);
  yield {
    work: `a turn that reads a backlog of 200,000 events on NATS, against 0.2.0's "record --broker"`,
    figure: `${figure}, in ${own.peakMiB} MiB`,
    target: `at most 1×, in ${MOST_MIB} MiB`,
    met: ratio <= 1 && own.peakMiB <= MOST_MIB,
  };
  await nats.stop();
}
