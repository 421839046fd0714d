import { Agent } from 'node:http';
import { join } from 'node:path';
import { SendMessageCommand } from '@aws-sdk/client-sqs';
import { Client } from 'minio';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { COMMANDS } from '../../deploy/commands.js';
import { ROOT } from '../../deploy/files.js';
import { createRoleDatabase, type Role } from '../../deploy/roles.js';
import { start } from '../../services/binary.js';
import { startKinesis } from '../../services/kinesis.js';
import { BUCKET, type Fixture, keysOf, notificationOf, type Policy, startFixture } from './fixture.js';

const CONTRACT = `--contract ${join(ROOT, 'cron/minio-contract.example.yaml')}`;
const DENIED = { code: 'AccessDenied' };

let fixture: Fixture;
const exercised = new Set<string>();

/** Starts a command with one role, at most one policy, and no migration on start. */
function launch(role: Role, policy: Policy | null, line: string, { env = {}, stdin = '' } = {}) {
  const args = line.split(' ');
  exercised.add(args[0]).add(args.slice(0, 2).join(' '));
  const settings = {
    DATABASE_URL: fixture.db.urlOf(role),
    S3_ENDPOINT: fixture.store.endpoint,
    S3_BUCKET: BUCKET,
    QUEUE_URL: fixture.queue.url,
    RECONCILER_GRACE: '0s',
    RECONCILER_MIGRATE: 'false',
    RECONCILER_EVENTS: 'created,removed',
    ...(policy && keysOf(policy)),
  };
  const child = start(args, { env: { ...settings, ...env }, stdin });
  onTestFinished(() => child.kill());
  return child;
}

async function succeed(...parameters: Parameters<typeof launch>): Promise<string> {
  const { code, stdout, stderr } = await launch(...parameters).exited;
  expect(code, `${parameters[2]}\n${stdout}${stderr}`).toBe(0);
  return stdout;
}

async function serve(...parameters: Parameters<typeof launch>): Promise<string> {
  const [, url] = await launch(...parameters).waitForOutput(/"url":"(.*?)"/);
  return url;
}

const isDelivered = async (key: string) =>
  (await fixture.db.query('SELECT FROM reconciler.deliveries WHERE key = $1', [key])).length > 0;

function clientOf(policy: Policy): Client {
  const { hostname, port } = new URL(fixture.store.endpoint);
  const [accessKey, secretKey] = Object.values(keysOf(policy));
  // MinIO drops the connection after it has refused a GET, so none is used twice.
  const transportAgent = new Agent({ keepAlive: false });
  const place = { endPoint: hostname, port: Number(port), useSSL: false, region: 'us-east-1' };
  return new Client({ ...place, accessKey, secretKey, transportAgent });
}

beforeAll(async () => {
  fixture = await startFixture();
});
afterAll(() => fixture.stop());

test('the commands that repair and keep up run as the writer, with a store that they can only read', async () => {
  await fixture.put('old');
  await succeed('migrator', null, 'migrate');
  expect(await succeed('writer', 'store-read', 'baseline')).toContain('adopted 1\n');
  await Promise.all(['lost', 'removed'].map(fixture.put));
  await succeed('writer', null, 'pause --reason test');
  await succeed('writer', 'store-read', 'reconcile');
  await succeed('writer', null, 'gaps dismiss --prefix lost --reason test');
  await succeed('writer', null, 'gaps retry --state dismissed');
  await succeed('writer', null, 'resume');
  await succeed('writer', 'store-read', 'reconcile');
  await fixture.store.client.removeObject(BUCKET, 'removed');
  await succeed('writer', 'store-read', 'reconcile');
  await succeed('writer', 'store-read', 'reconcile');
  await succeed('writer', 'store-read', 'backfill --key old --force --yes');
  expect((await fixture.queue.keys()).sort()).toEqual(['lost', 'old', 'removed', 'removed']);

  await succeed('writer', null, `capacity ${CONTRACT}`);
  const { checks, pipelines } = JSON.parse((await launch('writer', 'store-read', 'doctor --json').exited).stdout);
  const unmet = [...checks, ...pipelines[0].checks].filter(({ result }) => result === 'fail');
  // This MinIO has no webhook, which doctor could see.
  expect(unmet.map(({ name }) => name)).toEqual(['notification rules']);
});

