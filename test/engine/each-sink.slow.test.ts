import pLimit from 'p-limit';
import { expect, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { sharedSqsBehaviour } from '../services/gateway.js';
import { waitFor } from '../services/wait.js';
import { ids, useDestinations } from '../transports/destinations.js';
import { notification } from '../transports/notification.js';

const cliFixture = useCliFixtures();
const destinations = useDestinations();

const environmentOf = ({ queueUrl, streamName, streamEndpoint, webhookUrl }: Record<string, string>) => ({
  QUEUE_URL: queueUrl,
  RECONCILER_STREAM_NAME: streamName,
  RECONCILER_STREAM_ENDPOINT: streamEndpoint,
  RECONCILER_WEBHOOK_URL: webhookUrl,
});
const keysIn = (bodies) => bodies.map(({ Records }) => Records[0].s3.object.key);
const postEvent = (relay, event) => fetch(`${relay.url}/events`, { method: 'POST', body: JSON.stringify(event) });

test.each(['fifo', 'stream', 'webhook'] as const)('the relay, reconcile and backfill deliver to a %s', async (kind) => {
  const { settings, gateway, bodies } = await destinations[kind]();
  const { bucket, put, cli, reconcile, startRelay } = await cliFixture({ env: environmentOf(settings) });
  await put('lost');
  const relay = await startRelay(undefined, { RECONCILER_SINK_RETRIES: '0' });

  gateway.behave(() => ({ status: 403 }));
  expect((await postEvent(relay, notification('live', bucket))).status).toBeGreaterThanOrEqual(500);
  gateway.behave();
  expect((await postEvent(relay, notification('live', bucket))).ok).toBe(true);
  expect(await reconcile()).toMatchObject({ code: 0, gaps: 1, sent: 1 });
  await put('missed');
  expect(await cli(['backfill', '--from', '1h', '--yes'])).toMatchObject({ code: 0 });
  expect(await cli(['backfill', '--key', 'lost', '--force', '--yes'])).toMatchObject({ code: 0 });

  expect(keysIn(await bodies())).toEqual(['live', 'lost', 'missed', 'lost']);
  expect((await bodies())[0]).toEqual(notification('live', bucket));
});

test('1,000 gaps get through the shared-sqs gateway, in requests of at most 1,300 bytes', async () => {
  const { settings, gateway, bodies } = await destinations.queue();
  gateway.behave(sharedSqsBehaviour());
  const env = { ...environmentOf(settings), RECONCILER_PROFILE: 'shared-sqs', RECONCILER_SINK_TIMEOUT: '3s' };
  const { bucket, put, reconcile, gaps, startRelay } = await cliFixture({ env });
  const keys = ids(1000).map((id) => `${id}-${'long'.repeat(20)}`);
  await pLimit(20).map(keys, (key) => put(key, 'x', { note: 'n'.repeat(100) }));

  expect(await reconcile()).toMatchObject({ code: 0, gaps: 1000, sent: 1000 });
  expect((await gaps()).filter(({ state }) => state === 'repaired')).toHaveLength(1000);
  expect(new Set(keysIn(await bodies()))).toEqual(new Set(keys));
  expect(gateway.requests.length).toBeGreaterThan(1050);

  expect((await postEvent(await startRelay(), notification('live', bucket))).ok).toBe(true);
  expect(keysIn(await bodies())).toContain('live');
  expect(Math.max(...gateway.requests.map(({ body }) => Buffer.byteLength(body)))).toBeLessThanOrEqual(1300);
});

test('one hanging request holds up no other gap, even beyond the window of sends in flight', async () => {
  const { settings, gateway } = await destinations.queue();
  const env = { ...environmentOf(settings), RECONCILER_PROFILE: 'shared-sqs', RECONCILER_SINK_TIMEOUT: '1h' };
  const { put, reconcile } = await cliFixture({ env });
  await pLimit(20).map(ids(250), (key) => put(key));
  gateway.behave(async (request, forward) => {
    if (request === gateway.requests[0]) await waitFor(() => gateway.requests.length === 250);
    return forward();
  });
  expect(await reconcile([], { RECONCILER_SINK_RETRIES: '0' })).toMatchObject({ code: 0, sent: 250 });
});
