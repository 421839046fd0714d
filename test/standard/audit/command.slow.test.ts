import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { run } from '../../services/binary.js';
import { startMinio, WEBHOOK_ID } from '../../services/minio.js';
import { createDatabase } from '../../services/postgres.js';
import { freePort, temporaryDirectory } from '../../services/process.js';
import { contractWith, fileWith, having } from './fixtures.js';
import { mcFor } from './mc.js';

const TOKEN = 'token-of-the-relay';
const contract = join(temporaryDirectory(), 'contract.yaml');
let minio;
let client;
let env;
let mcConfig;

const audit = (args: string[], more = {}) =>
  run(['audit', '--mc-config', mcConfig, ...args], { env: { ...env, ...more } });

beforeAll(async () => {
  const endpoint = `http://127.0.0.1:${await freePort()}/events`;
  minio = await startMinio({ webhook: { endpoint, token: TOKEN, queueLimit: 5000 } });
  env = { ...minio.env, S3_BUCKET: await minio.createBucket('uploads') };
  await minio.subscribe('uploads');
  client = await mcFor(minio);
  mcConfig = fileWith(await client.configOutput());
  expect(await audit(['--init', '--contract', contract])).toMatchObject({ code: 0, stderr: `Wrote ${contract}.\n` });
});
afterAll(() => minio.stop());

test('the draft states what the server does, passes, and is never written over', async () => {
  const draft = readFileSync(contract, 'utf8');
  for (const line of ['queueLimit: 5000', `queueStorage: ${minio.queueDir}`, 'mode: asynchronous']) {
    expect(draft).toContain(`\n${line}\n`);
  }
  const { code, stdout } = await run(['audit', '--contract', contract, '--mc-config', '-'], {
    env,
    stdin: readFileSync(mcConfig, 'utf8'),
  });
  expect([code, stdout.trim().split('\n').at(-1)]).toEqual([0, 'PASS: the server keeps the contract']);
  expect(draft + stdout).not.toContain(TOKEN);
  expect(await audit(['--init', '--contract', contract])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('it exists'),
  });
});

test.for([{ release: 'RELEASE.2024-12-18T13-15-44Z' }, { queueLimit: 100_000 }, { mode: 'synchronous' }])(
  'fails by name when the contract says %o',
  async (change) => {
    const { code, stdout } = await audit(['--contract', contractWith(change, contract)]);
    expect([code, stdout.trim().split('\n').at(-1)]).toEqual([3, `FAIL: ${Object.keys(change)}`]);
  },
);

test('needs only permissions that read, and without them nothing passes for checked', async () => {
  async function auditAs(user: string, ...actions: string[][]) {
    const Statement = actions.map((Action) => ({ Effect: 'Allow', Action, Resource: ['arn:aws:s3:::uploads'] }));
    await client.mc(
      'admin',
      'policy',
      'create',
      'm',
      user,
      fileWith(JSON.stringify({ Version: '2012-10-17', Statement })),
    );
    await client.mc('admin', 'user', 'add', 'm', user, 'secret-of-the-user');
    await client.mc('admin', 'policy', 'attach', 'm', user, '--user', user);
    const { code, stdout } = await audit(['--contract', contract, '--json'], {
      S3_ACCESS_KEY: user,
      S3_SECRET_KEY: 'secret-of-the-user',
    });
    return { code, ...JSON.parse(stdout) };
  }
  const reader = await auditAs('reader', ['s3:GetBucketVersioning', 's3:GetBucketNotification'], ['admin:ServerInfo']);
  expect(reader).toMatchObject({ code: 0, result: 'pass' });

  const narrow = await auditAs('narrow', ['s3:GetBucketVersioning']);
  expect(narrow).toMatchObject({ code: 3, result: 'unverified' });
  expect(having('pass', narrow.findings)).toEqual(['target', 'mode', 'queueLimit', 'queueStorage']);
  expect(JSON.stringify(narrow)).toMatch(/admin:ServerInfo.*s3:GetBucketNotification/);
});

test('the report passes a clause only on results that are there, passed, recent and about this contract', async () => {
  const database = await createDatabase();
  const more = { DATABASE_URL: database.url };
  const sized = contractWith({ capacity: { peakRate: 1, maxOutage: '1h', drainRate: 5, storage: '1GiB' } }, contract);
  const report = async (path = sized) => {
    const { code, stdout } = await audit(['--contract', path, '--report'], more);
    const cells = [...stdout.matchAll(/^\| (INF-DAT-\d+|capacity|rehearsal|drill)\b[^|]*\| (.*) \|$/gm)];
    return { code, stdout, ...Object.fromEntries(cells.map(([, name, rest]) => [name, rest])) };
  };
  const drill = (passed: boolean, detail: object) =>
    database.query(
      "INSERT INTO reconciler.check_result (kind, pipeline_id, passed, detail) SELECT 'drill', id, $1, $2 FROM reconciler.pipeline",
      [passed, { key: 'canary', maxIntervalMs: 900_000, ...detail }],
    );
  const like = (pattern: RegExp) => expect.stringMatching(pattern);

  await run(['migrate'], { env: { ...env, ...more } });
  const missing = like(/^UNVERIFIED \| missing/);
  expect(await report()).toMatchObject({
    code: 3,
    'INF-DAT-017': 'pass',
    capacity: missing,
    rehearsal: missing,
    drill: missing,
  });

  expect((await run(['capacity', '--contract', sized], { env: { ...env, ...more } })).code).toBe(0);
  await drill(true, { detectionMs: 200_000, repairMs: 201_000 });
  expect(await report()).toMatchObject({
    code: 3,
    stdout: like(/^## .*\n\nChecked on \d{4}-\d\d-\d\d .*\| limit needed \| 3,600 events \|/s),
    capacity: like(/^pass \| passed on .* bridges 1h at 1\/s/),
    'INF-DAT-018': 'UNVERIFIED',
    'INF-DAT-019': 'pass',
    drill: like(/found in 3m 20s, against a limit of 15m/),
  });

  await database.query("UPDATE reconciler.check_result SET checked_at = now() - interval '100 days'");
  const stale = like(/^UNVERIFIED \| stale: older than/);
  expect(await report()).toMatchObject({ capacity: stale, drill: stale });

  await drill(false, { failure: 'not found | in time' });
  expect(await report(contractWith({ queueLimit: 9000 }, sized))).toMatchObject({
    'INF-DAT-017': 'FAIL',
    capacity: like(/^UNVERIFIED \| stale: the stored result is for other numbers/),
    'INF-DAT-019': 'FAIL',
    drill: like(/^FAIL \| failed on .*: not found \\\| in time$/),
  });
});

test('fails by name when the server changes under the contract', async () => {
  await minio.restart({ MINIO_API_SYNC_EVENTS: 'on', [`MINIO_NOTIFY_WEBHOOK_QUEUE_LIMIT_${WEBHOOK_ID}`]: '10' });
  mcConfig = fileWith(await client.configOutput());
  const { code, stdout } = await audit(['--contract', contract]);
  expect([code, stdout.trim().split('\n').at(-1)]).toEqual([3, 'FAIL: mode, queueLimit, limitations']);
});