test('the commands that feed the ledger run as the writer, with no key of the store', async () => {
  const relay = await serve('writer', null, 'relay --listen 0');
  for (const body of [notificationOf('relayed'), 'malformed']) await fetch(`${relay}/events`, { method: 'POST', body });
  await succeed('writer', null, 'record -', { stdin: notificationOf('filed') });

  const [copy, kinesis] = await Promise.all([fixture.sqs.createQueue(), startKinesis()]);
  onTestFinished(kinesis.stop);
  const stream = await kinesis.createStream();
  await fixture.sqs.client.send(new SendMessageCommand({ QueueUrl: copy.url, MessageBody: notificationOf('queued') }));
  await stream.put(notificationOf('streamed'));
  const readers = [
    launch('writer', null, `record --queue ${copy.url}`),
    launch('writer', null, `record --stream ${stream.name} --set streamEndpoint=${kinesis.endpoint}`),
  ];
  for (const key of ['relayed', 'filed', 'queued', 'streamed']) await expect.poll(() => isDelivered(key)).toBe(true);

  await Promise.all(readers.map((reader) => reader.stop()));
  await succeed('writer', null, 'retire-feed');

  expect(await succeed('monitor', null, 'quarantine')).toContain('not valid JSON');
  expect((await launch('writer', null, 'quarantine retry').exited).stderr).not.toContain('permission');
  await succeed('writer', null, 'quarantine discard --all --reason test');
});

test('the commands that look run as the monitor', async () => {
  expect(await succeed('monitor', null, 'status')).toContain('healthy');
  expect(await succeed('monitor', null, 'gaps')).toContain('lost');
  expect(await succeed('monitor', 'store-read', 'explain lost')).toMatch(/repaired/i);
  expect((await launch('monitor', null, 'report --from 1h').exited).stdout).toContain('before coverage began');
  const monitor = await serve('monitor', null, 'monitor --listen 0');
  for (const path of ['/', '/report', '/gaps', '/explain?key=lost', '/metrics'])
    expect((await fetch(monitor + path)).status).toBe(200);
});

test('check needs only a role that may select, and a store that it can only read', async () => {
  const env = { RECONCILER_FEED_QUERY: "select key from reconciler.deliveries where key = 'lost'" };
  const { code, stdout } = await launch('reader', 'store-read', 'check --csv', { env }).exited;
  expect({ code, stdout }).toEqual({ code: 3, stdout: expect.stringContaining('missing,old,') });
});

test('audit sees the server only with its own policy', async () => {
  const report = async (policy: Policy) =>
    (await launch('monitor', policy, `audit ${CONTRACT} --report`).exited).stdout;
  expect(await report('minio-audit')).toContain('INF-DAT-017');
  expect(await report('minio-audit')).not.toMatch(/allow it|s3:GetBucketNotification/);
  expect(await report('store-read')).toContain('allow it admin:ServerInfo');
});

test('in a versioned bucket, the drill passes under a prefix and leaves nothing, and a delete marker is sent', async () => {
  await fixture.store.client.setBucketVersioning(BUCKET, { Status: 'Enabled' });
  const env = { RECONCILER_NAME: 'narrow', RECONCILER_PREFIX: 'in/' };
  await succeed('writer', 'store-read', 'reconcile', { env });
  await fixture.put('in/file');
  await fixture.store.client.removeObject(BUCKET, 'in/file');
  const drill = launch('writer', 'store-drill', 'drill', { env });
  await drill.waitForOutput(/waiting up to/);
  expect(await succeed('writer', 'store-read', 'reconcile', { env })).toMatch(/sent +3/);
  expect(await drill.exited).toMatchObject({ code: 0 });
  const left = await fixture.store.client.listObjects(BUCKET, 'in/.bucket', true, { IncludeVersion: true }).toArray();
  expect(left).toEqual([]);
});

