import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { SendMessageCommand } from '@aws-sdk/client-sqs';
import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { temporaryDirectory } from '../services/process.js';
import { gatewayTo, ids } from '../transports/destinations.js';
import { originalOf } from './feeds.js';

const cliFixture = useCliFixtures();

async function sceneWithCopy() {
  const fixture = await cliFixture({ register: false });
  const copy = await fixture.sqs.createQueue();
  const gateway = await gatewayTo(fixture.sqs.endpoint);
  const inputs = (wanted: string) =>
    gateway.requests.filter(({ action }) => action === wanted).map(({ body }) => JSON.parse(body));
  return {
    ...fixture,
    copy,
    gateway,
    inputs,
    url: gateway.url + new URL(copy.url).pathname,
    event: (key: string) => originalOf(fixture.bucket, key),
    post: (MessageBody: string) => fixture.sqs.client.send(new SendMessageCommand({ QueueUrl: copy.url, MessageBody })),
    deleted: () => inputs('DeleteMessageBatch').flatMap(({ Entries }) => Entries),
  };
}

test('records a copy of the events, quarantines what it cannot use, and deletes both', async () => {
  const { db, url, gateway, launch, post, event, inputs, deleted } = await sceneWithCopy();
  const wrapped = JSON.stringify({ Type: 'Notification', Message: event('from SNS') });
  const foreign = originalOf('other', 'a');
  for (const body of ['not JSON', foreign, '{"Event":"s3:TestEvent"}', wrapped, ...ids(20).map(event)])
    await post(body);

  const reader = launch(['record', '--queue', url, '--json', '--set', 'maxRequestBytes=400']);
  await reader.waitUntil(() => deleted().length === 24);
  const { code, stdout } = await reader.stop();

  expect([code, JSON.parse(stdout)]).toEqual([0, { recorded: 21, skipped: 1, quarantined: 2 }]);
  expect(await db.query('SELECT key FROM reconciler.deliveries')).toHaveLength(21);
  const quarantined = await db.query("SELECT convert_from(body, 'UTF8') AS body FROM reconciler.quarantined_message");
  expect(quarantined.map(({ body }) => body).sort()).toEqual(['not JSON', foreign]);
  expect(inputs('ReceiveMessage').at(-1)).toMatchObject({
    MaxNumberOfMessages: 10,
    WaitTimeSeconds: 1,
    VisibilityTimeout: 60,
  });
  expect(Math.max(...gateway.requests.map(({ body }) => body.length))).toBeLessThanOrEqual(400);
});

test('deletes nothing before the commit, outlasts a lost connection, and releases at once on shutdown', async () => {
  const { db, url, copy, gateway, launch, post, event, inputs, deleted } = await sceneWithCopy();
  // fauxqs would hand a released message to a long poll whose client has gone.
  gateway.behave(({ body }, forward) => forward({ ...JSON.parse(body), WaitTimeSeconds: 0 }));
  const reader = launch(['record', '--queue', url]);
  await reader.waitForOutput(/"reading"/);
  const blocker = new pg.Client(db.directUrl);
  await blocker.connect();
  onTestFinished(() => blocker.end());
  await blocker.query('BEGIN; LOCK reconciler.ledger');
  const blocked = "FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";

  await post(event('held'));
  await reader.waitUntil(async () => (await db.query(`SELECT pg_terminate_backend(pid) ${blocked}`)).length);
  await reader.waitForOutput(/reading is held up; trying again/);
  await reader.waitUntil(async () => (await db.query(`SELECT ${blocked}`)).length);
  gateway.behave(({ action }, forward) => (action === 'ReceiveMessage' ? { body: {} } : forward()));
  reader.signal('SIGTERM');

  await expect.poll(copy.keys, { timeout: 40_000 }).toEqual(['held']);
  expect(inputs('ChangeMessageVisibility')[0]).toMatchObject({ VisibilityTimeout: 0 });
  await blocker.query('ROLLBACK');
  expect(await reader.exited).toMatchObject({ code: 0 });
  expect(deleted()).toEqual([]);
});

test("refuses any pipeline's sink under any address, an absent queue and wrong usage, each in one line", async () => {
  const { cli, queue, gateway, url } = await sceneWithCopy();
  const config = join(temporaryDirectory(), 'config.yaml');
  writeFileSync(config, `pipelines:\n- bucket: one\n- bucket: two\n  queueUrl: ${queue.url}\n`);
  const several = { S3_BUCKET: undefined, QUEUE_URL: undefined };
  const cases = [
    [['--queue', `${gateway.url}/1/${queue.name}/`], {}, 2, /is the sink of pipeline .* dedicated copy/],
    [['--queue', queue.url, '-c', config, '-p', 'one'], several, 2, /is the sink of pipeline two/],
    [
      ['--queue', `${gateway.url}/1/events-tenant-a`],
      { S3_BUCKET: 'tenant-*', QUEUE_URL: `${gateway.url}/1/events-{bucket}` },
      2,
      /is the sink of pipeline tenant-\*/,
    ],
    [['--queue', `${url}-absent`], {}, 1, /cannot read queue .*-absent: the queue does not exist.*--queue/],
    [['--queue', 'copy'], {}, 2, /--queue takes the queue's URL/],
    [['--queue', url, 'events.json'], {}, 2, /record reads one source/],
  ] as const;
  for (const [args, env, code, message] of cases) {
    const outcome = await cli(['record', ...args], env);
    expect(outcome).toMatchObject({ code, stderr: expect.stringMatching(message) });
    expect(outcome.stderr).toMatch(/^error: .*\n$/);
  }
});
