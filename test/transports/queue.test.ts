import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { log } from '../../lib/support/log.js';
import { awsClientOptions } from '../../lib/transports/aws.js';
import { uniqueName } from '../services/aws.js';
import { awsError, sharedSqsBehaviour } from '../services/gateway.js';
import { ids, message, sinkWith, useDestinations } from './destinations.js';
import { notification } from './notification.js';

const destinations = useDestinations();
const sizes = (gateway) => gateway.requests.map(({ body }) => Buffer.byteLength(body));

/** An environment with nothing from AWS but `variables`, and the metadata service still turned off. */
function onlyAwsEnvironment(variables = {}) {
  const absent = { AWS_CONFIG_FILE: '/dev/null', AWS_SHARED_CREDENTIALS_FILE: '/dev/null' };
  for (const name of Object.keys(process.env)) if (name.startsWith('AWS_')) vi.stubEnv(name, undefined);
  const all = { ...absent, AWS_EC2_METADATA_DISABLED: 'true', ...variables };
  for (const [name, value] of Object.entries(all)) vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());
}

describe('FIFO', () => {
  test('has one legal group for each key', async () => {
    const { settings, gateway, entriesIn } = await destinations.fifo();
    const sink = await sinkWith(settings);
    const keys = ['a b', 'Привет 😀', 'k'.repeat(1024), 'a b'];
    await Promise.all(keys.map((key, index) => sink.send(message(`send ${index} ${key}`, key))));
    const entries = gateway.requests.flatMap(entriesIn);
    for (const { MessageGroupId, MessageDeduplicationId } of entries) {
      expect(`${MessageGroupId} ${MessageDeduplicationId}`).toMatch(/^[!-~]{1,128} [!-~]{1,128}$/);
    }
    expect(new Set(entries.map(({ MessageGroupId }) => MessageGroupId)).size).toBe(3);
  });

  test('drops a transport retry, but not a deliberate resend of the same body', async () => {
    const { settings, gateway, bodies } = await destinations.fifo();
    gateway.behave(async (_request, forward) => {
      const reply = await forward();
      return gateway.requests.length === 1 ? { status: 502 } : reply;
    });
    const sink = await sinkWith(settings);
    await sink.send(message('m'));
    expect([gateway.requests.length, (await bodies()).length]).toEqual([2, 1]);
    await sink.send({ ...message('m'), sendId: 'again' });
    expect(await bodies()).toHaveLength(2);
  });
});

describe('batch replies', () => {
  test("GoAWS's form is understood, failures included", async () => {
    const { settings, gateway, failing, bodies } = await destinations.queue();
    const failOnce = failing((id) => id === 'm1' && gateway.requests.length === 1);
    gateway.behave(async (request, forward) => {
      const reply = await failOnce(request, forward);
      if (request.action !== 'SendMessageBatch') return reply;
      return { body: { SendMessageBatchResultEntry: reply.body.Successful, BatchResultErrorEntry: reply.body.Failed } };
    });
    const sink = await sinkWith(settings);
    await Promise.all(ids(3).map((id) => sink.send(message(id))));
    expect(await bodies()).toEqual([{ id: 'm0' }, { id: 'm2' }, { id: 'm1' }]);
  });

  test('a form that names no message leads to single sends from then on', async () => {
    const { settings, gateway, bodies } = await destinations.queue();
    gateway.behave(({ action }, forward) => (action === 'SendMessageBatch' ? { body: { Result: 'ok' } } : forward()));
    const sink = await sinkWith({ ...settings, sinkRetries: '0' });
    for (const batch of [ids(3), ['x', 'y']]) await Promise.all(batch.map((id) => sink.send(message(id))));
    expect(await bodies()).toHaveLength(5);
    expect(gateway.requests.filter(({ action }) => action === 'SendMessageBatch')).toHaveLength(1);
  });

  test("an entry that is the sender's fault is refused, unless it was throttled", async () => {
    const { settings, gateway } = await destinations.queue();
    const Failed = ['InvalidMessageContents', 'RequestThrottled'].map((Code, Id) => ({
      Id: `${Id}`,
      Code,
      SenderFault: true,
    }));
    gateway.behave(({ action }, forward) => (action === 'SendMessageBatch' ? { body: { Failed } } : forward()));
    const sink = await sinkWith(settings);
    expect(await Promise.allSettled(ids(2).map((id) => sink.send(message(id))))).toMatchObject([
      { reason: { refused: true } },
      { status: 'fulfilled' },
    ]);
  });
});