test('watch runs with its policy, and without it, watch and doctor name the permission', async () => {
  const liveStream = async (policy: Policy) => {
    const { pipelines } = JSON.parse((await launch('writer', policy, 'doctor --json').exited).stdout);
    return pipelines[0].checks.find(({ name }) => name === 'live stream');
  };
  const permission = expect.stringContaining('s3:ListenBucketNotification');
  expect(await launch('writer', 'store-read', 'watch --listen 0').exited).toMatchObject({
    code: 1,
    stderr: permission,
  });

  await launch('writer', 'minio-watch', 'watch --listen 0').waitForOutput(/reading the live stream/);
  await fixture.put('heard');
  await expect.poll(fixture.queue.keys).toContain('heard');
  expect(await liveStream('minio-watch')).toMatchObject({ result: 'pass' });
  const refused = await liveStream('store-read');
  expect([refused.result, JSON.stringify(refused)]).toEqual(['fail', permission]);
});

test('prune runs as the writer', async () => {
  const everything = '--set keepLedger=2h --set keepEvidence=0s';
  expect(await succeed('writer', 'store-read', `prune ${everything}`)).toMatch(/deleted .*\d+ runs/);
  expect(await succeed('writer', null, 'prune --forget --pipeline narrow --reason test')).toContain('is forgotten');
});

test('every command was run above', () => {
  expect(COMMANDS.map(({ name }) => name).filter((name) => !exercised.has(name))).toEqual([]);
});

test('a role without the right is told so in one line', async () => {
  for (const [role, line] of [
    ['monitor', 'pause'],
    ['reader', 'status'],
    ['recorder', 'gaps'],
  ] as const) {
    const stderr = expect.stringMatching(/^error: .*permission denied.*docs\/operations\/deployment.md.*\n$/);
    expect(await launch(role, null, line).exited).toMatchObject({ code: 1, stderr });
  }
});

test('no policy can change real objects or reach another bucket, and only one can read them', async () => {
  const other = await fixture.store.createBucket();
  for (const policy of ['store-read', 'store-drill', 'minio-audit'] as const) {
    const client = clientOf(policy);
    await expect(client.putObject(BUCKET, 'lost', 'y')).rejects.toMatchObject(DENIED);
    await expect(client.removeObject(BUCKET, 'lost')).rejects.toMatchObject(DENIED);
    await expect(client.removeAllBucketNotification(BUCKET)).rejects.toMatchObject(DENIED);
    await expect(client.listObjectsV2(other).toArray()).rejects.toMatchObject(DENIED);
    if (policy === 'store-read') continue;
    await expect(client.getObject(BUCKET, 'lost')).rejects.toMatchObject(DENIED);
    await expect(client.listObjectsV2(BUCKET).toArray()).rejects.toMatchObject(DENIED);
  }
});

test('with no migration on start, every command takes an empty database for an error, and leaves it empty', async () => {
  const empty = await createRoleDatabase(fixture.postgres);
  // A role that could make the schema.
  const env = { DATABASE_URL: empty.urlOf('administrator') };
  const needs = {
    backfill: '--from 1h --yes',
    relay: '--listen 0',
    watch: '--listen 0',
    record: '-',
    'gaps dismiss': '--prefix a --reason test',
    explain: 'key',
    report: '--from 1h',
    'quarantine discard': '--all --reason test',
    audit: `${CONTRACT} --report`,
    capacity: CONTRACT,
  };
  // `check` uses no ledger.
  const names = COMMANDS.map(({ name }) => name).filter((name) => !['migrate', 'monitor', 'check'].includes(name));
  for (const name of names) {
    const policy = name === 'watch' ? 'minio-watch' : 'store-read';
    const { code, stdout, stderr } = await launch('writer', policy, `${name} ${needs[name] ?? ''}`.trim(), {
      env,
    }).exited;
    expect.soft([1, 3], name).toContain(code);
    expect.soft(stdout + stderr, name).toMatch(/no reconciler schema|NEVER RUN/);
  }
  const monitor = await serve('monitor', null, 'monitor --listen 0', { env });
  for (const path of ['/', '/metrics']) expect((await fetch(monitor + path)).status).toBe(503);
  expect(await empty.query(`SELECT FROM pg_namespace WHERE nspname = 'reconciler'`)).toEqual([]);
});
