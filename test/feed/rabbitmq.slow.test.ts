import { describe, expect, onTestFinished, test } from 'vitest';
import { numbered } from '../harness/copied-objects.js';
import { uniqueName } from '../services/aws.js';
import { startRabbit } from '../services/rabbitmq.js';
import { eventsIn, originalOf, PUSHED, useFeeds } from './feeds.js';

const { servers, source, fed } = useFeeds(['amqp']);

const onChannel = (work) => servers.rabbit.withChannel(work);
const setPolicy = (name: string, definition: object, applyTo: string) =>
  servers.rabbit.manage('PUT', `policies/%2F/${name}`, { pattern: `^${name}$`, definition, 'apply-to': applyTo });
const ourQueues = async (exchange: string) =>
  (await servers.rabbit.manage('GET', `exchanges/%2F/${exchange}/bindings/source`)).filter(({ destination }) =>
    destination.startsWith('bucket-reconciler-'),
  );

const FULL = { arguments: { 'x-max-length': 1, 'x-overflow': 'reject-publish' } };
const bind = (channel, name: string) => channel.bindQueue(name, name, 'events');

describe('an event that the application did not get is sent again', () => {
  const faults = {
    'its queue is missing': {
      cause: (name) => onChannel((channel) => channel.deleteQueue(name)),
      mend: (name) => onChannel((channel) => channel.assertQueue(name).then(() => bind(channel, name))),
    },
    'its queue is unbound': {
      cause: (name) => onChannel((channel) => channel.unbindQueue(name, name, 'events')),
      mend: (name) => onChannel((channel) => bind(channel, name)),
    },
    'its queue is full': {
      queue: FULL,
      cause: (_, world) => world.source.publish(['filler']),
      mend: (_, world) => world.source.received(),
    },
    'a policy has made its queue full': {
      async cause(name, world) {
        await setPolicy(name, { 'max-length': 1, overflow: 'reject-publish' }, 'queues');
        await world.source.publish(['filler']);
      },
      mend: (_, world) => world.source.received(),
    },
  };

  test.each(Object.entries(faults))('when %s', async (_, fault) => {
    const world = await fed(await source.amqp(fault.queue));
    const { name } = world.source;
    await world.startReader();
    await fault.cause(name, world);
    await world.deliver('key');
    expect(await world.reconcile(['--time-limit', '24s'])).toMatchObject({ code: 1 });
    expect(await world.cli(['status'])).toMatchObject({
      code: 3,
      stdout: expect.stringMatching(/no queue of the|is full/),
    });

    await fault.mend(name, world);
    await world.caughtUp();
    expect(await world.reconcile()).toMatchObject({ code: 0, sent: 1 });
    expect(await world.arrived()).toEqual(['key']);
  });

  test("when a restart of the broker has dropped the exchange, and with it the application's binding", async () => {
    const world = await fed(await source.amqp({ durable: false }));
    const { name } = world.source;
    await world.startReader();
    await servers.rabbit.stop();
    await servers.rabbit.start();
    await onChannel((channel) => channel.assertExchange(name, 'direct', { durable: false }));
    await expect.poll(async () => (await world.cli(['status'])).stdout).toContain('no queue of the application');
    await world.deliver('key');
    await onChannel((channel) => bind(channel, name));
    await world.caughtUp();
    expect(await world.reconcile()).toMatchObject({ code: 0, sent: 1 });
    expect(await world.arrived()).toEqual(['key']);
  });

  test('when its queue was unbound only while no reader ran', async () => {
    const world = await fed(await source.amqp());
    const { name } = world.source;
    await (await world.startReader()).stop();
    await faults['its queue is unbound'].cause(name);
    await world.deliver('key');
    await faults['its queue is unbound'].mend(name);
    await world.startReader();
    expect(await world.reconcile()).toMatchObject({ code: 0, sent: 1 });
    expect(await world.arrived()).toEqual(['key']);
  });
});

test('a burst that overflows a queue between two checks is sent again', async () => {
  const world = await fed(await source.amqp({ arguments: { 'x-max-length': 5, 'x-overflow': 'reject-publish' } }));
  const keys = numbered(12);
  const reader = await world.startReader();
  for (const key of keys) await world.put(key);
  reader.signal('SIGSTOP');
  await world.source.publish(keys.map((key) => originalOf(world.bucket, key)));
  expect(await world.arrived()).toHaveLength(5);
  reader.signal('SIGCONT');
  for (let turn = 0; turn < 4; turn++) {
    await world.caughtUp();
    await world.reconcile();
    await world.arrived();
  }
  expect(new Set(await world.arrived())).toEqual(new Set(keys));
});

