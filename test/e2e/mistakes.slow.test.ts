import { beforeAll, expect, test } from 'vitest';
import { useCliFixtures } from '../harness/cli-fixture.js';
import { POSTGRES_PASSWORD } from '../services/postgres.js';
import { freePort } from '../services/process.js';

const cliFixture = useCliFixtures();
let setting;
let nobody: string;

beforeAll(async () => {
  setting = await cliFixture({ env: { RECONCILER_SINK_RETRIES: '0' } });
  await setting.put('a');
  nobody = `127.0.0.1:${await freePort()}`;
});

const database = (change: (url: URL) => void) => () => {
  const url = new URL(setting.db.directUrl);
  change(url);
  return { DATABASE_URL: url.href };
};

test.each([
  ['endpoint', () => ({ S3_ENDPOINT: `http://${nobody}` }), 1, /cannot reach the store at http:\/\/127.*S3_ENDPOINT/],
  [
    'scheme',
    () => ({ S3_ENDPOINT: setting.store.endpoint.replace('http', 'https') }),
    1,
    /does not speak TLS.*S3_ENDPOINT/,
  ],
  ['endpoint form', () => ({ S3_ENDPOINT: 'minio:9000' }), 2, /S3_ENDPOINT is "minio:9000": expected a URL/],
  ['access key', () => ({ S3_ACCESS_KEY: 'stranger' }), 1, /InvalidAccessKeyId.*S3_ACCESS_KEY/],
  ['secret key', () => ({ S3_SECRET_KEY: 'wrong-secret' }), 1, /SignatureDoesNotMatch.*S3_SECRET_KEY/],
  ['bucket', () => ({ S3_BUCKET: 'no-such-bucket' }), 1, /bucket no-such-bucket does not exist.*S3_BUCKET/],
  [
    'bucket for the name',
    () => ({ RECONCILER_NAME: setting.bucket, S3_BUCKET: 'other' }),
    2,
    /ledger of bucket .*, not other/,
  ],
  ['prefix', () => ({ RECONCILER_PREFIX: '/in/' }), 2, /prefix \/in\/ matches nothing.*leading slash/],
  ['absent bucket', () => ({ S3_BUCKET: undefined }), 2, /no bucket is configured: set S3_BUCKET/],
  ['queue', () => ({ QUEUE_URL: `${setting.queue.url}-typo` }), 1, /-typo.*QUEUE_URL/],
  ['queue address', () => ({ QUEUE_URL: `http://${nobody}/1/q` }), 1, /127\.0\.0\.1:\d+\/1\/q.*QUEUE_URL/],
  ['absent queue', () => ({ QUEUE_URL: undefined }), 2, /has no sink: set QUEUE_URL/],
  [
    'database password',
    database((url) => Object.assign(url, { password: 'wrong-secret' })),
    1,
    /password in DATABASE_URL/,
  ],
  [
    'database name',
    database((url) => Object.assign(url, { pathname: '/absent' })),
    1,
    /"absent" does not exist.*DATABASE_URL/,
  ],
  [
    'database address',
    database((url) => Object.assign(url, { host: nobody })),
    1,
    /cannot use Postgres at .*DATABASE_URL/,
  ],
  [
    'database URL',
    () => ({ DATABASE_URL: 'mysql://me:wrong-secret@db' }),
    2,
    /DATABASE_URL is not valid: expected a URL/,
  ],
  ['value', () => ({ RECONCILER_MAX_INTERVAL: '15' }), 2, /RECONCILER_MAX_INTERVAL is "15": expected a duration/],
  ['name', () => ({ RECONCILER_MAX_INTERVALL: '15m' }), 2, /did you mean RECONCILER_MAX_INTERVAL\?/],
])('a wrong %s gives one line with the cause and the remedy', async (_what, change, code, message) => {
  const outcome = await setting.cli(['reconcile'], change());
  expect(outcome.stderr).toMatch(/^error: [^\n]*\n$/);
  expect(outcome.stderr).toMatch(message);
  expect(outcome.code).toBe(code);
  for (const secret of ['wrong-secret', setting.store.secretKey, POSTGRES_PASSWORD]) {
    expect(outcome.stdout + outcome.stderr).not.toContain(secret);
  }
});

test('a mistyped bucket leaves no pipeline behind, and a run that fails early leaves a row', async () => {
  const { db, bucket, cli } = await cliFixture();
  await cli(['reconcile'], { S3_BUCKET: 'no-such-bucket' });
  await cli(['reconcile'], { S3_ACCESS_KEY: 'stranger' });
  expect(await db.query('SELECT pipeline, healthy FROM reconciler.pipelines')).toEqual([
    { pipeline: bucket, healthy: false },
  ]);
  expect(await db.query('SELECT state, error FROM reconciler.runs')).toEqual([
    { state: 'failed', error: expect.stringContaining('S3_ACCESS_KEY') },
  ]);
});

test('wrong usage exits 2', async () => {
  expect(await setting.cli(['reconcile', '--dryrun'])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('--dry-run'),
  });
  expect(await setting.cli(['reconcil'])).toMatchObject({ code: 2, stderr: expect.stringContaining('reconcile') });
});
