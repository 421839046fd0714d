import { expect, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';

const cliFixture = useCliFixtures();

test.each([
  ['natsUrl', { RECONCILER_NATS_SUBJECT: 'events' }],
  ['amqpUrl', { RECONCILER_AMQP_EXCHANGE: 'minio' }],
  [
    'kafkaPassword',
    { RECONCILER_KAFKA_BROKERS: '127.0.0.1:1', RECONCILER_KAFKA_TOPIC: 'events', RECONCILER_KAFKA_USERNAME: 'us' },
  ],
])('only a command that uses the sink asks for the secret %s', async (secret, settings) => {
  const { cli } = await cliFixture({ env: { QUEUE_URL: undefined, RECONCILER_FEED: 'sink', ...settings } });
  for (const args of [['prune'], ['gaps'], ['pause']]) expect(await cli(args), args[0]).toMatchObject({ code: 0 });
  for (const args of [['reconcile', '--set', 'mode=observe'], ['record', '--broker'], ['doctor']])
    expect(await cli(args), args[0]).toMatchObject({ code: 2, stderr: expect.stringContaining(secret) });
});
