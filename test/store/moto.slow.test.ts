import { CreateQueueCommand, ReceiveMessageCommand, SQSClient } from '@aws-sdk/client-sqs';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { parseNotification } from '../../lib/messages/parse.js';
import { formEncode } from '../../lib/model/keys.js';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { uniqueName } from '../services/aws.js';
import { startMoto } from '../services/moto.js';

// AWS's three routes from a bucket to a queue, on an imitation that we did not write.

const cliFixture = useCliFixtures();
let moto: Awaited<ReturnType<typeof startMoto>>;
let sqs: SQSClient;
beforeAll(async () => {
  moto = await startMoto();
  sqs = new SQSClient({ endpoint: moto.endpoint });
});
afterAll(() => moto.stop());

/** moto tells its services apart by the signature's scope, and does not check the signature. */
async function call(service: string, headers: Record<string, string>, body: string | URLSearchParams) {
  const authorization = `AWS4-HMAC-SHA256 Credential=dummy/20260101/us-east-1/${service}/aws4_request, SignedHeaders=host, Signature=0`;
  const reply = await fetch(moto.endpoint, { method: 'POST', headers: { ...headers, authorization }, body });
  expect(reply.status).toBe(200);
  return reply.text();
}
const sns = (fields: Record<string, string>) => call('sns', {}, new URLSearchParams(fields));
const events = (action: string, input: object) =>
  call(
    'events',
    { 'x-amz-target': `AWSEvents.${action}`, 'content-type': 'application/x-amz-json-1.1' },
    JSON.stringify(input),
  );

const CREATIONS = '<Id>uploads</Id><Event>s3:ObjectCreated:*</Event>';

/** Each connects a bucket to the queue with this ARN, and gives the bucket's notification rule. */
const ROUTES = {
  none: async (_: string, queue: string) =>
    `<QueueConfiguration>${CREATIONS}<Queue>${queue}</Queue></QueueConfiguration>`,
  async sns(bucket: string, queue: string) {
    const [, TopicArn] = /<TopicArn>(.*?)</.exec(await sns({ Action: 'CreateTopic', Name: bucket }));
    await sns({ Action: 'Subscribe', TopicArn, Protocol: 'sqs', Endpoint: queue });
    return `<TopicConfiguration>${CREATIONS}<Topic>${TopicArn}</Topic></TopicConfiguration>`;
  },
  async eventbridge(bucket: string, queue: string) {
    const pattern = { source: ['aws.s3'], detail: { bucket: { name: [bucket] } } };
    await events('PutRule', { Name: bucket, EventPattern: JSON.stringify(pattern) });
    await events('PutTargets', { Rule: bucket, Targets: [{ Id: 'queue', Arn: queue }] });
    return '<EventBridgeConfiguration/>';
  },
};

/** Unlike AWS, moto gives times no zone, and spells EventBridge's etag as SQS's. */
const corrected = (body: string) =>
  body
    .replace(/(eventTime\\?": \\?"[\d:.T -]+)/g, '$1Z')
    .replace(body.includes('"detail"') ? '"eTag"' : '\0', '"etag"');

async function setUp(envelope: keyof typeof ROUTES) {
  const QueueName = uniqueName('queue');
  const { QueueUrl } = await sqs.send(new CreateQueueCommand({ QueueName }));
  const env = {
    QUEUE_URL: QueueUrl,
    RECONCILER_ENVELOPE: envelope,
    RECONCILER_EVENTS: 'created,removed',
  };
  const fixture = await cliFixture({ store: moto, env });
  const rule = await ROUTES[envelope](fixture.bucket, `arn:aws:sqs:us-east-1:123456789012:${QueueName}`);
  const body = `<NotificationConfiguration>${rule}</NotificationConfiguration>`;
  await moto.request('PUT', `/${fixture.bucket}?notification=`, {
    body,
    headers: { 'content-type': 'application/xml' },
  });
  /** The queue's new messages, less AWS's test event, and the tagging event that moto adds to each upload. */
  async function receive(): Promise<string[]> {
    const asking = new ReceiveMessageCommand({ QueueUrl, MaxNumberOfMessages: 10, VisibilityTimeout: 3600 });
    const { Messages = [] } = await sqs.send(asking);
    const bodies = Messages.map(({ Body }) => Body).filter((text) => !/s3:TestEvent|Object Tags Added/.test(text));
    return Messages.length > 0 ? [...bodies, ...(await receive())] : [];
  }
  const record = async (bodies: string[]) =>
    expect(await fixture.cli(['record', '-'], {}, bodies.join('\n'))).toMatchObject({ code: 0 });
  async function repair() {
    for (let run = 0; run < 3; run++) expect(await fixture.reconcile()).toMatchObject({ code: 0, error: null });
    return receive();
  }
  return { ...fixture, receive, record, repair };
}

const KEYS = ['plain', 'a b+c', 'é/100%'];
const keysIn = (bodies: string[]) =>
  bodies
    .flatMap((body) => parseNotification(body))
    .map(({ key }) => key)
    .sort();

test.each(['none', 'sns', 'eventbridge'] as const)(
  'with the envelope %s, only lost writes are sent, in that envelope',
  async (envelope) => {
    const { put, receive, record, repair } = await setUp(envelope);
    for (const key of KEYS) await put(`delivered/${key}`);
    const originals = await receive();
    await record(originals.map(corrected));
    for (const key of KEYS) await put(`lost/${key}`);
    expect(await receive()).toHaveLength(KEYS.length);

    const reemits = await repair();
    expect(keysIn(reemits)).toEqual(KEYS.map((key) => `lost/${key}`).sort());
    const [own, ours] = [originals[0], reemits[0]].map((body) => JSON.parse(body));
    expect(Object.keys(ours)).toEqual(expect.arrayContaining(Object.keys(own)));
    if (envelope === 'none') expect(ours.Records[0].s3.configurationId).toBe(own.Records[0].s3.configurationId);
  },
);

function withKey(body: string, spell: (key: string) => string) {
  const event = JSON.parse(corrected(body));
  event.detail.object.key = spell(event.detail.object.key);
  return JSON.stringify(event);
}

test.each([
  (key: string) => formEncode(key).replaceAll('%2F', '/'),
  (key: string) => encodeURIComponent(key).replaceAll('%2F', '/'),
])('an EventBridge event counts though its key is encoded: %#', async (encode) => {
  const { put, receive, record, repair } = await setUp('eventbridge');
  for (const key of KEYS) await put(key);
  await record((await receive()).map((body) => withKey(body, encode)));
  expect(await repair()).toEqual([]);
});

test("the event of an object whose key looks encoded does not cover another object's loss", async () => {
  const { put, receive, record, repair } = await setUp('eventbridge');
  await put('a b');
  await receive();
  await put('a+b');
  await record((await receive()).map(corrected));
  expect(keysIn(await repair())).toEqual(['a b']);
});

test('a lost rename to the decoded key is sent, once events have shown raw keys', async () => {
  const { put, remove, receive, record, repair } = await setUp('eventbridge');
  for (const key of ['earlier one', 'a+b']) await put(key);
  await record((await receive()).map(corrected));
  await put('a b');
  await remove('a+b');
  await receive();
  expect(keysIn(await repair())).toContain('a b');
});
