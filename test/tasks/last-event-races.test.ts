import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { runRelay } from '../../lib/feed/relay/relay-server.js';
import { etagOf, useConsumerFixtures } from '../harness/consumer-fixture.js';
import { startBrokerGateway } from '../services/broker-gateway.js';
import { freePort } from '../services/process.js';
import { waitFor } from '../services/wait.js';

const setUp = useConsumerFixtures();

/** Gives a function that posts a record to a new relay. */
async function startRelay({ config }, settings = {}) {
  const [address, stop] = [{ host: '127.0.0.1', port: await freePort() }, new AbortController()];
  const running = runRelay(await config(settings), address, stop.signal);
  onTestFinished(() => {
    stop.abort();
    return running;
  });
  const url = `http://${address.host}:${address.port}`;
  await waitFor(() => fetch(`${url}/healthz`).catch(() => false));
  return async (record) => {
    const { status } = await fetch(`${url}/events`, { method: 'POST', body: JSON.stringify({ Records: [record] }) });
    expect(status).toBe(200);
  };
}

/** The sink takes the next message at once, and says so only after `meanwhile`. */
function answerAfter({ sink, accept }, meanwhile) {
  sink.behave(async (request) => {
    sink.behave(accept);
    const reply = accept(request);
    await meanwhile();
    return reply;
  });
}

/** A way to Postgres on which, after `slowDown()`, each statement takes 200 ms to arrive. */
async function startSlowLink({ database }) {
  const url = new URL(database.url);
  let delayMs = 0;
  const link = await startBrokerGateway(
    ({ toBroker, toClient }) => ({
      sizeOf: (bytes) => bytes.length || undefined,
      fromClient: (bytes) => setTimeout(toBroker, delayMs, bytes),
      fromBroker: toClient,
    }),
    Number(url.port),
  );
  onTestFinished(link.stop);
  url.port = String(link.port);
  return {
    databaseUrl: url.href,
    slowDown() {
      delayMs = 200;
    },
  };
}

test('an old overwrite that arrives after a re-emit, and is recorded before it, is answered once', async () => {
  const fixture = await setUp(['k']);
  const { put, run, runTwice, expectBothConsumersToHave } = fixture;
  const relay = await startRelay(fixture);
  const [late, lost] = [await put('k', 'A'), await put('k', 'B')];
  answerAfter(fixture, () => relay(late));
  expect(await run()).toMatchObject({ sent: 1 });

  expect(await run()).toMatchObject({ sent: 1 });
  expectBothConsumersToHave({ k: etagOf(lost) });
  expect(await runTwice()).toMatchObject({ gaps: 0, sent: 0 });
});

test('so is an old creation that crosses an inferred removal', async () => {
  const fixture = await setUp([]);
  const { put, remove, run, runTwice, expectBothConsumersToHave } = fixture;
  const relay = await startRelay(fixture);
  const late = await put('k');
  await run();
  await remove('k');
  answerAfter(fixture, () => relay(late));
  expect(await runTwice()).toMatchObject({ sent: 1 });

  expect(await run()).toMatchObject({ sent: 1 });
  expectBothConsumersToHave({});
  expect(await runTwice()).toMatchObject({ gaps: 0, sent: 0 });
});

test('so are events that cross between two relays', async () => {
  const fixture = await setUp([]);
  const { put, remove, run, runTwice, expectBothConsumersToHave } = fixture;
  const [one, other] = [await startRelay(fixture), await startRelay(fixture)];
  const changes = [await put('changed', 'A'), await put('changed', 'B')];
  for (const [older, newer] of [changes, [await put('gone'), await remove('gone')]]) {
    answerAfter(fixture, () => other(older));
    await one(newer);
  }

  expect([await run(), await run()]).toMatchObject([{ sent: 1 }, { sent: 1 }]);
  expectBothConsumersToHave({ changed: etagOf(changes[1]) });
  expect(await runTwice()).toMatchObject({ gaps: 0, sent: 0 });
});

test('so are events that cross while a record is on its way to Postgres', async () => {
  const fixture = await setUp([]);
  const { put, run, runTwice, expectBothConsumersToHave } = fixture;
  const { databaseUrl, slowDown } = await startSlowLink(fixture);
  const [far, near] = [await startRelay(fixture, { databaseUrl }), await startRelay(fixture)];
  const first = await put('first');
  await far(first);
  const [older, newer] = [await put('changed', 'A'), await put('changed', 'B')];
  slowDown();
  answerAfter(fixture, () => near(older));
  await far(newer);

  expect(await run()).toMatchObject({ sent: 1 });
  expectBothConsumersToHave({ first: etagOf(first), changed: etagOf(newer) });
  expect(await runTwice()).toMatchObject({ gaps: 0, sent: 0 });
});

test('events that two relays send in turn, or that one keeps while Postgres fails, cause no duplicate', async () => {
  const fixture = await setUp([]);
  const { database, put, remove, query, runTwice, gaps } = fixture;
  const [one, other] = [await startRelay(fixture), await startRelay(fixture)];
  async function relayChanges(name, first, second) {
    await first(await put(`${name}-changed`, 'A'));
    await second(await put(`${name}-changed`, 'B'));
    await first(await put(`${name}-gone`));
    await second(await remove(`${name}-gone`));
  }
  await relayChanges('in-turn', one, other);

  const blocker = new pg.Client(database.directUrl);
  await blocker.connect();
  onTestFinished(() => blocker.end());
  await blocker.query('BEGIN; LOCK reconciler.ledger');
  await relayChanges('kept', one, one);
  await blocker.query('ROLLBACK');
  await expect.poll(() => query('SELECT FROM reconciler.deliveries WHERE pipeline = $1')).toHaveLength(8);

  await runTwice();
  expect(await gaps()).toEqual([]);
});
