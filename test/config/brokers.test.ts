import { cpSync, mkdirSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { loadConfig } from '../../lib/config/load.js';
import { ROOT, readProjectFile } from '../deploy/files.js';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { DUMMY_AWS_ENV } from '../services/aws.js';
import { startProcess, temporaryDirectory } from '../services/process.js';

const cliFixture = useCliFixtures();

const nats = { natsUrl: 'nats://127.0.0.1:4222', natsSubject: 'events' };
const amqp = { amqpUrl: 'amqp://127.0.0.1', amqpExchange: 'events' };
const kafka = { kafkaBrokers: '127.0.0.1:9092', kafkaTopic: 'events' };

test.each([
  [{ natsUrl: nats.natsUrl }, /only one of natsUrl and natsSubject/],
  [{ ...nats, natsSubject: 'events.>' }, /a subject without spaces or wildcards/],
  [{ ...nats, natsUrl: 'user:SECRET@127.0.0.1:4222' }, /natsUrl .* is not valid: .* nats:\/\/ or tls:\/\//],
  [{ ...amqp, amqpUrl: 'amqp://user:12/SECRET@127.0.0.1' }, /percent-encoded/],
  [{ ...amqp, amqpUrl: 'amqp://user:SECRET%@127.0.0.1' }, /percent-encoded/],
  [{ ...amqp, sinkCaFile: 'ca.pem' }, /sinkCaFile is set, but TLS is off: use amqps:/],
  [{ ...kafka, sinkCertFile: 'a', sinkKeyFile: 'b' }, /sinkCertFile is set, but TLS is off: set kafkaTls/],
  [{ ...kafka, kafkaBrokers: 'kafka://127.0.0.1' }, /expected host:port/],
  [{ ...kafka, kafkaPassword: 'SECRET' }, /only one of kafkaUsername and kafkaPassword/],
  [{ ...nats, ...kafka }, /natsUrl and kafkaBrokers are set, but a pipeline feeds one sink/],
  [{ queueUrl: 'http://127.0.0.1:1/1/events', feed: 'sink' }, /only NATS, AMQP, Kafka and a stream can be read/],
  [{ ...amqp, feed: 'sink' }, /AMQP alone cannot show .* set amqpManagementUrl/],
  [{ ...nats, feed: 'queue' }, /feed is queue: set feedQueueUrl/],
  [{ ...nats, feed: 'none', feedQueueUrl: 'http://127.0.0.1:1/1/copy' }, /feedQueueUrl is set, but feed is none/],
  [
    { queueUrl: 'http://127.0.0.1:1/1/events', feedQueueUrl: 'http://localhost:1/1/events' },
    /is the sink of pipeline data/,
  ],
  [
    {
      bucket: 't-*',
      queueUrl: 'http://127.0.0.1:1/1/q-{bucket}',
      feedQueueUrl: 'http://127.0.0.1:1/1/q-{bucket}-copy',
    },
    /is the sink of pipeline t-\*/,
  ],
])('refuses %j', async (settings, problem) => {
  const error = await loadConfig({ overrides: { bucket: 'data', ...settings } }).catch((error) => error);
  expect(error).toMatchObject({ exitCode: 2, message: expect.stringMatching(problem) });
  expect(error.message).not.toContain('SECRET');
});

test('feed: sink needs a sink only in the commands that compare', async () => {
  const { cli } = await cliFixture({
    env: { QUEUE_URL: undefined, RECONCILER_FEED: 'sink', RECONCILER_MODE: 'observe' },
  });
  for (const command of [['reconcile'], ['backfill', '--dry-run'], ['watch']])
    expect(await cli(command)).toMatchObject({ code: 2, stderr: expect.stringContaining('has no sink') });
});

test("without the brokers' clients, each is named with the command that installs it", async () => {
  const { peerDependencies } = JSON.parse(readProjectFile('package.json'));
  const folder = temporaryDirectory('bare');
  for (const path of ['dist', 'sql', 'package.json']) cpSync(join(ROOT, path), join(folder, path), { recursive: true });
  mkdirSync(join(folder, 'node_modules'));
  for (const name of readdirSync(join(ROOT, 'node_modules'))) {
    if (!Object.keys(peerDependencies).some((peer) => peer.split('/')[0] === name))
      symlinkSync(join(ROOT, 'node_modules', name), join(folder, 'node_modules', name));
  }
  const file = join(folder, 'config.json');
  const { env, bucket } = await cliFixture({ env: { QUEUE_URL: undefined, S3_BUCKET: undefined }, register: false });
  writeFileSync(
    file,
    JSON.stringify({ bucket, pipelines: [nats, amqp, kafka].map((sink, n) => ({ name: `p${n}`, ...sink })) }),
  );
  const args = [join(folder, 'dist/jobs/main.js'), 'doctor', '--config', file];
  const { stdout } = await startProcess(process.execPath, args, { env: { ...DUMMY_AWS_ENV, ...env } }).exited;
  for (const [name, range] of Object.entries<string>(peerDependencies)) {
    const version = new RegExp(`npm install [^"]*${name}@([\\d.]+)`).exec(stdout)?.[1];
    expect(range.replace(/^\W/, '').slice(0, version?.length)).toBe(version);
  }
});