test('the management API of another broker with the same layout is not believed', async () => {
  const [from, other] = await Promise.all([source.amqp(), startRabbit()]);
  onTestFinished(() => other.end());
  await other.withChannel(async (channel) => {
    await Promise.all([channel.assertExchange(from.name, 'direct'), channel.assertQueue(from.name)]);
    await bind(channel, from.name);
  });
  const { launch } = await fed(from, { env: { RECONCILER_AMQP_MANAGEMENT_URL: other.managementUrl } });
  const reader = launch(['record', '--broker']);
  await reader.waitForOutput(/"reading"|^error/m);
  expect(reader.output()).toContain('is of the same broker');
});

test('a relay that cannot see the bindings leaves the recording to the reader', async () => {
  const world = await fed(await source.amqp(), { env: PUSHED });
  const { name } = world.source;
  const reader = await world.startReader();
  const relay = await world.startRelay(undefined, { RECONCILER_AMQP_MANAGEMENT_URL: undefined });
  await world.put('key');
  reader.signal('SIGSTOP');
  await onChannel((channel) => channel.unbindQueue(name, name, 'events'));
  await fetch(`${relay.url}/events`, { method: 'POST', body: originalOf(world.bucket, 'key') });
  reader.signal('SIGCONT');
  await world.stalled();
  await onChannel((channel) => bind(channel, name));
  await world.caughtUp();
  await world.reconcile();
  expect(await world.arrived()).toEqual(['key']);
});

test('a re-emit that the broker refused is not closed by our copy of it', async () => {
  const world = await fed(await source.amqp(FULL));
  await world.startReader();
  await Promise.all(['a', 'b', 'c'].map((key) => world.put(key)));
  for (const arrived of [1, 2, 3]) {
    await world.reconcile();
    expect(await world.arrived()).toHaveLength(arrived);
    await world.caughtUp();
  }
  expect(await world.arrived()).toEqual(['a', 'b', 'c']);
});

test("a re-emit is not taken as sent when only a feed's queue is bound", async () => {
  const world = await fed(await source.amqp(), { env: PUSHED });
  const { name } = world.source;
  await onChannel(async (channel) => {
    await channel.unbindQueue(name, name, 'events');
    await channel.assertQueue('bucket-reconciler-other');
    await channel.bindQueue('bucket-reconciler-other', name, 'events');
  });
  await world.put('key');
  expect(await world.reconcile()).toMatchObject({
    code: 1,
    sent: 0,
    error: expect.stringContaining('no queue of the application'),
  });
  await onChannel((channel) => bind(channel, name));
  await world.startReader();
  // Nor does a job that cannot see the bindings send beside a reader.
  const blind = await world.reconcile([], { RECONCILER_AMQP_MANAGEMENT_URL: undefined });
  expect(blind).toMatchObject({ code: 1, sent: 0, error: expect.stringContaining('set amqpManagementUrl') });
  expect(await world.reconcile()).toMatchObject({ code: 0, sent: 1 });
  expect(await world.arrived()).toEqual(['key']);
});

describe('an application that gets its events through an alternate exchange', () => {
  async function behindAlternate() {
    const [world, rest] = [
      await fed(await source.amqp(), { env: PUSHED }),
      await servers.rabbit.createQueue({ type: 'fanout' }),
    ];
    const { name } = world.source;
    async function divert() {
      await setPolicy(name, { 'alternate-exchange': rest.name }, 'exchanges');
      await onChannel((channel) => channel.unbindQueue(name, name, 'events'));
    }
    const arrived = async () => eventsIn((await rest.messages()).map(({ body }) => body)).map(({ key }) => key);
    return { ...world, name, divert, arrived };
  }

  test('keeps them: the reader refuses to start', async () => {
    const { divert, launch, deliver, arrived } = await behindAlternate();
    await divert();
    const reader = launch(['record', '--broker']);
    await reader.waitForOutput(/"reading"|^error/m);
    await deliver('key');
    expect(await arrived()).toEqual(['key']);
    expect(await reader.exited).toMatchObject({
      code: 2,
      stderr: expect.stringMatching(/alternate exchange.*by the relay/),
    });
  });

  test.each(['runs', 'has stopped'])('keeps them when the policy comes while the reader %s', async (state) => {
    const { name, startReader, divert, deliver, arrived } = await behindAlternate();
    const reader = await startReader();
    if (state === 'has stopped') await reader.kill();
    await divert();
    await expect.poll(() => ourQueues(name), { timeout: 30_000 }).toEqual([]);
    await deliver('key');
    expect(await arrived()).toEqual(['key']);
  });
});

