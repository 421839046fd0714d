import { beforeAll, expect, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { awsError } from '../services/gateway.js';
import { type KinesisServer, startKinesis } from '../services/kinesis.js';
import { gatewayTo, ids } from '../transports/destinations.js';
import { originalOf } from './feeds.js';

const cliFixture = useCliFixtures();
let kinesis: KinesisServer;
beforeAll(async () => {
  kinesis = await startKinesis();
  return kinesis.stop;
});

async function sceneWithStream() {
  const [stream, gateway] = await Promise.all([kinesis.createStream(), gatewayTo(kinesis.endpoint)]);
  const fixture = await cliFixture({ register: false, env: { RECONCILER_STREAM_ENDPOINT: gateway.url } });
  return {
    ...fixture,
    stream,
    gateway,
    events: (prefix: string, count: number) => ids(count).map((id) => originalOf(fixture.bucket, prefix + id)),
    read: (env = {}) => fixture.launch(['record', '--stream', stream.name, '--share', '100', '--json'], env),
    recorded: (count: number) => async () =>
      (await fixture.db.query('SELECT FROM reconciler.deliveries')).length === count,
  };
}

test('a split in the middle of reading loses nothing, through an expired iterator, throttling and foreign records', async () => {
  const { stream, gateway, events, read, recorded } = await sceneWithStream();
  await stream.put(...events('before', 40), 'not JSON', new Uint8Array([0xf3, 0x89, 0]), originalOf('other', 'a'));
  const reads = () => gateway.requests.filter(({ action }) => action === 'GetRecords').length;
  gateway.behave(async ({ action, body }, forward) => {
    if (action !== 'GetRecords') return forward();
    if (reads() === 2) return awsError('ExpiredIteratorException');
    if (reads() === 4) {
      await stream.split();
      await stream.put(...events('after', 40));
      return awsError('ProvisionedThroughputExceededException');
    }
    return forward({ ...JSON.parse(body), Limit: 15 });
  });

  const reader = read();
  await reader.waitUntil(recorded(80));
  const { code, stdout, stderr } = await reader.stop();

  expect([code, JSON.parse(stdout)]).toEqual([0, { recorded: 80, skipped: 1, quarantined: 2 }]);
  expect(stderr).not.toContain('"level":"error"');
  const actions = new Set(gateway.requests.map(({ action }) => action));
  expect(actions).toEqual(new Set(['DescribeStream', 'GetShardIterator', 'GetRecords']));
});

test('a standby goes on from the checkpoint of a killed reader, and notices a recreated stream', async () => {
  const { stream, events, read, recorded } = await sceneWithStream();
  await stream.put('foreign', ...events('a', 5));
  const first = read({ RECONCILER_LEASE: '2s' });
  await first.waitForOutput(/"reading"/);
  const standby = read({ RECONCILER_LEASE: '2s' });
  await standby.waitForOutput(/standing by|"reading"/);
  await first.kill();
  await stream.put(...events('b', 5));
  await standby.waitUntil(recorded(10));

  await stream.remove();
  await standby.waitForOutput(/the stream does not exist/);
  await (await kinesis.createStream(1, stream.name)).put(...events('c', 5));
  await standby.waitUntil(recorded(15));
  const { stdout, stderr } = await standby.stop();
  expect(JSON.parse(stdout)).toEqual({ recorded: 10, skipped: 0, quarantined: 0 });
  expect(stderr).toContain('the stream was recreated');
});

test('a checkpoint moves only with its rows, and expiry is reported', async () => {
  const { db, stream, events, read, recorded } = await sceneWithStream();
  const reader = read();
  await reader.waitForOutput(/"reading"/);
  await db.query('ALTER TABLE reconciler.ledger ADD CONSTRAINT refuse CHECK (false)');
  await stream.put(...events('a', 5));
  await reader.waitForOutput(/reading is held up/);
  expect(await db.query('SELECT sequence_number FROM reconciler.stream_checkpoint')).toEqual([
    { sequence_number: null },
  ]);

  await db.query(`
    UPDATE reconciler.stream_reader SET answerable_from = now() - interval '25h';
    UPDATE reconciler.stream_checkpoint SET read_until = now() - interval '25h'`);
  await reader.stop();
  await db.query('ALTER TABLE reconciler.ledger DROP CONSTRAINT refuse');
  const next = read();
  await next.waitForOutput(/expired unread/);
  await next.waitUntil(recorded(5));
});

test('an absent stream, a wrong share and overlapping pipelines are each refused in one line', async () => {
  const { cli } = await sceneWithStream();
  const config = 'pipelines:\n- {bucket: one, name: all}\n- {bucket: one, name: images, suffix: .png}\n';
  expect(await cli(['record', '--stream', 'absent'])).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/^error: cannot read stream absent: .*does not exist.*--stream.*\n$/),
  });
  expect(await cli(['record', '--stream', 's', '--share', '0.5'])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('--share takes'),
  });
  expect(await cli(['record', '--stream', 's', '-c', '-'], { S3_BUCKET: undefined }, config)).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('all and images take the same keys'),
  });
});
