import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { createCertificates } from '../services/certificates.js';
import { startGateway } from '../services/gateway.js';
import { startMinio } from '../services/minio.js';
import { startPostgres } from '../services/postgres.js';
import { temporaryDirectory } from '../services/process.js';

const cliFixture = useCliFixtures();

test('pipelines in a file keep their own filters and queues, and one that fails does not stop the others', async () => {
  const { sqs, bucket, queue, put, cli } = await cliFixture({ register: false });
  const second = await sqs.createQueue();
  const file = join(temporaryDirectory('config'), 'pipelines.yaml');
  writeFileSync(
    file,
    `queueUrl: ${queue.url}
pipelines:
  - bucket: no-such-bucket
  - { name: agents, bucket: ${bucket}, prefix: 007 }
  - { name: tables, bucket: ${bucket}, suffix: .csv, queueUrl: "${second.url}" }
`,
  );
  const fromFile = (args: string[]) => cli([...args, '--config', file], { S3_BUCKET: undefined, QUEUE_URL: undefined });
  expect(await fromFile(['migrate'])).toMatchObject({ code: 0 });
  for (const key of ['007/a.txt', '7/b.csv', 'c.txt']) await put(key);

  const { code, stdout, stderr } = await fromFile(['reconcile', '--json']);
  expect(code).toBe(1);
  expect(stderr).toMatch(/^error: no-such-bucket: .*does not exist/);
  expect(JSON.parse(stdout).pipelines).toMatchObject([
    { pipeline: 'no-such-bucket', ok: false },
    { pipeline: 'agents', ok: true, sent: 1 },
    { pipeline: 'tables', ok: true, sent: 1 },
  ]);
  expect([await queue.keys(), await second.keys()]).toEqual([['007/a.txt'], ['7/b.csv']]);
  expect(await fromFile(['reconcile', '--pipeline', 'tables'])).toMatchObject({ code: 0 });
});

test('without keys, the credentials come from the AWS chain', async () => {
  const { store, put, reconcile } = await cliFixture();
  const HOME = temporaryDirectory('home');
  mkdirSync(join(HOME, '.aws'));
  const keys = `aws_access_key_id = ${store.accessKey}\naws_secret_access_key = ${store.secretKey}`;
  writeFileSync(join(HOME, '.aws/credentials'), `[default]\n${keys}\n`);
  const noKeys = {
    S3_ACCESS_KEY: undefined,
    S3_SECRET_KEY: undefined,
    AWS_ACCESS_KEY_ID: undefined,
    AWS_SECRET_ACCESS_KEY: undefined,
  };
  await put('a');
  expect(await reconcile([], noKeys)).toMatchObject({
    code: 2,
    error: expect.stringContaining('no credentials for the store'),
  });
  expect(await reconcile([], { ...noKeys, HOME })).toMatchObject({ code: 0, sent: 1 });
});

test('store, queue and database are verified against a private CA', async () => {
  const tls = await createCertificates();
  const [store, postgres] = await Promise.all([startMinio({ tls }), startPostgres({ tls })]);
  onTestFinished(store.stop);
  onTestFinished(postgres.stop);
  const trust = {
    RECONCILER_STORE_CA_FILE: tls.caFile,
    RECONCILER_SINK_CA_FILE: tls.caFile,
    RECONCILER_DATABASE_CA_FILE: tls.caFile,
  };
  const db = await postgres.createDatabase();
  const { sqs, queue, put, cli, reconcile } = await cliFixture({
    store,
    db,
    env: { ...trust, DATABASE_URL: `${db.url}?sslmode=verify-full` },
  });
  const front = await startGateway(sqs.endpoint, tls);
  onTestFinished(front.stop);
  const QUEUE_URL = queue.url.replace(sqs.endpoint, front.url);
  await put('a');

  for (const name of Object.keys(trust)) {
    const { code, stderr } = await cli(['reconcile'], { QUEUE_URL, [name]: undefined });
    expect({ code, stderr }).toEqual({
      code: 1,
      stderr: expect.stringMatching(new RegExp(name.replace('RECONCILER_', '').replaceAll('_', '_?'), 'i')),
    });
  }
  expect(await reconcile([], { QUEUE_URL })).toMatchObject({ code: 0, sent: 1 });
});

test("the store's region is learned from it, and goes into the re-emit", async () => {
  const store = await startMinio();
  onTestFinished(store.stop);
  const { queue, put, reconcile } = await cliFixture({ store });
  await put('a');
  await store.restart({ MINIO_SITE_REGION: 'eu-north-1' });

  expect(await reconcile([], { S3_REGION: 'eu-west-1' })).toMatchObject({
    code: 1,
    error: expect.stringContaining('S3_REGION'),
  });
  expect(await reconcile()).toMatchObject({ code: 0, sent: 1 });
  expect(await queue.records()).toMatchObject([{ awsRegion: 'eu-north-1' }]);
});