test('the rights in the manual are enough, and none lets it configure what the application owns', async () => {
  const [from, user] = [await source.amqp({ maxLength: 100 }), uniqueName('user')];
  await servers.rabbit.manage('PUT', `users/${user}`, { password: 'secret', tags: 'management' });
  const [ours, orExchange] = ['^bucket-reconciler-', `^(bucket-reconciler-.*|${from.name})$`];
  await servers.rabbit.manage('PUT', `permissions/%2F/${user}`, {
    configure: ours,
    write: orExchange,
    read: orExchange,
  });
  const world = await fed(from, {
    env: { RECONCILER_AMQP_URL: `amqp://${user}:secret@127.0.0.1:${servers.rabbit.port}` },
  });
  await world.startReader();
  await world.deliver('delivered');
  await world.put('lost');
  expect(await world.reconcile()).toMatchObject({ code: 0, gaps: 1, sent: 1 });
  expect(await world.arrived()).toEqual(['delivered', 'lost']);

  await servers.rabbit.manage('PUT', `users/${user}`, { password: 'secret', tags: '' });
  expect((await world.cli(['doctor'])).stdout).toContain('give the user the tag "management"');
});

test.each([
  ['a topic', 'topic', '#.events.#'],
  ['a second exchange', 'fanout', ''],
])('a queue that is bound through %s counts', async (_, type, pattern) => {
  const world = await fed(await source.amqp({ type }));
  const { name } = world.source;
  await onChannel(async (channel) => {
    await channel.unbindQueue(name, name, 'events');
    if (type === 'topic') return channel.bindQueue(name, name, pattern);
    await channel.assertExchange(`${name}-next`, 'direct');
    await channel.bindExchange(`${name}-next`, name, pattern);
    await channel.bindQueue(name, `${name}-next`, 'events');
  });
  await world.startReader();
  await world.deliver('key');
  expect(await world.reconcile()).toMatchObject({ code: 0, checked: 1, gaps: 0 });
});

test('a reader that cannot show a way to the application refuses to start, names the other feeds, and leaves runs alone', async () => {
  const [plain, choosing] = [await source.amqp(), await source.amqp({ type: 'x-random' })];
  const { cli, db } = await fed(plain, { env: PUSHED });
  const cases = [
    [{ RECONCILER_AMQP_MANAGEMENT_URL: undefined }, 2, /amqpManagementUrl is not set; feed the ledger by the relay/],
    [{ RECONCILER_AMQP_EXCHANGE: choosing.name }, 2, /is of type x-random.*by the relay/],
    [{ RECONCILER_AMQP_ROUTING_KEY: 'typo' }, 1, /no queue of the application takes every event.*by the relay/],
    [{ RECONCILER_AMQP_EXCHANGE: 'typo' }, 1, /the exchange does not exist/],
    [{ RECONCILER_AMQP_MANAGEMENT_URL: `${servers.rabbit.managementUrl}/typo` }, 1, /check amqpManagementUrl/],
  ] as const;
  for (const [env, code, cause] of cases)
    expect(await cli(['record', '--broker'], env)).toMatchObject({ code, stderr: expect.stringMatching(cause) });
  expect(await db.query('SELECT FROM reconciler.feed')).toEqual([]);
});

test('with feed: sink, a turn says that the standing reader is missing, and checks nothing', async () => {
  const { deliver, reconcile, arrived, problems } = await fed(await source.amqp());
  await deliver('key');
  expect(await reconcile()).toMatchObject({ code: 1, error: expect.stringContaining('start "record --broker"') });
  expect(await problems()).toContain('feed_stalled');
  expect(await arrived()).toEqual(['key']);
});