describe('profiles', () => {
  test.each(['queue', 'fifo'] as const)('shared-sqs keeps every request to a %s within 1,300 bytes', async (kind) => {
    const { settings, gateway, bodies } = await destinations[kind]();
    const sink = await sinkWith({ ...settings, profile: 'shared-sqs' });
    const small = ids(40).map((id, index) => message(id, id, { text: '"я<😀\u2028'.repeat(index) }));
    const events = ids(40).map((id, index) => message(`e${id}`, `e${id}`, notification('я'.repeat(index * 2))));
    await Promise.all([...small, ...events].map((each) => sink.send(each)));
    expect(Math.max(...sizes(gateway))).toBeLessThanOrEqual(1300);
    expect(gateway.requests.map(({ action }) => action)).toContain('SendMessageBatch');
    expect(await bodies()).toHaveLength(80);
  });

  test('a message that cannot fit is sent anyway, with a warning', async () => {
    const { settings, keys } = await destinations.queue();
    const warn = vi.spyOn(log, 'warn').mockImplementation(() => {});
    onTestFinished(() => warn.mockRestore());
    const key = 'я'.repeat(500);
    await (await sinkWith({ ...settings, profile: 'shared-sqs' })).send(message('m', key, notification(key)));
    expect(await keys()).toEqual([key]);
    expect(warn).toHaveBeenCalledWith({ bucket: 'data', key, maxRequestBytes: 1300 }, expect.any(String));
  });

  test('yandex keeps to 256 KiB a request, and to 30 calls a second on FIFO', async () => {
    const { settings, gateway } = await destinations.fifo();
    const sink = await sinkWith({ ...settings, profile: 'yandex' });
    const start = performance.now();
    await Promise.all(ids(20).map((id) => sink.send(message(id, id, { text: 'x'.repeat(100_000) }))));
    expect(sizes(gateway).map((size) => size <= 256 * 1024)).toEqual(Array(10).fill(true));
    expect(gateway.requests.at(-1).at - start).toBeGreaterThan(290);
  });

  test('yandex keeps to 100 messages a second on FIFO, however few calls they take', async () => {
    const { settings, gateway, entriesIn } = await destinations.fifo();
    const sink = await sinkWith({ ...settings, profile: 'yandex' });
    const start = performance.now();
    await Promise.all(ids(150).map((id) => sink.send(message(id))));
    const last = gateway.requests.at(-1);
    expect(gateway.requests.length).toBeLessThan(30);
    expect(last.at - start).toBeGreaterThan((150 - entriesIn(last).length) * 10 - 20);
  });
});

test("inspection gives the type, the redrive policy, and shared-sqs's health and version", async () => {
  const dead = await destinations.fifo();
  const deadLetterTargetArn = `arn:aws:sqs:us-east-1:000000000000:${dead.name}`;
  const RedrivePolicy = JSON.stringify({ deadLetterTargetArn, maxReceiveCount: 5 });
  const { settings, gateway } = await destinations.queue(undefined, `${uniqueName('queue')}.fifo`, { RedrivePolicy });
  gateway.behave(sharedSqsBehaviour());
  expect(await (await sinkWith({ ...settings, profile: 'shared-sqs' })).inspect()).toEqual([
    { name: 'queue', result: 'pass', detail: `${settings.queueUrl} is a FIFO queue` },
    { name: 'redrive policy', result: 'pass', detail: `after 5 receives, to ${deadLetterTargetArn}` },
    { name: 'shared-sqs health', result: 'pass', detail: `${gateway.url}/health answered ok, version 1.2.3` },
  ]);
  expect((await (await sinkWith(dead.settings)).inspect())[1]).toMatchObject({ result: 'warn' });
});

