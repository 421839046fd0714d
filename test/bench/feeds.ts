import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { loadConfig, onePipeline } from '../../lib/config/load.js';
import { openSink } from '../../lib/transports/destinations.js';
import { BINARY, start } from '../services/binary.js';
import { startKafka } from '../services/kafka.js';
import { startNats } from '../services/nats.js';
import { startRabbit } from '../services/rabbitmq.js';
import { median, type Result, secondsOf } from './measure.js';
import { notification } from './sending.js';
import type { Stage } from './stage.js';

const EVENTS = 40;
const BUCKET = 'uploads';

const BROKERS = {
  async NATS() {
    const { url, createStream, stop } = await startNats();
    return { stop, settings: { RECONCILER_NATS_URL: url, RECONCILER_NATS_SUBJECT: (await createStream()).subject } };
  },
  async RabbitMQ() {
    const { url, createQueue, end } = await startRabbit();
    const place = { RECONCILER_AMQP_EXCHANGE: (await createQueue()).name, RECONCILER_AMQP_ROUTING_KEY: 'events' };
    return { stop: end, settings: { RECONCILER_AMQP_URL: url, ...place } };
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

export async function* feeds(stage: Stage): AsyncGenerator<Result> {
  for (const [name, startBroker] of Object.entries(BROKERS)) {
    const { settings, stop } = await startBroker();
    const { env, db } = await stage.pipeline({ S3_BUCKET: BUCKET, QUEUE_URL: undefined, ...settings });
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

  const { env, db } = await stage.pipeline({ S3_BUCKET: BUCKET });
  const child = spawn(process.execPath, [BINARY, 'record', '-'], { env, stdio: ['pipe', 'ignore', 'inherit'] });
  yield await delays('from an event on an open pipe until it is in the ledger', (number) => {
    child.stdin.write(`${notification(BUCKET, number)}\n`);
    return until(() => db.query(HAS_MORE, [number]));
  });
  child.stdin.end();
  assert.deepEqual(await once(child, 'exit'), [0, null]);
}