describe('errors', () => {
  test.each([
    [awsError('QueueDoesNotExist'), /the queue does not exist; create it, or correct QUEUE_URL/],
    [awsError('SignatureDoesNotMatch', 403, 'token:\nSECRET'), /rejected the credentials.*sinkRegion \(us-east-1\)/],
    [{ status: 400, body: { Type: 'Not Found', Code: 'AWS.SimpleQueueService.NonExistentQueue' } }, /does not exist/],
    [awsError('AccessDeniedException'), /access was denied.*sqs:SendMessage/],
    [{ status: 404, body: '<html>\nSECRET' }, /answered HTTP 404; check QUEUE_URL$/],
  ])('%j is one line with a remedy, and is not retried', async (reply, expected) => {
    const { settings, gateway } = await destinations.queue();
    gateway.behave(() => reply);
    const sink = await sinkWith({ queueUrl: settings.queueUrl.replace('//', '//user:SECRET@') });
    const error = await sink.send(message('m')).catch((reason) => reason);
    expect(error).toMatchObject({ refused: false, message: expect.stringMatching(expected) });
    expect(error.message).toContain(settings.queueUrl);
    expect(error.message).not.toMatch(/SECRET|\n/);
    expect(gateway.requests).toHaveLength(1);
  });

  test.each(['aws', 'shared-sqs'])('missing credentials are named under profile %s', async (profile) => {
    const { settings, gateway } = await destinations.queue();
    onlyAwsEnvironment();
    const sending = (await sinkWith({ ...settings, profile })).send(message('m'));
    await expect(sending).rejects.toThrow(/no credentials were found; set sinkAccessKey/);
    await (await sinkWith({ ...settings, profile, sinkAccessKey: 'own', sinkSecretKey: 's' })).send(message('m'));
    expect(gateway.requests[0].headers.authorization).toMatch(/Credential=own\/\d+\/us-east-1\//);
  });

  test('a line break after the access key is named', async () => {
    const { settings } = await destinations.queue();
    onlyAwsEnvironment({ AWS_ACCESS_KEY_ID: 'key\n', AWS_SECRET_ACCESS_KEY: 'secret' });
    await expect((await sinkWith(settings)).send(message('m'))).rejects.toThrow(/access key holds a line break/);
  });

  test('a pipeline without a sink is a usage error', async () => {
    await expect(sinkWith({})).rejects.toMatchObject({ exitCode: 2, message: expect.stringContaining('QUEUE_URL') });
  });
});

test.each([
  ['https://sqs.eu-west-2.amazonaws.com', {}, { AWS_REGION: 'us-west-1' }, 'eu-west-2'],
  ['https://vpce-1.sqs.us-gov-west-1.vpce.amazonaws.com', {}, {}, 'us-gov-west-1'],
  ['https://sqs.eu-west-2.amazonaws.com', { sinkRegion: 'own' }, {}, 'own'],
  ['http://127.0.0.1', {}, { AWS_REGION: 'us-west-1' }, 'us-west-1'],
  ['http://127.0.0.1', {}, { AWS_REGION: '' }, 'us-east-1'],
  ['http://127.0.0.1', { profile: 'yandex' }, {}, 'ru-central1'],
])('the region of %s with %j and %j is %s, known without a request', async (endpoint, settings, env, region) => {
  onlyAwsEnvironment(env);
  expect(await awsClientOptions({ profile: 'aws', ...settings }, endpoint)).toMatchObject({ region });
});
